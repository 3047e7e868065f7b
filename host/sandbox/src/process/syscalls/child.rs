//! Runs one step in a child process that has the caller's namespaces and capabilities.
//!
//! `/proc` and `mount` behave differently depending on who calls them. For example, a thread of
//! init would be allowed to open init's own memory.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{DupFlags, Errno, Result};
use rustix::thread::{self, CapabilitySets};

use super::caller::Caller;

/// The user namespace is last, because init's capabilities are enough to enter the others.
const NAMESPACES: [&str; 6] = ["cgroup", "ipc", "net", "pid", "mnt", "user"];

/// `step` may neither allocate nor lock. With `for_mount`, it runs in all of the caller's namespaces, and
/// otherwise only in its user namespace.
pub fn run(
    caller: &Caller,
    for_mount: bool,
    step: impl Fn() -> Result<Option<OwnedFd>>,
) -> Result<OwnedFd> {
    let identity = &caller.status.identity;
    let open =
        |path: String| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let mut namespaces = Vec::new();
    for name in NAMESPACES.into_iter().filter(|name| for_mount || *name == "user") {
        let theirs = open(format!("{}/ns/{name}", caller.directory))?;
        if rustix::fs::fstat(&theirs)?.st_ino
            != rustix::fs::stat(format!("/proc/thread-self/ns/{name}"))?.st_ino
        {
            namespaces.push(theirs);
        }
    }
    // The child shares the descriptor table, and returns its result by replacing this descriptor.
    let mut result = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let set_capabilities = |wanted| {
        let sets = thread::capabilities(None)?;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: sets.permitted & wanted, ..sets },
        )
    };
    in_child_process(|| {
        let all = thread::CapabilitySet::all();
        set_capabilities(all).and(identity.set_ids()).and(set_capabilities(all))?;
        namespaces
            .iter()
            .try_for_each(|namespace| thread::move_into_link_name_space(namespace.as_fd(), None))?;
        set_capabilities(identity.capabilities)?;
        match for_mount {
            // Entering a PID namespace affects only new children, so fork again.
            true => in_child_process(|| step().map(drop)),
            false => step()?
                .map_or(Ok(()), |file| rustix::io::dup3(file, &mut result, DupFlags::CLOEXEC)),
        }
    })?;
    Ok(result)
}

/// The child sends no signal when it exits, so init's reaper does not consume its status.
fn in_child_process(step: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut status = 0;
    // SAFETY: the child has its own memory, makes system calls only, and never returns.
    unsafe {
        match libc::syscall(libc::SYS_clone, libc::CLONE_FILES, 0, 0, 0, 0) {
            0 => libc::_exit(step().map_or_else(Errno::raw_os_error, |()| 0)),
            ..0 => return Err(Errno::AGAIN),
            child => {
                if libc::waitpid(child as i32, &raw mut status, libc::__WCLONE) < 0 {
                    return Err(Errno::IO);
                }
            }
        }
    }
    match (libc::WIFEXITED(status), libc::WEXITSTATUS(status)) {
        (true, 0) => Ok(()),
        (true, error) => Err(Errno::from_raw_os_error(error)),
        (false, _) => Err(Errno::IO),
    }
}
