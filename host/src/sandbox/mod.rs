//! Runs a command in namespaces of its own, without root.
//!
//! ```text
//! outbound run       the launcher and the host: outside, holding the secrets
//!   outbound         init: process 1 of new user, PID, network and mount namespaces
//!     COMMAND        with no capability over them
//! ```
//!
//! Init sets the namespaces up, sends the listeners out, and starts the command only when the host
//! serves them. It ends with the command or the launcher, and the kernel then ends all the rest.

mod content;
pub mod diagnosis;
mod init;
mod job;
mod launch;
mod mounts;
mod pins;
mod privileges;
pub mod sockets;
mod supervise;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use self::content::Content;
pub use self::init::{INIT_ARGUMENT, init_main};
pub use self::launch::Sandbox;
pub use self::mounts::{Cover, View};
pub use self::supervise::FORWARDED;
use crate::capture::Role;

/// How the command ended.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Ended {
    Code(u8),
    Signal(i32),
}

/// The command, with all of its environment.
#[derive(Deserialize, Serialize)]
pub struct Program {
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

/// From the launcher to init.
#[derive(Deserialize, Serialize)]
enum Order {
    Prepare { view: View, publishes: bool },
    Start { program: Program, own_group: bool },
    Signal { number: i32, to_group: bool },
    Resume { foreground: bool },
}

/// From init to the launcher.
#[derive(Deserialize, Serialize)]
enum Report {
    /// The listeners come with it.
    Ready(Vec<Role>),
    Failed(String),
    /// The error number of `exec`.
    NotStarted(i32),
    Stopped(i32),
    Ended(Ended),
}
