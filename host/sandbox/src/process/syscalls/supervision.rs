//! Starts and stops the supervisor thread, the only thread of init that has no seccomp filter.

use std::io::PipeWriter;
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use outbound_ipc::{Listeners, SocketRole};

use super::{PathFinder, Supervisor, filter};
use crate::files::watch::GuardClient;
use crate::files::{Enforcer, FileSummary, Rules};
use crate::process::job_control::kill_all;
use crate::process::overlay_mounts::OverlayMounts;

pub struct Supervision {
    listener: Option<OwnedFd>,
    begin: mpsc::Sender<OwnedFd>,
    has_begun: mpsc::Receiver<()>,
    stop: PipeWriter,
    thread: JoinHandle<Result<FileSummary>>,
}

impl Supervision {
    /// Installs the filters on the calling thread, and adds the socket for the guards to
    /// `listeners`. If the command has all files and none is watched, interception is optional.
    pub fn prepare(
        rules: Rules,
        overlay_mounts: OverlayMounts,
        paths: Result<PathFinder>,
        has_all_files: bool,
        listeners: &mut Listeners,
    ) -> Result<Self> {
        let (checks_reads, watched) = (rules.checks_reads(), rules.watches.paths.clone());
        let (guards, socket) = GuardClient::new()?;
        let is_optional = has_all_files && watched.is_empty();
        listeners.add(SocketRole::Files(watched), socket);
        let (paths, problem) =
            paths.map_or_else(|error| (None, Some(error)), |paths| (Some(paths), None));
        let ((begin, listener), (begun, has_begun)) = (mpsc::channel(), mpsc::channel());
        let (stopped, stop) = std::io::pipe()?;
        let supervise = move || {
            let Some((listener, paths)) = listener.recv().ok().zip(paths) else {
                return Ok(FileSummary::default());
            };
            let mut supervisor =
                Supervisor::new(listener, Enforcer::new(rules), guards, paths, overlay_mounts)?;
            supervisor.check_inherited_watches()?;
            begun.send(())?;
            supervisor.run(stopped).inspect_err(|_| kill_all())
        };
        let thread = std::thread::Builder::new().name("files".into()).spawn(supervise)?;

        filter::deny_escapes()
            .context("cannot install a seccomp filter; use a kernel with CONFIG_SECCOMP_FILTER")?;
        let listener = problem.map_or_else(|| filter::intercept_files(checks_reads), Err);
        let listener = match listener {
            Err(_) if is_optional => None,
            listener => Some(listener.context(
                "cannot intercept file operations; only one sandbox can do that at a time, so it fails inside another `outbound run`; \
                 to run without the file rules, add --danger-all-files",
            )?),
        };
        Ok(Self { listener, begin, has_begun, stop, thread })
    }

    /// Call this only once the server is answering questions for the guards.
    pub fn start(mut self) -> Result<Self> {
        let Some(listener) = self.listener.take() else { return Ok(self) };
        if self.begin.send(listener).is_ok() && self.has_begun.recv().is_ok() {
            return Ok(self);
        }
        Err(self.finish().err().unwrap_or_else(|| anyhow!("the file supervisor did not start")))
    }

    /// Call this only after the command has ended.
    pub fn finish(self) -> Result<FileSummary> {
        drop((self.stop, self.begin));
        self.thread.join().map_err(|_| anyhow!("the file supervisor crashed"))?
    }
}
