//! The values that pass between the stages of the host and its handlers: a request on its way
//! out, a response on its way back, or the problem that stopped them.

mod body;
mod codec;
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
