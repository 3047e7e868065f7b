//! Ends the MCP server when `outbound mcp` is told to end.
//!
//! The server stays in this process's group, so that it can still ask for a password on the terminal.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, io, thread};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::process::{
    Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, set_parent_process_death_signal,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// How long the MCP server gets to exit before it is killed.
const GRACE: Duration = Duration::from_secs(3);
const MAX_PROCESSES: usize = 512;

pub struct Shutdown(SignalsInfo<WithRawSiginfo>);

/// A command whose process is killed if this one is. Start it from the main thread.
pub fn command(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

impl Shutdown {
    pub fn listen() -> io::Result<Self> {
        SignalsInfo::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).map(Self)
    }

    /// Passes the first signal on to `server` and its descendants, because a launcher such as `npx`
    /// or a shell may not. The relay then ends as it does whenever the server exits.
    pub fn forward_to(mut self, server: &Child, close_input: impl FnOnce() + Send + 'static) {
        let server = Pid::from_child(server);
        thread::spawn(move || {
            let Some(received) = self.0.forever().next() else { return };
            let processes = with_descendants(server);
            let send = |signal| {
                processes.iter().for_each(|process| _ = pidfd_send_signal(process, signal))
            };
            // The terminal has already sent these to the whole group.
            if received.si_code != libc::SI_KERNEL || received.si_signo == SIGHUP {
                send(Signal::from_named_raw(received.si_signo).unwrap_or(Signal::TERM));
            }
            close_input();
            thread::sleep(GRACE);
            send(Signal::KILL);
            // Another process may hold the server's output open, or the client may not be reading.
            thread::sleep(GRACE);
            std::process::exit(128 + received.si_signo);
        });
    }
}

fn with_descendants(root: Pid) -> Vec<OwnedFd> {
    let (mut waiting, mut found) = (vec![root], Vec::new());
    while let Some(pid) = waiting.pop().filter(|_| found.len() < MAX_PROCESSES) {
        found.extend(pidfd_open(pid, PidfdFlags::empty()));
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            waiting.extend(
                children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)),
            );
        }
    }
    found
}
