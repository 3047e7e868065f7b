//! Starts init in new user and PID namespaces.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{fs, ptr};

use anyhow::{Context, Result, bail};
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use super::{INIT_ARGUMENT, Network, Order, Report, View, diagnosis, privileges};
use crate::capture::Listeners;
use crate::channel::Channel;

/// Namespaces with an init in them. Dropping this ends every process inside.
pub struct Sandbox {
    pub(super) channel: Arc<Channel>,
    init: Pid,
}

impl Sandbox {
    /// Starts init, which makes the namespaces and captures their network while the caller goes on.
    pub fn launch(network: Network) -> Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let init = spawn_init(ours.as_raw_fd(), theirs.as_raw_fd())?;
        drop(theirs);
        let sandbox = Self { channel: Arc::new(Channel::new(ours.try_clone()?)), init };
        map_ids(init).map_err(|error| diagnosis::refused(diagnosis::USER, error))?;
        ours.write_all(&[0])?;
        // If init has failed, its report says more than a broken pipe does.
        let _ = sandbox.channel.send(&Order::Isolate(network));
        Ok(sandbox)
    }

    /// Arranges the files as `view` says.
    pub fn prepare(self, mut view: View) -> Result<(Self, Listeners)> {
        let (files, contents): (_, Vec<_>) =
            view.files.drain(..).map(|(name, content)| (name, content.0)).unzip();
        let _ = self.channel.send_with(&Order::Prepare { view: view.into(), files }, &contents);
        match self.channel.receive().context("the sandbox's init ended before it was ready")? {
            (Report::Ready(roles), sockets) => Ok((self, Listeners { roles, sockets })),
            (Report::Failed(why), _) => bail!(why),
            _ => bail!("unexpected message from the sandbox's init"),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = kill(self.init, Signal::SIGKILL);
        // The kernel lets init be reaped only when the rest of its namespace is gone.
        while waitpid(self.init, None) == Err(nix::Error::EINTR) {}
    }
}

/// Init is this program again, with an empty environment, so that no secret is in its memory.
fn spawn_init(ours: RawFd, theirs: RawFd) -> Result<Pid> {
    let (argument, descriptor) = (CString::new(INIT_ARGUMENT)?, CString::new(theirs.to_string())?);
    let arguments = [c"outbound".as_ptr(), argument.as_ptr(), descriptor.as_ptr(), ptr::null()];
    let child = Box::new(|| {
        let mut mapped = 0_u8;
        // SAFETY: plain system calls on descriptors and strings that outlive the copy of this
        // process. It waits for its IDs to be mapped, or for the launcher to die.
        unsafe {
            libc::close(ours);
            if libc::read(theirs, (&raw mut mapped).cast(), 1) == 1 {
                // Without them init fails at its first step, and says why.
                let _ = privileges::keep_across_exec();
                libc::fcntl(theirs, libc::F_SETFD, 0);
                libc::execve(
                    c"/proc/self/exe".as_ptr(),
                    arguments.as_ptr(),
                    [ptr::null()].as_ptr(),
                );
            }
        }
        1
    });
    let mut stack = vec![0; 256 * 1024];
    // SAFETY: the child has its own memory, and neither allocates nor locks, so the other threads'
    // state does not matter to it.
    let cloned = unsafe {
        clone(
            child,
            &mut stack,
            CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID,
            Some(libc::SIGCHLD),
        )
    };
    cloned.map_err(|error| {
        let is_pid = diagnosis::is_switched_off(diagnosis::PID)
            && !diagnosis::is_switched_off(diagnosis::USER);
        diagnosis::refused(if is_pid { diagnosis::PID } else { diagnosis::USER }, error)
    })
}

/// Everyone keeps their IDs. Root maps all that it has, so that package managers can change owners
/// and users; anyone else can map only themselves.
fn map_ids(init: Pid) -> io::Result<()> {
    let file = |name: &str| format!("/proc/{init}/{name}");
    let map_all = |name: &str| {
        let own = fs::read_to_string(format!("/proc/self/{name}"))?;
        let ranges = own.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let identity = ranges
            .filter_map(|range| Some(format!("{0} {0} {1}\n", range.first()?, range.get(2)?)));
        fs::write(file(name), identity.collect::<String>())
    };
    let (uid, gid) = (geteuid(), getegid());
    if !(uid.is_root() && map_all("uid_map").is_ok()) {
        fs::write(file("uid_map"), format!("{uid} {uid} 1"))?;
    }
    if !(uid.is_root() && map_all("gid_map").is_ok()) {
        fs::write(file("setgroups"), "deny")?;
        fs::write(file("gid_map"), format!("{gid} {gid} 1"))?;
    }
    Ok(())
}
