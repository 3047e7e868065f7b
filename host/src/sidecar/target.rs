//! The network namespace that a sidecar attaches.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use outbound_sandbox::capture::namespace::NetnsId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};

/// How often to check whether the namespace's file still exists.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub enum Target {
    Own,
    Process { pid: i32, handle: OwnedFd, namespace: File },
    Named { path: PathBuf, namespace: File },
}

impl Target {
    pub fn find(pid: Option<i32>, path: Option<&Path>) -> Result<Self> {
        if let Some(pid) = pid {
            let gone = || {
                anyhow!(
                    "--pid: there is no running process {pid}; give the ID of one in the container, as this machine sees it"
                )
            };
            let handle = Some(pid)
                .filter(|pid| *pid > 0)
                .and_then(Pid::from_raw)
                .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
                .ok_or_else(gone)?;
            let namespace = File::open(format!("/proc/{pid}/ns/net"));
            // Check after opening, because the PID could have been reused.
            if has_ended(&handle, Some(&Timespec::default()))? {
                return Err(gone());
            }
            let namespace = namespace.with_context(|| format!("--pid: the namespace of {pid} cannot be opened; run the sidecar as root, or as its user"))?;
            return Ok(Self::Process { pid, handle, namespace });
        }
        let Some(path) = path else { return Ok(Self::Own) };
        let opened = rustix::fs::open(
            path,
            rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC,
            rustix::fs::Mode::empty(),
        );
        let namespace = File::from(
            opened.with_context(|| format!("--netns: {} cannot be opened", path.display()))?,
        );
        // SAFETY: the request takes no argument.
        if unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_NSTYPE) } != libc::CLONE_NEWNET
        {
            bail!(
                "--netns: {} is not a network namespace; give a file such as /run/netns/NAME",
                path.display()
            );
        }
        Ok(Self::Named { path: std::path::absolute(path)?, namespace })
    }

    /// The workload's root directory if it is known, and otherwise this process's.
    pub fn root(&self) -> io::Result<File> {
        match self {
            Self::Process { pid, .. } => File::open(format!("/proc/{pid}/root")),
            _ => File::open("/"),
        }
    }

    /// The capabilities that the process has or can gain over its network namespace. Empty without
    /// `--pid`.
    pub fn capabilities(&self) -> Result<CapabilitySet> {
        let Self::Process { pid, namespace, .. } = self else { return Ok(CapabilitySet::empty()) };
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), 16).ok())
                .unwrap_or_default()
        };
        let attainable = CapabilitySet::from_bits_retain(
            field("CapPrm:") | if field("NoNewPrivs:") == 0 { field("CapBnd:") } else { 0 },
        );
        // Capabilities apply in the process's user namespace and its descendants.
        let own = std::fs::metadata(format!("/proc/{pid}/ns/user"))?.ino();
        let mut owners =
            std::iter::successors(owner_of(namespace).ok(), |user| owner_of(user).ok());
        let counts = owners.any(|user| user.metadata().is_ok_and(|user| user.ino() == own));
        Ok(if counts { attainable } else { CapabilitySet::empty() })
    }

    pub fn enter(&self) -> Result<()> {
        let (Self::Process { namespace, .. } | Self::Named { namespace, .. }) = self else {
            return Ok(());
        };
        if namespace.metadata()?.ino() == std::fs::metadata("/proc/self/ns/net")?.ino() {
            return Ok(());
        }
        let join =
            || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network));
        // A rootless container's network namespace belongs to a user namespace in which its user is
        // root.
        let entered = join().or_else(|error| {
            let owner = owner_of(namespace).map_err(|_| error)?;
            move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))
                .map_err(|_| error)
                .and_then(|()| join())
        });
        entered.context("the network namespace cannot be entered; run the sidecar as root, or as the user of a rootless container")
    }

    /// Waits until the process exits or the namespace's file is removed, and returns a message that
    /// says which.
    pub fn wait_until_gone(self) -> Result<String> {
        match self {
            Self::Own => loop {
                std::thread::park();
            },
            Self::Process { pid, handle, .. } => {
                while !has_ended(&handle, None)? {}
                Ok(format!("process {pid} has ended"))
            }
            Self::Named { path, .. } => {
                let own = NetnsId::own()?;
                while NetnsId::from_path(&path).is_ok_and(|named| named == own) {
                    std::thread::sleep(POLL_INTERVAL);
                }
                Ok(format!("{} has been removed", path.display()))
            }
        }
    }
}

fn has_ended(process: &OwnedFd, timeout: Option<&Timespec>) -> rustix::io::Result<bool> {
    match poll(&mut [PollFd::new(process, PollFlags::IN)], timeout) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

/// The user namespace that `namespace` belongs to.
fn owner_of(namespace: &File) -> io::Result<File> {
    // SAFETY: the request takes no argument, and returns a new descriptor.
    unsafe {
        match libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}
