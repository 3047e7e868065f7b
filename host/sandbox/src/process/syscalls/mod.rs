//! Performs the command's file operations on its behalf, to enforce the [file rules](crate::files)
//! by name.
//!
//! A mount cannot protect a file that does not exist yet, and a nested namespace can rename over a
//! mount point. Landlock would forbid the mounts that nested sandboxes need. So a seccomp filter
//! sends init each call that creates, removes or renames a file or opens one for writing, and every
//! open if reads are watched.
//!
//! Init copies the arguments, resolves the path as the caller would, and performs the call itself.
//! If it let the caller continue instead, another thread could change the path after the check.

mod caller;
mod calls;
mod child;
mod filter;
mod listener;
mod openat2;
mod paths;
mod procfs;
mod resolve;
mod special;
mod supervision;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use outbound_ipc::files::FileAction;
use outbound_policy::FileAccess;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::thread::UnshareFlags;

use self::caller::{Callers, Credentials};
use self::calls::Call;
use self::listener::{Listener, Reply};
pub use self::paths::PathFinder;
pub use self::supervision::Supervision;
use super::overlay_mounts::{self, OverlayMounts};
use crate::files::watch::GuardClient;
use crate::files::{Enforcer, FileSummary, NotPerformed, Operation};
use crate::sys::unshare;

/// How soon a file that git is writing is checked, if no other call comes first.
const DRAFT_INTERVAL: Duration = Duration::from_millis(20);
/// How long to busy-wait for the guards, which usually answer within this time. It makes a watched
/// open a third faster.
const BUSY_WAIT: Duration = Duration::from_micros(150);

struct Supervisor {
    listener: Arc<Listener>,
    enforcer: Enforcer,
    guards: GuardClient<PendingCall>,
    paths: PathFinder,
    overlay_mounts: OverlayMounts,
    credentials: Credentials,
    callers: Callers,
    last_to_execute: i32,
    /// When the guards were last asked, or `None` once an answer has come.
    asked: Option<Instant>,
}

/// A call whose arguments have been copied.
struct PendingCall {
    id: u64,
    thread: i32,
    call: Call,
    allowed: Vec<FileAction>,
    /// The file to read, as resolved before the guards were asked. Other calls resolve their paths
    /// again.
    read: Option<Operation>,
}

impl PendingCall {
    fn new(id: u64, thread: i32, call: Call) -> Self {
        Self { id, thread, call, allowed: Vec::new(), read: None }
    }
}

impl Supervisor {
    /// Dedicates the calling thread to the supervisor. Its umask and credentials will follow each
    /// caller's.
    fn new(
        listener: OwnedFd,
        enforcer: Enforcer,
        guards: GuardClient<PendingCall>,
        paths: PathFinder,
        overlay_mounts: OverlayMounts,
    ) -> Result<Self> {
        unshare(UnshareFlags::FS)?;
        let (listener, credentials) = (Listener::new(listener).into(), Credentials::own()?);
        Ok(Self {
            listener,
            enforcer,
            guards,
            paths,
            overlay_mounts,
            credentials,
            callers: Callers::default(),
            last_to_execute: 0,
            asked: None,
        })
    }

    /// Asks the guards about watched files that the command inherits already open, as with `<`.
    fn check_inherited_watches(&mut self) -> Result<()> {
        for (access, path) in self.paths.inherited_files() {
            let mut allowed = Vec::new();
            while let Some(action) =
                self.enforcer.rules.watches.required_action(access, &path, &allowed)
            {
                if self.guards.ask(action, PendingCall::new(0, 0, Call::Nothing)).is_err() {
                    bail!("cannot ask the guards about {}", path.display());
                }
                for (action, _, denial) in self.guards.receive()? {
                    if let Some(denial) = denial {
                        bail!(
                            "the command would inherit the open file {}, which is denied: {denial}",
                            path.display()
                        );
                    }
                    allowed.push(action);
                }
            }
        }
        Ok(())
    }

    /// Serves calls until `stop` becomes readable.
    fn run(mut self, stop: impl AsFd) -> Result<FileSummary> {
        loop {
            // Without watches, the server may have closed its end, so do not poll it.
            let answers = if self.enforcer.rules.watches.paths.is_empty() {
                stop.as_fd()
            } else {
                self.guards.as_fd()
            };
            let mut sources = [
                PollFd::from_borrowed_fd(stop.as_fd(), PollFlags::IN),
                PollFd::from_borrowed_fd(self.overlay_mounts.as_fd(), PollFlags::PRI),
                PollFd::from_borrowed_fd(answers, PollFlags::IN),
                PollFd::from_borrowed_fd(self.listener.as_fd(), PollFlags::IN),
            ];
            let timeout = Timespec::try_from(if self.enforcer.has_drafts() {
                DRAFT_INTERVAL
            } else {
                overlay_mounts::INTERVAL
            })?;
            let mut is_ready = false;
            while !is_ready && self.asked.is_some_and(|asked| asked.elapsed() < BUSY_WAIT) {
                std::thread::yield_now();
                is_ready = poll(&mut sources, Some(&Timespec::default())) != Ok(0);
            }
            if !is_ready {
                let _ = poll(&mut sources, Some(&timeout));
            }
            let [is_stopped, has_new_mounts, has_answer, has_call] =
                sources.map(|source| !source.revents().is_empty());
            if is_stopped {
                self.credentials.restore()?;
                return Ok(self.enforcer.finish());
            }
            if has_new_mounts || self.overlay_mounts.is_due() {
                self.refresh_mounts()?;
            }
            if has_answer {
                self.resume()?;
            }
            self.enforcer.update_drafts();
            if has_call {
                self.receive()?;
            }
        }
    }

    /// Mounts over files that have been created or replaced from outside.
    fn refresh_mounts(&mut self) -> Result<()> {
        self.credentials.restore()?;
        self.callers.forget();
        self.enforcer.hide_new_env_files();
        self.overlay_mounts.restore_missing(&self.enforcer.rules)
    }

    fn receive(&mut self) -> Result<()> {
        // This fails if a signal has just interrupted the caller.
        let Ok(notification) = self.listener.receive() else { return Ok(()) };
        let (id, thread, call) =
            (notification.id, notification.pid.cast_signed(), i64::from(notification.data.nr));
        let is_exec = filter::EXECUTE.contains(&call);
        // Refresh the mounts so that no program starts with an outdated view. A `PATH` search calls
        // `exec` repeatedly from one thread, and refreshes only once.
        if is_exec
            && self.enforcer.rules.env_files.is_quick_to_list()
            && std::mem::replace(&mut self.last_to_execute, thread) != thread
        {
            self.refresh_mounts()?;
        }
        if call == libc::SYS_umask {
            self.callers.expect_umask(thread, notification.data.args[0] as u32);
            self.listener.reply(id, Ok(Reply::Continue));
        } else if filter::CHANGE_CREDENTIALS.contains(&call)
            || is_exec && !self.enforcer.rules.checks_reads()
        {
            self.callers.forget();
            self.listener.reply(id, Ok(Reply::Continue));
        } else {
            match Call::decode(thread, &notification.data) {
                Ok(call) => self.serve(PendingCall::new(id, thread, call)),
                Err(error) => self.listener.reply(id, Err(error)),
            }
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.asked = None;
        for (action, mut pending, denial) in self.guards.receive()? {
            if let Some(denial) = denial {
                self.enforcer.deny(action.resource.as_ref(), &denial);
                self.listener.reply(pending.id, Err(Errno::ACCESS));
                continue;
            }
            if action.access == FileAccess::Read && self.overlay_mounts.forbids_execution() {
                self.credentials.restore()?;
                self.overlay_mounts.allow_execution(&action, &self.enforcer.rules.watches);
            }
            // The caller may have been killed while a person was deciding.
            if pending.read.is_some() || self.listener.is_waiting(pending.id) {
                pending.allowed.push(action);
                self.serve(pending);
            }
        }
        Ok(())
    }

    fn serve(&mut self, mut pending: PendingCall) {
        let caller =
            self.callers.get(pending.thread, &self.paths.procfs).map_err(NotPerformed::from);
        let result = caller.and_then(|caller| self.perform(&mut pending, &caller));
        if matches!(pending.call, Call::Execute(_)) {
            self.callers.forget();
        }
        let reply = match result {
            Ok(Reply::Later) => return,
            Ok(reply) => Ok(reply),
            Err(NotPerformed::Error(error)) => Err(error),
            Err(NotPerformed::Ask(action)) => {
                self.asked = Some(Instant::now());
                if let Err(pending) = self.guards.ask(action, pending) {
                    self.listener.reply(pending.id, Err(Errno::ACCESS));
                }
                return;
            }
        };
        self.listener.reply(pending.id, reply);
    }
}

/// The error of this thread's last `libc` call. It does not allocate, so a forked child can call it.
fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
