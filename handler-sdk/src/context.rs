use crate::Result;
use crate::bindings::outbound::handler::{invocation, policy, secrets};

/// The container and the request that a handler is called for.
#[derive(Debug)]
pub struct Context(pub(crate) invocation::Context);

impl Context {
    /// The ID of the container that sent the request. The workload cannot forge it.
    pub fn container_id(&self) -> String {
        self.0.container_id()
    }

    /// The ID that the host's denials and log lines give this request.
    pub fn request_id(&self) -> String {
        self.0.request_id()
    }

    /// Whether this is a guard whose denials are only recorded.
    pub fn observing(&self) -> bool {
        self.0.observing()
    }

    /// The value of a secret in the `reveal` grant. To send a secret, inject it instead: see
    /// [`Request::inject_header`](crate::Request::inject_header).
    pub fn reveal(&self, secret: &str) -> Result<Vec<u8>> {
        secrets::reveal(secret)
    }

    /// Makes the binding of the `switchTo` grant that names `handler` the container's catch-all,
    /// from its next request on.
    pub fn set_outbound_handler(&self, handler: &str) -> Result<()> {
        policy::set_outbound_handler(handler)
    }
}
