//! Serves the workload's bind mounts over FUSE, to apply the [file rules](crate::files). This runs
//! in the network namespace container.
//!
//! The engine can mount only paths in its own mount namespace, so a thread enters that namespace.

use std::fs::{self, DirBuilder, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outbound_common::paths::entries_of;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, getppid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use crate::files::fuse::FuseServer;
use crate::files::{FileSummary, Rules, raw_path};
use crate::sys::unshare;

/// Mount points are not in the user's cache, because deleting the cache would then descend into the
/// project.
const MOUNT_POINTS: &str = "/run/outbound-mounts";

#[derive(Deserialize, Serialize)]
pub struct MountRequest {
    #[serde(with = "raw_path::list")]
    pub directories: Vec<PathBuf>,
    pub rules: Rules,
    /// Where the mount points go for a rootless engine, whose mounts no other process sees.
    #[serde(rename = "spare")]
    pub rootless_directory: PathBuf,
}

pub struct FuseMounts {
    server: FuseServer,
    /// Contains a mount point for each served directory, named by its index.
    pub directory: PathBuf,
}

impl FuseMounts {
    /// Also returns the server's end of the socket for asking the guards. The calling thread stays
    /// in the engine's mount namespace.
    pub fn serve(mut request: MountRequest) -> Result<(Self, OwnedFd)> {
        // This container shares the machine's PID namespace, and its parent is an engine process.
        let engine_namespace = File::open(format!("/proc/{}/ns/mnt", Pid::as_raw(getppid())))?;
        unshare(UnshareFlags::FS)
            .and_then(|()| {
                move_into_link_name_space(engine_namespace.as_fd(), Some(LinkNameSpaceType::Mount))
            })
            .context("cannot enter the engine's mount namespace")?;
        // The kernel has already applied each caller's umask.
        rustix::process::umask(rustix::fs::Mode::empty());
        outbound_common::raise_descriptor_limit();

        let make =
            |directory: &Path| DirBuilder::new().recursive(true).mode(0o700).create(directory);
        let all = if make(MOUNT_POINTS.as_ref()).is_ok() {
            Path::new(MOUNT_POINTS)
        } else {
            &request.rootless_directory
        };
        let is_dead = |directory: &PathBuf| {
            rustix::fs::statvfs(directory.join("0")).err() == Some(rustix::io::Errno::NOTCONN)
        };
        entries_of(all).map(|entry| entry.path()).filter(is_dead).for_each(|dead| remove(&dead));

        // Hide the mount points. If `/run` were served, the FUSE server would otherwise deadlock on
        // a request to itself.
        request.rules.hidden.push(all.to_owned());
        let (server, socket) = FuseServer::new(request.rules)?;
        let mounts = Self { server, directory: all.join(outbound_common::random::hex::<16>()) };
        for (position, source) in request.directories.iter().enumerate() {
            let point = mounts.directory.join(position.to_string());
            make(&point)?;
            mounts
                .server
                .mount(source, &point)
                .with_context(|| format!("cannot serve {}", source.display()))?;
        }
        Ok((mounts, socket))
    }

    pub fn finish(self) -> FileSummary {
        self.server.finish()
    }
}

impl Drop for FuseMounts {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

/// Unmounts and removes the mount points, without ever descending into a mount.
fn remove(directory: &Path) {
    for point in entries_of(directory).map(|entry| entry.path()) {
        let _ = unmount(&point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        let _ = fs::remove_dir(point);
    }
    let _ = fs::remove_dir(directory);
}
