//! Tells a container's network namespace from a machine's.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::links;

const OWN: &str = "/proc/thread-self/ns/net";
/// Only the namespace that the kernel starts with has this setting.
const ONLY_IN_FIRST: &str = "/proc/sys/net/core/netdev_max_backlog";

/// The same in every container of a machine.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub struct Identity(u64);

impl Identity {
    /// Of the calling thread's network namespace.
    pub fn own() -> io::Result<Self> {
        Self::of(Path::new(OWN))
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self(path.metadata()?.ino()))
    }
}

/// Refuses the calling thread's namespace if more than a container depends on it. `others` are those
/// that are known to be no container's.
pub fn check_is_a_containers(others: &[Identity]) -> anyhow::Result<()> {
    let bridge = links::all()?.into_iter().find(|link| link.kind == "bridge");
    let why = if Path::new(ONLY_IN_FIRST).exists() {
        "it is the machine's own".to_owned()
    } else if others.contains(&Identity::own()?) {
        "it is the one that outbound itself runs in".to_owned()
    } else if let Some(bridge) = bridge {
        format!("it has the bridge {}, as a machine's own has", bridge.name)
    } else {
        return Ok(());
    };
    anyhow::bail!(
        "this network namespace is not a container's: {why}. Capturing it would cut off all that runs there, so nothing was changed"
    )
}
