//! What a handler's call needs from the host, and what it gives back.

use std::pin::Pin;
use std::sync::Arc;

use outbound_message::{Problem, Request, Response};
use outbound_policy::Rule;

/// A request on its way.
pub type Sending = Pin<Box<dyn Future<Output = Result<Response, Problem>> + Send>>;

/// A switch of policy, which ends when it is stored and in force.
pub type Switching = Pin<Box<dyn Future<Output = Result<(), Problem>> + Send>>;

/// A secret's value, which may have to be renewed first.
pub type Revealing = Pin<Box<dyn Future<Output = Result<Vec<u8>, Problem>> + Send>>;

/// The host's side of one call. It enforces the handler's grants, and is dropped when the handler
/// and all that it started have ended.
pub trait Caller: Send + Sync {
    fn container_id(&self) -> String;
    fn request_id(&self) -> String;
    /// The binding that is being run.
    fn rule(&self) -> &Rule;
    fn log(&self, level: Level, message: &str);
    /// Sends the request along the rest of the chain. Called at most once.
    fn forward(self: Arc<Self>, request: Request) -> Sending;
    fn fetch(self: Arc<Self>, request: Request) -> Sending;
    fn may_inject(&self, secret: &str) -> Result<(), Problem>;
    fn reveal(self: Arc<Self>, secret: String) -> Revealing;
    fn switch_to(self: Arc<Self>, handler: String) -> Switching;
}

/// What a handler decided.
pub enum Outcome {
    Forward(Request),
    Respond(Response),
    /// With the request, if the handler left it fit to be sent.
    Deny(Problem, Option<Request>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl Level {
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "debug" => Self::Debug,
            "warn" => Self::Warn,
            "error" => Self::Error,
            _ => Self::Info,
        }
    }
}
