//! Safe wrappers for the unsafe system calls that this crate makes in several places.

use std::io;

use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Gives the calling thread its own copy of the namespaces or attributes in `flags`.
///
/// # Panics
/// If `flags` contains `FILES`.
pub fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES), "threads must share their file descriptors");
    // SAFETY: the descriptor table stays shared, so every descriptor stays valid in every thread.
    unsafe { unshare_unsafe(flags) }
}

pub enum SignalAction {
    Default,
    Ignore,
}

pub fn set_signal_action(signal: i32, action: SignalAction) -> io::Result<()> {
    let action = match action {
        SignalAction::Default => libc::SIG_DFL,
        SignalAction::Ignore => libc::SIG_IGN,
    };
    // SAFETY: neither action installs a handler.
    match unsafe { libc::signal(signal, action) } {
        libc::SIG_ERR => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
