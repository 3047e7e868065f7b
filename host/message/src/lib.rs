//! The values that pass between the proxy's stages and its handlers: a request, a response, or the
//! problem that stopped them.

mod body;
mod codec;
mod coding;
mod decode;
mod encode;
pub mod framing;
mod interim;
mod problem;
mod request;
mod sniff;

pub use body::{Body, BodyError, BodySummary, PolledFrame, Prefix};
pub use coding::Coding;
pub use decode::Decoder;
pub use encode::Encoder;
pub use interim::{Interim, Interims};
pub use problem::{Code, Problem, ProblemDetails, RequestContext};
pub use request::{Injection, Origin, Request, SecretUse, SigV4};
pub use sniff::SniffedProtocol;

pub type Response = http::Response<Body>;
