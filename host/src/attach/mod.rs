//! How a launcher puts a namespace in the care of a host that is another process.
//!
//! The launcher sends its listeners over `attach.sock`, keeps a copy, and sends them again whenever
//! the host comes back. A launcher outlives upgrades of the host, so these messages may gain optional
//! fields and new kinds, and must otherwise stay as they are.

mod admission;
mod client;
mod follow;
mod server;

use std::collections::BTreeMap;

use outbound_policy::Invalid;
use serde::{Deserialize, Serialize};

pub use self::admission::{Admission, Application, Footprint};
pub use self::client::{Attachment, Link};
pub use self::follow::Followed;
pub use self::server::{Entrance, Hold, serve};
use crate::capture::{Role, namespace};
use crate::history::Refusals;
use crate::secrets::SecretSpec;

pub const SOCKET_FILE: &str = "attach.sock";

#[derive(Deserialize, Serialize)]
pub struct Description {
    pub incarnation: String,
    pub ca_pem: String,
    pub variables: BTreeMap<String, String>,
    /// The host's own, which must not be captured.
    pub namespace: namespace::Identity,
}

#[derive(Deserialize, Serialize)]
enum Ask {
    Join(Box<Application>),
    /// The listeners come with it. When the launcher then closes its side, it has left.
    Attach {
        id: String,
        incarnation: String,
        roles: Vec<Role>,
        token: Option<String>,
    },
    /// A sidecar's first question, about a container that is registered.
    Describe {
        id: String,
        token: Option<String>,
    },
    /// On a connection of its own.
    Rotate {
        id: String,
        incarnation: String,
        name: String,
        spec: Box<SecretSpec>,
    },
}

#[derive(Deserialize, Serialize)]
enum Answer {
    Joined(Box<Admission>),
    Described(Description),
    Attached,
    Rotated,
    Left(Refusals),
    Invalid(Invalid),
    Refused(String),
    /// It is worth asking again.
    Unavailable(String),
}
