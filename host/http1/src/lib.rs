//! HTTP/1 for a proxy. `httparse` parses the heads, and every message is framed again when it is
//! written.
//!
//! A general-purpose library does not fit, for three reasons. A request and its response must stay
//! in one task, because passing them between tasks costs more than running the handler. An idle
//! connection must hold no buffer. Interim responses, trailers and the case of header names must be
//! forwarded unchanged.

mod buffered;
mod decode;
mod error;
mod half_close;
mod head;
mod parse;
mod raw_head;
mod section;
mod send;
mod server;
mod write;

pub use self::buffered::BufferedStream;
pub use self::decode::BodyDecoder;
pub use self::error::Error;
pub use self::parse::{Parsed, Parser};
pub use self::raw_head::RawHead;
pub use self::section::HeadLimits;
pub use self::send::{MessageWriter, SendError};
pub use self::server::{AfterResponse, ServerConnection, Timeouts};
pub use self::write::request;
