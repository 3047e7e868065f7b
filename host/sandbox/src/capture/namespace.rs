//! Distinguishes a container's network namespace from the machine's.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::links;

const OWN: &str = "/proc/thread-self/ns/net";
/// This setting exists only in the kernel's initial network namespace.
const INITIAL_NAMESPACE_SETTING: &str = "/proc/sys/net/core/netdev_max_backlog";

/// A network namespace's inode number, which is the same from every container on a machine.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub struct NetnsId(u64);

impl NetnsId {
    /// The ID of the calling thread's network namespace.
    pub fn own() -> io::Result<Self> {
        Self::from_path(Path::new(OWN))
    }

    pub fn from_path(path: &Path) -> io::Result<Self> {
        Ok(Self(path.metadata()?.ino()))
    }
}

/// Fails if the calling thread's namespace seems to serve more than a container. `others` lists
/// namespaces that are known not to belong to a container.
pub fn ensure_container_namespace(others: &[NetnsId]) -> anyhow::Result<()> {
    let bridge = links::all()?.into_iter().find(|link| link.kind == "bridge");
    let why = if Path::new(INITIAL_NAMESPACE_SETTING).exists() {
        "it is the machine's own namespace".to_owned()
    } else if others.contains(&NetnsId::own()?) {
        "it is the one that outbound itself runs in".to_owned()
    } else if let Some(bridge) = bridge {
        format!("it has the bridge {}, which suggests that it is the machine's own", bridge.name)
    } else {
        return Ok(());
    };
    anyhow::bail!(
        "this network namespace is not a container's: {why}. Capturing it would cut off every process in it, so nothing was changed"
    )
}
