//! Job control across a PID namespace.
//!
//! In a script or a pipeline, the command stays in the launcher's process group and shares the
//! terminal with the rest of the job. But that group has no ID inside the namespace, which confuses
//! interactive programs. So when the launcher is the only process of a foreground job, the command
//! gets its own process group, and that group gets the terminal.

use std::io::{IsTerminal, stdout};

use libc::{STDIN_FILENO, getpgrp, getpid, getsid, tcgetpgrp};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::termios::tcsetpgrp;

// A group or session that began outside this PID namespace has the number 0, which the `Pid` of
// `rustix` cannot hold. So the next three functions call `libc`.

pub fn is_sole_foreground_job() -> bool {
    // SAFETY: these calls touch no memory.
    stdout().is_terminal() && unsafe { getpgrp() == getpid() } && is_foreground()
}

pub fn is_foreground() -> bool {
    // SAFETY: these calls touch no memory.
    unsafe { tcgetpgrp(STDIN_FILENO) == getpgrp() }
}

pub fn is_session_leader() -> bool {
    // SAFETY: these calls touch no memory.
    unsafe { getsid(0) == getpid() }
}

/// Makes `group` the terminal's foreground group. Safe to call from the background, and between
/// `fork` and `exec`.
pub fn set_foreground_group(group: Pid) -> rustix::io::Result<()> {
    // SAFETY: both sets are initialized before they are read. With these arguments none of the `libc`
    // calls fails, and all are async-signal-safe.
    unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigemptyset(&raw mut blocked);
        libc::sigaddset(&raw mut blocked, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
        let given = tcsetpgrp(rustix::stdio::stdin(), group);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        given
    }
}

/// Kills every process in the sandbox except init. Only init may call this.
pub fn kill_all() {
    // This is `kill(-1, SIGKILL)`.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
}
