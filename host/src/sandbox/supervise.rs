//! The launcher while the command runs: it passes on signals, stops and the exit status.

use std::io;

use anyhow::{Context, Result, bail};
use libc::{
    SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2,
    SIGWINCH,
};
use nix::sys::signal::{SigHandler, Signal, raise, signal};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::{Ended, Order, Program, Report, Sandbox, job};
use crate::files::Summary;

pub const FORWARDED: [i32; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

impl Sandbox {
    /// Runs the command to its end. The inner error is that of starting it.
    pub fn run(self, program: Program) -> Result<io::Result<(Ended, Summary)>> {
        let own_group = job::is_whole_foreground_job();
        self.forward_signals(own_group)?;
        self.channel.send(&Order::Start { program, own_group })?;
        loop {
            match self.channel.receive().context("the sandbox's init was killed")?.0 {
                Report::Ended(ended, summary) => return Ok(Ok((ended, summary))),
                Report::NotStarted(errno) => return Ok(Err(io::Error::from_raw_os_error(errno))),
                Report::Stopped(number) if own_group => self.stop_too(number)?,
                // In a shared group the terminal stops and continues the launcher by itself.
                Report::Stopped(_) | Report::Ready(_) => {}
                Report::Failed(why) => bail!(why),
            }
        }
    }

    fn forward_signals(&self, own_group: bool) -> io::Result<()> {
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(
            FORWARDED.into_iter().chain(own_group.then_some(SIGTSTP)),
        )?;
        if own_group {
            // SAFETY: no handler is installed. The launcher logs from what is now the background.
            unsafe { signal(Signal::SIGTTOU, SigHandler::SigIgn) }?;
        }
        let channel = self.channel.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for info in &mut signals {
                let from_terminal = info.si_code == libc::SI_KERNEL;
                // The terminal signals a whole group, so a command that shares ours has had its
                // own. A hang-up goes to the session's leader alone.
                if own_group || !from_terminal || info.si_signo == SIGHUP {
                    let _ = channel.send(&Order::Signal {
                        number: info.si_signo,
                        to_group: own_group && from_terminal,
                    });
                }
            }
        })?;
        Ok(())
    }

    /// Shows the shell a stopped job, and continues the command when the shell continues that.
    fn stop_too(&self, number: i32) -> io::Result<()> {
        let only_lacks_terminal = matches!(number, SIGTTIN | SIGTTOU) && job::is_foreground();
        // With no shell above it, nobody would ever continue the launcher.
        if !only_lacks_terminal && !job::is_session_leader() {
            raise(Signal::SIGSTOP)?;
        }
        self.channel.send(&Order::Resume { foreground: job::is_foreground() })
    }
}

impl Ended {
    /// Ends this process as the command ended, so that a shell treats both alike.
    pub fn imitate(self) -> std::process::ExitCode {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(number) => {
                // SAFETY: restores the default action, which needs no handler.
                unsafe {
                    libc::signal(number, libc::SIG_DFL);
                    libc::raise(number);
                }
                // Process 1 of a container cannot be ended that way.
                (128 + number as u8).into()
            }
        }
    }
}
