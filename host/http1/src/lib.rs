//! HTTP/1 for a proxy. Heads are parsed by `httparse`, and every message is framed anew as it is written.
//!
//! A general library does not do here, for three reasons. A request and its response must stay in one
//! task, as handing them between tasks cost more than the handler. A silent connection must hold no buffer.
//! And interim responses, trailers and the case of names must pass as they came.

mod decode;
mod error;
mod parse;
mod send;
mod server;
mod spelling;
mod wire;
mod write;

pub use self::decode::Decoder;
pub use self::error::Error;
pub use self::parse::{HeadLimits, Parsed, Parser};
pub use self::send::{Failed, Sending};
pub use self::server::{After, Patience, Server};
pub use self::spelling::Spelling;
pub use self::wire::Wire;
pub use self::write::request;
