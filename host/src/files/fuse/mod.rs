//! The rules for a container's bind mounts. No filter of ours can be put on all of a container's processes,
//! so each directory is passed through a FUSE file system, which the engine mounts in its place.

mod changes;
mod nodes;
mod requests;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fuser::{Config, INodeNo, Session, SessionACL};
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use rustix::io::Errno;

use self::changes::Changes;
use self::nodes::Nodes;
use super::watch::{Action, Questions};
use super::{Enforcer, Rules, Stop, Summary};

/// Serves all of one container's directories. Clones share it.
#[derive(Clone)]
pub struct Server(Arc<Mutex<State>>);

struct State {
    enforcer: Enforcer,
    questions: Questions<Waiting>,
    directories: Vec<Nodes>,
    changes: Changes,
    files: HashMap<u64, OpenFile>,
    listings: HashMap<u64, Vec<(INodeNo, fuser::FileType, std::ffi::OsString)>>,
    last_handle: u64,
}

struct OpenFile {
    file: Arc<File>,
    /// Its directory's position, and its number there.
    node: (usize, INodeNo),
}

/// A request that goes on when its question has been answered: with the action, if that is allowed.
type Waiting = Box<dyn FnOnce(&mut State, Option<Action>) + Send>;

impl Server {
    /// Also returns the socket on which the guards are asked.
    pub fn new(rules: Rules) -> Result<(Self, OwnedFd)> {
        let (questions, socket) = Questions::new()?;
        let (answers, changes) = (questions.as_fd().try_clone_to_owned()?, Changes::new()?);
        let notices = changes.as_fd().try_clone_to_owned()?;
        let state = State {
            enforcer: Enforcer::new(rules),
            questions,
            directories: Vec::new(),
            changes,
            files: HashMap::new(),
            listings: HashMap::new(),
            last_handle: 0,
        };
        let server = Self(Arc::new(state.into()));
        let [answering, telling] = [server.clone(), server.clone()];
        std::thread::Builder::new()
            .spawn(move || while wait_for(&answers) && answering.0.lock().resume() {})?;
        std::thread::Builder::new().spawn(move || {
            while wait_for(&notices) {
                telling.pass_on_changes();
            }
        })?;
        Ok((server, socket))
    }

    /// Shows the directory `source` at `point`.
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
            Some("outbound"),
            point,
            Some("fuse"),
            MsFlags::MS_NODEV | MsFlags::MS_NOSUID,
            Some(&*options),
        )?;
        let directory = requests::Directory { server: self.clone(), position };
        let mut config = Config::default();
        // Reads and writes take no lock, and one may wait for the disk.
        config.n_threads = Some(2);
        let session = Session::from_fd(directory, device.into(), SessionACL::All, config)?;
        std::thread::Builder::new().spawn(move || session.run())?;
        Ok(())
    }

    /// Nothing can be opened or changed afterwards.
    pub fn finish(&self) -> Summary {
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

    /// Tries an operation until it needs no further answer from the guards.
    fn attempt<T: 'static>(
        &mut self,
        mut allowed: Vec<Action>,
        operation: impl Fn(&mut Self, &[Action]) -> Result<T, Stop> + Send + 'static,
        reply: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let action = match operation(self, &allowed) {
            Ok(result) => return reply(Ok(result)),
            Err(Stop::Error(error)) => return reply(Err(error)),
            Err(Stop::Ask(action)) => action,
        };
        let waiting: Waiting = Box::new(move |state, action| match action {
            Some(action) => {
                allowed.push(action);
                state.attempt(allowed, operation, reply);
            }
            None => reply(Err(Errno::ACCESS)),
        });
        if let Err(waiting) = self.questions.ask(action, waiting) {
            waiting(self, None);
        }
    }

    /// Says whether further answers can come.
    fn resume(&mut self) -> bool {
        let Ok(answered) = self.questions.receive() else { return false };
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
    matches!(
        poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE),
        Ok(_) | Err(nix::Error::EINTR)
    )
}
