//! Job control across a PID namespace.
//!
//! In a script or a pipeline the command stays in the launcher's process group, and shares the
//! terminal with the rest of the job. But that group has no number inside the namespace, which
//! confuses interactive programs. So when the launcher is a whole job at a terminal, the command
//! gets a group of its own and the terminal with it.

use std::io::{IsTerminal, stdin, stdout};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, getpgrp, getpid, getsid, tcgetpgrp, tcsetpgrp};

pub fn is_whole_foreground_job() -> bool {
    stdout().is_terminal() && getpgrp() == getpid() && is_foreground()
}

pub fn is_foreground() -> bool {
    tcgetpgrp(stdin()) == Ok(getpgrp())
}

pub fn is_session_leader() -> bool {
    getsid(None) == Ok(getpid())
}

/// Works from the background, and between `fork` and `exec`.
pub fn give_terminal_to(group: Pid) -> nix::Result<()> {
    let before = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let given = tcsetpgrp(rustix::stdio::stdin(), group);
    before.thread_set_mask().and(given)
}
