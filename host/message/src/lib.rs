//! The values that pass between the proxy's stages and its handlers: a request, a response, or the
//! problem that stopped them.

mod body;
mod client_connection;
mod codec;
mod coding;
mod decode;
mod encode;
pub mod framing;
mod interim;
mod problem;
mod raw_target;
mod request;
mod sniff;

pub use body::{Body, BodyError, BodySummary, PolledFrame, Prefix};
pub use client_connection::{ClientConnection, Interruption};
pub use coding::Coding;
pub use decode::Decoder;
pub use encode::Encoder;
pub use interim::{Interim, Interims};
pub use problem::{Code, Problem, ProblemDetails, RequestContext};
pub use raw_target::RawTarget;
pub use request::{Injection, Origin, Request, SecretUse, SigV4};
pub use sniff::{SniffedProtocol, WEB_PORTS};

pub type Response = http::Response<Body>;
