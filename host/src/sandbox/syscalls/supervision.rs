//! Starts and stops the supervisor's thread, which is the only one of init's that has no filter.

use std::io::PipeWriter;
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};

use super::{Supervisor, filter};
use crate::capture::{Listeners, Role};
use crate::files::watch::Questions;
use crate::files::{Enforcer, Summary};
use crate::sandbox::View;
use crate::sandbox::init::kill_all;

pub struct Supervision {
    listener: Option<OwnedFd>,
    begin: mpsc::Sender<OwnedFd>,
    has_begun: mpsc::Receiver<()>,
    stop: PipeWriter,
    thread: JoinHandle<Result<Summary>>,
}

impl Supervision {
    /// Arranges the view, and filters the calling thread. `listeners` gains the socket for the guards.
    pub fn prepare(view: View, listeners: &mut Listeners) -> Result<Self> {
        let has_all_files = view.root.is_none();
        let (rules, covers, paths) = view.arrange()?;
        let (checks_reads, watched) = (rules.checks_reads(), rules.watches.paths.clone());
        let (questions, socket) = Questions::new()?;
        let is_optional = has_all_files && watched.is_empty();
        listeners.add(Role::Files(watched), socket);
        let (paths, problem) =
            paths.map_or_else(|error| (None, Some(error)), |paths| (Some(paths), None));
        let ((begin, listener), (begun, has_begun)) = (mpsc::channel(), mpsc::channel());
        let (stopped, stop) = std::io::pipe()?;
        let supervise = move || {
            let Some((listener, paths)) = listener.recv().ok().zip(paths) else {
                return Ok(Summary::default());
            };
            let mut supervisor =
                Supervisor::new(listener, Enforcer::new(rules), questions, paths, covers)?;
            supervisor.ask_about_inherited()?;
            begun.send(())?;
            supervisor.run(stopped).inspect_err(|_| kill_all())
        };
        let thread = std::thread::Builder::new().name("files".into()).spawn(supervise)?;

        filter::refuse_ways_out()
            .context("cannot install a seccomp filter; use a kernel with CONFIG_SECCOMP_FILTER")?;
        let listener = problem.map_or_else(|| filter::intercept_files(checks_reads), Err);
        let listener = match listener {
            Err(_) if is_optional => None,
            listener => Some(listener.context(
                "cannot intercept file operations, which only one sandbox at a time can, and not inside another `outbound run`; \
                 to go without the rules for files, add --danger-all-files",
            )?),
        };
        Ok(Self { listener, begin, has_begun, stop, thread })
    }

    /// The server must be answering by now.
    pub fn start(mut self) -> Result<Self> {
        let Some(listener) = self.listener.take() else { return Ok(self) };
        if self.begin.send(listener).is_ok() && self.has_begun.recv().is_ok() {
            return Ok(self);
        }
        Err(self.finish().err().unwrap_or_else(|| anyhow!("the supervisor of files did not start")))
    }

    /// The command must have ended.
    pub fn finish(self) -> Result<Summary> {
        drop((self.stop, self.begin));
        self.thread.join().map_err(|_| anyhow!("the supervisor of files crashed"))?
    }
}
