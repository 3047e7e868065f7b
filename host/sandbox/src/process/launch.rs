//! Starts init in new user and PID namespaces.

use std::ffi::{CString, c_int, c_void};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{fs, ptr};

use anyhow::{Context, Result, bail};
use outbound_ipc::Listeners;
use outbound_ipc::channel::Channel;
use rustix::process::{Pid, Signal, WaitOptions, getegid, geteuid, kill_process, waitpid};

use super::{INIT_ARGUMENT, InitMessage, LauncherMessage, Network, View, diagnosis, privileges};

/// A set of namespaces with a running init. Dropping this kills every process inside.
pub struct Sandbox {
    pub(super) channel: Arc<Channel>,
    init: Pid,
}

impl Sandbox {
    /// Starts init, which creates the namespaces and captures the network in the background.
    pub fn launch(network: Network) -> Result<Self> {
        let (mut launcher_end, init_end) = UnixStream::pair()?;
        let init = spawn_init(launcher_end.as_raw_fd(), init_end.as_raw_fd())?;
        drop(init_end);
        let sandbox = Self { channel: Arc::new(Channel::new(launcher_end.try_clone()?)), init };
        map_ids(init).map_err(|error| diagnosis::refused(diagnosis::USER, error))?;
        launcher_end.write_all(&[0])?;
        // Ignore a send error: if init has failed, its report says more than a broken pipe does.
        let _ = sandbox.channel.send(&LauncherMessage::Isolate(network));
        Ok(sandbox)
    }

    /// Sets up the sandbox's files as `view` describes, and returns the listeners.
    pub fn prepare(self, mut view: View) -> Result<(Self, Listeners)> {
        let (files, contents): (_, Vec<_>) =
            view.files.drain(..).map(|(name, content)| (name, content.0)).unzip();
        let _ = self
            .channel
            .send_with(&LauncherMessage::Prepare { view: view.into(), files }, &contents);
        match self.channel.receive().context("the sandbox's init ended before it was ready")? {
            (InitMessage::Ready(roles), sockets) => Ok((self, Listeners { roles, sockets })),
            (InitMessage::Failed(why), _) => bail!(why),
            _ => bail!("unexpected message from the sandbox's init"),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = kill_process(self.init, Signal::KILL);
        // The kernel lets init be reaped only when the rest of its namespace is gone.
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.init), WaitOptions::empty()));
    }
}

/// Init re-executes this program with an empty environment, so that no secret is in its memory.
fn spawn_init(launcher_end: RawFd, init_end: RawFd) -> Result<Pid> {
    let (argument, descriptor) =
        (CString::new(INIT_ARGUMENT)?, CString::new(init_end.to_string())?);
    let arguments = [c"outbound".as_ptr(), argument.as_ptr(), descriptor.as_ptr(), ptr::null()];
    let child: &dyn Fn() -> c_int = &|| {
        let mut mapped = 0_u8;
        // SAFETY: these are plain system calls, on descriptors and strings that stay valid in the
        // child. The `read` waits until the child's IDs are mapped or the launcher dies.
        unsafe {
            libc::close(launcher_end);
            if libc::read(init_end, (&raw mut mapped).cast(), 1) == 1 {
                // Without the capabilities, init fails at its first step and reports why.
                let _ = privileges::keep_across_exec();
                libc::fcntl(init_end, libc::F_SETFD, 0);
                libc::execve(
                    c"/proc/self/exe".as_ptr(),
                    arguments.as_ptr(),
                    [ptr::null()].as_ptr(),
                );
            }
        }
        1
    };
    extern "C" fn call(child: *mut c_void) -> c_int {
        // SAFETY: `clone` passes the pointer to `child`, in the new process's copy of the memory.
        unsafe { (*child.cast::<&dyn Fn() -> c_int>())() }
    }
    // 256 KiB, aligned to 16 bytes. It grows down from its end.
    let mut stack = vec![0_u128; 16 * 1024];
    // SAFETY: the child has its own memory, and neither allocates nor locks, so the other threads'
    // state does not matter to it.
    let cloned = unsafe {
        libc::clone(
            call,
            stack.as_mut_ptr_range().end.cast(),
            libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::SIGCHLD,
            (&raw const child).cast_mut().cast(),
        )
    };
    Pid::from_raw(cloned.max(0)).ok_or_else(|| {
        let error = io::Error::last_os_error();
        let is_pid =
            diagnosis::is_disabled(diagnosis::PID) && !diagnosis::is_disabled(diagnosis::USER);
        diagnosis::refused(if is_pid { diagnosis::PID } else { diagnosis::USER }, error)
    })
}

/// Maps each ID to itself. Root maps all of its IDs, so that package managers can change owners and
/// switch users. Other users can map only their own ID.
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
