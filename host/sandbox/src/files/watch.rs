//! Watched paths, where every open is an action, and the socket for asking the guards about it.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

pub use outbound_ipc::files::FileAction;
use outbound_ipc::files::{MAX_MESSAGE, OpenDecision, OpenRequest};
use outbound_policy::{Applies, FileAccess, WatchedPath, escape_resource};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::raw_path;

/// The most unanswered questions. Further actions are denied.
const MAX_PENDING: usize = 1024;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Watches {
    pub paths: Vec<WatchedPath>,
    pub aliases: Vec<Alias>,
    /// Aliases that apply only to reads.
    pub copies: Vec<Alias>,
}

/// Another name that a rule may use for a directory: a symlink to it, or its path in a container.
#[derive(Clone, Deserialize, Serialize)]
pub struct Alias {
    #[serde(with = "raw_path")]
    pub real: PathBuf,
    #[serde(with = "raw_path")]
    pub name: PathBuf,
}

impl Watches {
    pub fn has(&self, access: FileAccess) -> bool {
        self.paths.iter().any(|watched| watched.access == access)
    }

    /// Returns an action that this access to `path` needs and that is not yet in `allowed`.
    pub fn required_action(
        &self,
        access: FileAccess,
        path: &Path,
        allowed: &[FileAction],
    ) -> Option<FileAction> {
        self.has(access).then_some(())?;
        let is_watched = |name: &String| {
            let name = escape_resource(name);
            let mut paths = self.paths.iter().filter(|watched| watched.access == access);
            paths.any(|watched| watched.pattern.covers(&name) != Applies::No)
        };
        let actions = self
            .names(access, path)
            .filter(is_watched)
            .map(|resource| FileAction { access, resource });
        { actions }.find(|action| !allowed.contains(action))
    }

    /// A file may not be renamed out of a pattern that watches its reads, and a directory rename
    /// may not move files across a pattern's boundary. `EXDEV` makes `mv` copy instead, as between
    /// file systems, so each file is opened and checked.
    pub(super) fn check_move(
        &self,
        from: &Path,
        to: &Path,
        is_directory: bool,
    ) -> Result<(), Errno> {
        let crosses = |watched: &WatchedPath| {
            let [from, to] = [from, to].map(|path| self.applies(watched, path, is_directory));
            match watched.access {
                FileAccess::Read => from != Applies::No && to != Applies::Yes,
                FileAccess::Write => is_directory && (from, to) != (Applies::No, Applies::No),
            }
        };
        if self.paths.iter().any(crosses) { Err(Errno::XDEV) } else { Ok(()) }
    }

    /// A hard link is allowed only if the same patterns watch both names.
    pub(super) fn check_link(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        let differs =
            |watched| self.applies(watched, from, false) != self.applies(watched, to, false);
        if self.paths.iter().any(differs) { Err(Errno::XDEV) } else { Ok(()) }
    }

    /// Whether the pattern matches `path`. For a directory, it may match all or only some contents.
    pub fn applies(&self, watched: &WatchedPath, path: &Path, is_directory: bool) -> Applies {
        let below = if is_directory { "/**" } else { "" };
        let covers = |name: String| {
            let name = escape_resource(name.trim_end_matches('/'));
            watched.pattern.covers_resource(&(name + below))
        };
        self.names(watched.access, path).map(covers).max().unwrap_or(Applies::No)
    }

    /// Every name by which a rule may refer to `path`.
    pub fn names<'a>(
        &'a self,
        access: FileAccess,
        path: &'a Path,
    ) -> impl Iterator<Item = String> + 'a {
        let copies = if access == FileAccess::Read { &self.copies[..] } else { &[] };
        let others = self.aliases.iter().chain(copies).filter_map(move |Alias { real, name }| {
            Some(name.iter().chain(path.strip_prefix(real).ok()?).collect::<PathBuf>())
        });
        let own = (!self.paths.is_empty() && path.is_absolute()).then(|| path.to_owned());
        others.chain(own).map(|name| name.to_string_lossy().into_owned())
    }
}

/// Asks the guards about actions, and keeps a `T` for each question until it is answered.
pub struct GuardClient<T> {
    socket: OwnedFd,
    last_id: u64,
    pending: HashMap<u64, (FileAction, T)>,
}

impl<T> GuardClient<T> {
    /// Also returns the server's end of the socket.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self { socket, last_id: 0, pending: HashMap::new() }, theirs))
    }

    /// Returns `waiting` as the error if the question cannot be sent.
    pub fn ask(&mut self, action: FileAction, waiting: T) -> Result<(), T> {
        self.last_id += 1;
        let question = OpenRequest { id: self.last_id, action };
        let message = serde_json::to_vec(&question).unwrap_or_default();
        if self.pending.len() == MAX_PENDING
            || net::send(&self.socket, &message, SendFlags::NOSIGNAL).is_err()
        {
            return Err(waiting);
        }
        self.pending.insert(question.id, (question.action, waiting));
        Ok(())
    }

    /// Waits for one message, and returns the questions that it answers, each with its denial, if
    /// any. An error means that the server's end is closed.
    pub fn receive(&mut self) -> io::Result<Vec<(FileAction, T, Option<String>)>> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_MESSAGE];
        let ((message, _), _) = net::recv(&self.socket, &mut buffer, RecvFlags::empty())?;
        let OpenDecision { id, denial } = serde_json::from_slice(message)?;
        let answered: Vec<_> = match id {
            Some(id) => self.pending.remove(&id).into_iter().collect(),
            None => self.pending.drain().map(|(_, question)| question).collect(),
        };
        Ok(answered
            .into_iter()
            .map(|(action, waiting)| (action, waiting, denial.clone()))
            .collect())
    }
}

impl<T> AsFd for GuardClient<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
