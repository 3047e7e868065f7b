//! How a launcher attaches a network namespace to a server that runs in another process.
//!
//! The launcher sends its listeners over `attach.sock`, keeps a copy, and sends them again whenever
//! the server restarts. A launcher keeps running while the server is upgraded, so the messages
//! after `Joined` may only gain optional fields and new variants.

mod client;
mod join;
mod secret_watcher;
mod server;

use std::collections::BTreeMap;

use outbound_ipc::SocketRole;
use outbound_policy::Invalid;
use outbound_policy::config::SecretSpec;
use outbound_proxy::history::Refusals;
use outbound_sandbox::capture::namespace;
use serde::{Deserialize, Serialize};

pub use self::client::{Attachment, ServerConnection};
pub use self::join::{JoinRequest, JoinResponse, ProtectedResources};
pub use self::secret_watcher::WatchedSecret;
pub use self::server::{SocketAccess, serve};

#[derive(Deserialize, Serialize)]
pub struct ContainerInfo {
    pub incarnation: String,
    pub ca_pem: String,
    pub variables: BTreeMap<String, String>,
    /// The server's own network namespace, which must not be captured.
    pub namespace: namespace::NetnsId,
}

#[derive(Deserialize, Serialize)]
enum AttachRequest {
    Join(Box<JoinRequest>),
    /// Sent with the listeners. The launcher detaches by closing its side of the connection.
    Attach {
        id: String,
        incarnation: String,
        roles: Vec<SocketRole>,
        token: Option<String>,
    },
    /// A sidecar's first request, about a container that is already registered.
    Describe {
        id: String,
        token: Option<String>,
    },
    /// Updates a secret. Sent on a separate connection.
    Rotate {
        id: String,
        incarnation: String,
        name: String,
        spec: Box<SecretSpec>,
    },
}

#[derive(Deserialize, Serialize)]
enum AttachResponse {
    Joined(Box<JoinResponse>),
    Described(ContainerInfo),
    Attached,
    Rotated,
    Left(Refusals),
    Invalid(Invalid),
    Refused(String),
    /// A temporary failure. The launcher should retry.
    Unavailable(String),
}
