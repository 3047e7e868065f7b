//! The launcher's work while the command runs: forwarding signals, stops and the exit status.

use std::io;

use anyhow::{Context, Result, bail};
use libc::{
    SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2,
    SIGWINCH,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::{ExitReason, InitMessage, LauncherMessage, Program, Sandbox, job_control};
use crate::files::FileSummary;
use crate::sys::{SignalAction, set_signal_action};

pub const FORWARDED_SIGNALS: [i32; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

impl Sandbox {
    /// Runs the command until it exits. The inner error means that it could not be started.
    pub fn run(self, program: Program) -> Result<io::Result<(ExitReason, FileSummary)>> {
        let own_group = job_control::is_sole_foreground_job();
        self.forward_signals(own_group)?;
        self.channel.send(&LauncherMessage::Start { program, own_group })?;
        loop {
            match self.channel.receive().context("the sandbox's init was killed")?.0 {
                InitMessage::Ended(ended, summary) => return Ok(Ok((ended, summary))),
                InitMessage::NotStarted(errno) => {
                    return Ok(Err(io::Error::from_raw_os_error(errno)));
                }
                InitMessage::Stopped(number) if own_group => self.stop_with_command(number)?,
                // In a shared process group, the terminal stops and continues the launcher itself.
                InitMessage::Stopped(_) | InitMessage::Ready(_) => {}
                InitMessage::Failed(why) => bail!(why),
            }
        }
    }

    fn forward_signals(&self, own_group: bool) -> io::Result<()> {
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(
            FORWARDED_SIGNALS.into_iter().chain(own_group.then_some(SIGTSTP)),
        )?;
        if own_group {
            // The launcher is about to be in the background, and must still be able to log.
            set_signal_action(SIGTTOU, SignalAction::Ignore)?;
        }
        let channel = self.channel.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for info in &mut signals {
                let from_terminal = info.si_code == libc::SI_KERNEL;
                // The terminal signals a whole process group, so a command in the launcher's group
                // already has the signal. But a hang-up goes only to the session leader.
                if own_group || !from_terminal || info.si_signo == SIGHUP {
                    let _ = channel.send(&LauncherMessage::Signal {
                        number: info.si_signo,
                        to_group: own_group && from_terminal,
                    });
                }
            }
        })?;
        Ok(())
    }

    /// Stops the launcher so that the shell sees a stopped job, and resumes the command when the
    /// shell continues the job.
    fn stop_with_command(&self, number: i32) -> io::Result<()> {
        let only_lacks_terminal =
            matches!(number, SIGTTIN | SIGTTOU) && job_control::is_foreground();
        // A session leader has no shell above it, so nothing would ever continue it.
        if !only_lacks_terminal && !job_control::is_session_leader() {
            signal_hook::low_level::raise(libc::SIGSTOP)?;
        }
        self.channel.send(&LauncherMessage::Resume { foreground: job_control::is_foreground() })
    }
}

impl ExitReason {
    /// Ends this process with the command's exit code or signal, so that a shell treats both alike.
    pub fn propagate(self) -> std::process::ExitCode {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(number) => {
                let _ = set_signal_action(number, SignalAction::Default);
                let _ = signal_hook::low_level::raise(number);
                // Process 1 of a container survives its own signal, so use the shell's convention.
                (128 + number as u8).into()
            }
        }
    }
}
