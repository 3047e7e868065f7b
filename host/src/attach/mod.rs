//! How a launcher puts a namespace in the care of a host that is another process.
//!
//! The launcher sends its listeners over `attach.sock`, keeps a copy, and sends them again whenever
//! the host comes back. A launcher outlives upgrades of the host, so these messages may gain optional
//! fields and new kinds, and must otherwise stay as they are.

mod admission;
mod client;
mod follow;
mod server;

use outbound_policy::Invalid;
use serde::{Deserialize, Serialize};

pub use self::admission::{Admission, Application, Footprint};
pub use self::client::{Attachment, Link};
pub use self::follow::Followed;
pub use self::server::serve;
use crate::history::Refusals;
use crate::secrets::SecretSpec;

pub const SOCKET_FILE: &str = "attach.sock";

#[derive(Deserialize, Serialize)]
enum Ask {
    Join(Box<Application>),
    /// The listeners come with it. When the launcher then closes its side, it has left.
    Attach {
        id: String,
        incarnation: String,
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
    Attached,
    Rotated,
    Left(Refusals),
    Invalid(Invalid),
    Refused(String),
}
