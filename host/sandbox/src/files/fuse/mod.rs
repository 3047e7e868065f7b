//! Applies the file rules to a container's bind mounts.
//!
//! `outbound` cannot put a seccomp filter on all of a container's processes. So it serves each
//! directory through a FUSE file system, which the engine mounts instead of the directory.

mod changes;
mod nodes;
mod requests;

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fuser::{Config, INodeNo, Session, SessionACL};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

use self::changes::OutsideChanges;
use self::nodes::Nodes;
use super::watch::{FileAction, GuardClient};
use super::{Enforcer, FileSummary, NotPerformed, Rules};

/// Serves all of one container's directories. Clones share the same state.
#[derive(Clone)]
pub struct FuseServer(Arc<Mutex<State>>);

struct State {
    enforcer: Enforcer,
    guards: GuardClient<Waiting>,
    directories: Vec<Nodes>,
    changes: OutsideChanges,
    files: HashMap<u64, OpenFile>,
    listings: HashMap<u64, Vec<(INodeNo, fuser::FileType, std::ffi::OsString)>>,
    last_handle: u64,
}

struct OpenFile {
    file: Arc<File>,
    /// The index of the served directory, and the file's inode number in it.
    node: (usize, INodeNo),
}

/// Resumes a request once the guards have answered. It gets the action if they allowed it.
type Waiting = Box<dyn FnOnce(&mut State, Option<FileAction>) + Send>;

impl FuseServer {
    /// Also returns the `outbound` server's end of the socket for asking the guards.
    pub fn new(rules: Rules) -> Result<(Self, OwnedFd)> {
        let (guards, socket) = GuardClient::new()?;
        let (answers, changes) = (guards.as_fd().try_clone_to_owned()?, OutsideChanges::new()?);
        let notices = changes.as_fd().try_clone_to_owned()?;
        let state = State {
            enforcer: Enforcer::new(rules),
            guards,
            directories: Vec::new(),
            changes,
            files: HashMap::new(),
            listings: HashMap::new(),
            last_handle: 0,
        };
        let server = Self(Arc::new(state.into()));
        let [answering, forwarding] = [server.clone(), server.clone()];
        std::thread::Builder::new()
            .spawn(move || while wait_for(&answers) && answering.0.lock().resume() {})?;
        std::thread::Builder::new().spawn(move || {
            while wait_for(&notices) {
                forwarding.forward_changes();
            }
        })?;
        Ok((server, socket))
    }

    /// Serves the directory `source` at `point`.
    pub fn mount(&self, source: &Path, point: &Path) -> Result<()> {
        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device =
            device.context("/dev/fuse cannot be opened; load it with `sudo modprobe fuse`")?;
        let options = format!(
            "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
            device.as_raw_fd()
        );
        let position = self.0.lock().add(source, point)?;
        mount(
            "outbound",
            point,
            "fuse",
            MountFlags::NODEV | MountFlags::NOSUID,
            &*CString::new(options)?,
        )?;
        let directory = requests::Directory { server: self.clone(), position };
        let mut config = Config::default();
        // Reads and writes run outside the lock, so a second thread helps while one waits for the
        // disk.
        config.n_threads = Some(2);
        let session = Session::from_fd(directory, device.into(), SessionACL::All, config)?;
        std::thread::Builder::new().spawn(move || session.run())?;
        Ok(())
    }

    /// Nothing can be opened or changed afterwards.
    pub fn finish(&self) -> FileSummary {
        let mut state = self.0.lock();
        state.files.clear();
        let summary = state.enforcer.finish();
        state.enforcer.rules.hidden.push("/".into());
        summary
    }
}

impl State {
    fn add(&mut self, source: &Path, point: &Path) -> std::io::Result<usize> {
        let position = self.directories.len();
        self.directories.push(Nodes::new(source)?);
        self.changes.points.push(point.to_owned());
        self.changes.watch((position, INodeNo::ROOT), source);
        Ok(position)
    }

    /// Runs an operation, and retries it each time the guards allow an action that it needs.
    fn attempt<T: 'static>(
        &mut self,
        mut allowed: Vec<FileAction>,
        operation: impl Fn(&mut Self, &[FileAction]) -> Result<T, NotPerformed> + Send + 'static,
        reply: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let action = match operation(self, &allowed) {
            Ok(result) => return reply(Ok(result)),
            Err(NotPerformed::Error(error)) => return reply(Err(error)),
            Err(NotPerformed::Ask(action)) => action,
        };
        let waiting: Waiting = Box::new(move |state, action| match action {
            Some(action) => {
                allowed.push(action);
                state.attempt(allowed, operation, reply);
            }
            None => reply(Err(Errno::ACCESS)),
        });
        if let Err(waiting) = self.guards.ask(action, waiting) {
            waiting(self, None);
        }
    }

    /// Resumes the requests that the guards have answered. Returns false if no more answers can
    /// come.
    fn resume(&mut self) -> bool {
        let Ok(answered) = self.guards.receive() else { return false };
        for (action, waiting, denial) in answered {
            denial
                .iter()
                .for_each(|denial| drop(self.enforcer.deny(action.resource.as_ref(), denial)));
            waiting(self, denial.is_none().then_some(action));
        }
        true
    }
}

fn wait_for(source: &OwnedFd) -> bool {
    matches!(poll(&mut [PollFd::new(source, PollFlags::IN)], None), Ok(_) | Err(Errno::INTR))
}
