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
mod covers;
pub mod diagnosis;
mod init;
mod job;
mod launch;
mod mounts;
mod privileges;
mod root;
pub mod sockets;
mod supervise;
mod syscalls;
mod view;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use self::content::Content;
pub use self::covers::Cover;
pub use self::init::{INIT_ARGUMENT, init_main};
pub use self::launch::Sandbox;
pub use self::root::{Item, Root};
pub use self::supervise::FORWARDED;
pub use self::view::View;
use crate::capture::Role;
use crate::files::Summary;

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

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Network {
    Captured {
        publishes: bool,
    },
    /// For a build, which fetches its dependencies.
    Shared,
}

/// From the launcher to init.
#[derive(Deserialize, Serialize)]
enum Order {
    Isolate(Network),
    /// The contents of the named files come with it.
    Prepare {
        view: Box<View>,
        files: Vec<String>,
    },
    Start {
        program: Program,
        own_group: bool,
    },
    Signal {
        number: i32,
        to_group: bool,
    },
    Resume {
        foreground: bool,
    },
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
    Ended(Ended, Summary),
}
