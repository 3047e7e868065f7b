//! The holder's other job: it serves the workload's bind mounts through the [rules for files](crate::files).
//!
//! The engine can only mount what is in its own mount namespace, so a thread of the holder goes there.

use std::fs::{self, DirBuilder, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use serde::{Deserialize, Serialize};

use crate::files::fuse::Server;
use crate::files::{Rules, Summary, raw_path};

/// Not in the user's cache, where removing that would go on into the project.
const POINTS: &str = "/run/outbound-mounts";

#[derive(Deserialize, Serialize)]
pub struct Request {
    #[serde(with = "raw_path::list")]
    pub directories: Vec<PathBuf>,
    pub rules: Rules,
    /// For the mount points of a rootless engine, whose mounts nobody else sees.
    pub spare: PathBuf,
}

pub struct Mounts {
    server: Server,
    /// It has a mount point for each directory, named by its position.
    pub directory: PathBuf,
}

impl Mounts {
    /// Also returns the socket on which the guards are asked. The calling thread stays in the engine's namespace.
    pub fn serve(mut request: Request) -> Result<(Self, OwnedFd)> {
        // The holder shares the machine's processes, and its parent is the engine's.
        let engines = File::open(format!("/proc/{}/ns/mnt", nix::unistd::getppid()))?;
        unshare(CloneFlags::CLONE_FS)
            .and_then(|()| setns(engines.as_fd(), CloneFlags::CLONE_NEWNS))
            .context("cannot enter the engine's mount namespace")?;
        // The kernel has applied the caller's.
        rustix::process::umask(rustix::fs::Mode::empty());
        crate::listen::raise_descriptor_limit()?;

        let make =
            |directory: &Path| DirBuilder::new().recursive(true).mode(0o700).create(directory);
        let all = if make(POINTS.as_ref()).is_ok() { Path::new(POINTS) } else { &request.spare };
        let is_dead = |directory: &PathBuf| {
            rustix::fs::statvfs(directory.join("0")).err() == Some(rustix::io::Errno::NOTCONN)
        };
        all.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(is_dead)
            .for_each(|dead| remove(&dead));

        // A mount of `/run` would have the server wait for itself.
        request.rules.hidden.push(all.to_owned());
        let (server, socket) = Server::new(request.rules)?;
        let mounts = Self { server, directory: all.join(crate::random::hex::<16>()) };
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

    pub fn finish(self) -> Summary {
        self.server.finish()
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

/// It never looks inside a mount.
fn remove(directory: &Path) {
    for point in directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let _ = umount2(&point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
        let _ = fs::remove_dir(point);
    }
    let _ = fs::remove_dir(directory);
}
