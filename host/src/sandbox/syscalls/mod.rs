//! Performs the command's file operations for it, so that [rules](crate::files) hold by name.
//!
//! A mount cannot protect a file that does not exist yet, and a nested namespace can rename over one.
//! Landlock would forbid the mounts of nested sandboxes. So a seccomp filter hands init each call that
//! creates, removes or renames a file or opens one for writing, and every open where reads are watched.
//! Init copies the arguments, resolves the path as the caller would, and makes the call itself: if it
//! let the caller go on, another thread could change the path after the check.

mod caller;
mod calls;
mod child;
mod filter;
mod listener;
mod openat2;
mod paths;
mod resolve;
mod special;
mod supervision;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use outbound_policy::FileAccess;
use rustix::io::Errno;

use self::caller::{Callers, Credentials};
use self::calls::Call;
use self::listener::{Listener, Reply};
pub use self::paths::Paths;
pub use self::supervision::Supervision;
use super::covers::{self, Covers};
use crate::files::watch::{Action, Questions};
use crate::files::{Enforcer, Operation, Stop, Summary};

/// How soon a file that git is writing is looked at, if no other call comes first.
const DRAFT_INTERVAL: Duration = Duration::from_millis(20);
/// The guards mostly answer within this. Waiting awake takes a third off the time of a watched open.
const USUAL_ANSWER: Duration = Duration::from_micros(150);

struct Supervisor {
    listener: Arc<Listener>,
    enforcer: Enforcer,
    questions: Questions<Pending>,
    paths: Paths,
    covers: Covers,
    credentials: Credentials,
    callers: Callers,
    last_to_execute: i32,
    /// When the guards were last asked, until an answer comes.
    asked: Option<Instant>,
}

/// A call whose arguments have been copied.
struct Pending {
    id: u64,
    thread: i32,
    call: Call,
    allowed: Vec<Action>,
    /// A file to read, as it was found before the guards were asked. Other calls resolve their paths again.
    read: Option<Operation>,
}

impl Pending {
    fn new(id: u64, thread: i32, call: Call) -> Self {
        Self { id, thread, call, allowed: Vec::new(), read: None }
    }
}

impl Supervisor {
    /// The calling thread becomes the supervisor's own, with a umask and credentials that follow each caller's.
    fn new(
        listener: OwnedFd,
        enforcer: Enforcer,
        questions: Questions<Pending>,
        paths: Paths,
        covers: Covers,
    ) -> Result<Self> {
        unshare(CloneFlags::CLONE_FS)?;
        let (listener, credentials) = (Listener::new(listener).into(), Credentials::own()?);
        Ok(Self {
            listener,
            enforcer,
            questions,
            paths,
            covers,
            credentials,
            callers: Callers::default(),
            last_to_execute: 0,
            asked: None,
        })
    }

    /// A watched file that the command inherits open, as with `<`, is opened for it now.
    fn ask_about_inherited(&mut self) -> Result<()> {
        for (access, path) in self.paths.inherited_files() {
            let mut allowed = Vec::new();
            while let Some(action) = self.enforcer.rules.watches.unasked(access, &path, &allowed) {
                if self.questions.ask(action, Pending::new(0, 0, Call::Nothing)).is_err() {
                    bail!("the guards cannot be asked about {}", path.display());
                }
                for (action, _, denial) in self.questions.receive()? {
                    if let Some(denial) = denial {
                        bail!(
                            "{} is open for the command, and is denied: {denial}",
                            path.display()
                        );
                    }
                    allowed.push(action);
                }
            }
        }
        Ok(())
    }

    /// Serves calls until `stop` can be read.
    fn run(mut self, stop: impl AsFd) -> Result<Summary> {
        loop {
            // Without watches, the other end may be closed.
            let answers = if self.enforcer.rules.watches.paths.is_empty() {
                stop.as_fd()
            } else {
                self.questions.as_fd()
            };
            let mut sources = [
                PollFd::new(stop.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.covers.as_fd(), PollFlags::POLLPRI),
                PollFd::new(answers, PollFlags::POLLIN),
                PollFd::new(self.listener.as_fd(), PollFlags::POLLIN),
            ];
            let timeout = PollTimeout::try_from(if self.enforcer.has_drafts() {
                DRAFT_INTERVAL
            } else {
                covers::INTERVAL
            })?;
            let mut is_ready = false;
            while !is_ready && self.asked.is_some_and(|asked| asked.elapsed() < USUAL_ANSWER) {
                std::thread::yield_now();
                is_ready = poll(&mut sources, PollTimeout::ZERO) != Ok(0);
            }
            if !is_ready {
                let _ = poll(&mut sources, timeout);
            }
            let [is_stopped, has_new_mounts, has_answer, has_call] =
                sources.map(|source| source.any() == Some(true));
            if is_stopped {
                self.credentials.restore()?;
                return Ok(self.enforcer.finish());
            }
            if has_new_mounts || self.covers.is_due() {
                self.cover_new_files()?;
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

    /// For what has been made or replaced from outside.
    fn cover_new_files(&mut self) -> Result<()> {
        self.credentials.restore()?;
        self.callers.forget();
        self.enforcer.hide_new_env_files();
        self.covers.put_back(&self.enforcer.rules)
    }

    fn receive(&mut self) -> Result<()> {
        // It fails if a signal has just interrupted the caller.
        let Ok(notice) = self.listener.receive() else { return Ok(()) };
        let (id, thread, call) = (notice.id, notice.pid.cast_signed(), i64::from(notice.data.nr));
        let is_exec = filter::EXECUTE.contains(&call);
        // So that no program starts with a view that is out of date. A search of the `PATH` looks only once.
        if is_exec
            && self.enforcer.rules.env_files.is_quick_to_list()
            && std::mem::replace(&mut self.last_to_execute, thread) != thread
        {
            self.cover_new_files()?;
        }
        if call == libc::SYS_umask {
            self.callers.expect_umask(thread, notice.data.args[0] as u32);
            self.listener.reply(id, Ok(Reply::Continue));
        } else if filter::CHANGE_CREDENTIALS.contains(&call)
            || is_exec && !self.enforcer.rules.checks_reads()
        {
            self.callers.forget();
            self.listener.reply(id, Ok(Reply::Continue));
        } else {
            match Call::decode(thread, &notice.data) {
                Ok(call) => self.serve(Pending::new(id, thread, call)),
                Err(error) => self.listener.reply(id, Err(error)),
            }
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.asked = None;
        for (action, mut pending, denial) in self.questions.receive()? {
            if let Some(denial) = denial {
                self.enforcer.deny(action.resource.as_ref(), &denial);
                self.listener.reply(pending.id, Err(Errno::ACCESS));
                continue;
            }
            if action.access == FileAccess::Read && self.covers.forbids_execution() {
                self.credentials.restore()?;
                self.covers.allow_execution(&action, &self.enforcer.rules.watches);
            }
            // The caller may have been killed while a person was deciding.
            if pending.read.is_some() || self.listener.is_waiting(pending.id) {
                pending.allowed.push(action);
                self.serve(pending);
            }
        }
        Ok(())
    }

    fn serve(&mut self, mut pending: Pending) {
        let caller = self.callers.get(pending.thread, &self.paths).map_err(Stop::from);
        let result = caller.and_then(|caller| self.perform(&mut pending, &caller));
        if matches!(pending.call, Call::Execute(_)) {
            self.callers.forget();
        }
        let reply = match result {
            Ok(Reply::Later) => return,
            Ok(reply) => Ok(reply),
            Err(Stop::Error(error)) => Err(error),
            Err(Stop::Ask(action)) => {
                self.asked = Some(Instant::now());
                if let Err(pending) = self.questions.ask(action, pending) {
                    self.listener.reply(pending.id, Err(Errno::ACCESS));
                }
                return;
            }
        };
        self.listener.reply(pending.id, reply);
    }
}
