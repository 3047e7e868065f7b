//! The values that pass between the stages of the host and its handlers: a request on its way
//! out, a response on its way back, or the problem that stopped them.

mod body;
mod decode;
mod encode;
pub mod framing;
mod interim;
mod opening;
mod problem;
mod request;

pub use body::{Body, BodyError, Held, Prefix};
pub use decode::{Coding, Decoder};
pub use encode::Encoder;
pub use interim::{Interim, Interims};
pub use opening::Opening;
pub use problem::{Code, Details, Problem};
pub use request::{Injection, Origin, Request, SecretUse, SigV4};

pub type Response = http::Response<Body>;

/// The largest head of a request or response: several times what common servers accept.
pub const MAX_HEAD_BYTES: u32 = 256 * 1024;
/// The most header lines in an HTTP/1 head.
pub const MAX_HEADERS: usize = 256;
