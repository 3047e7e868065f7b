//! Paths whose every open is an action, and the socket over which the guards are asked about one.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use outbound_policy::{Applies, FileAccess, WatchedPath, escape_resource};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::raw_path;

/// Room for the longest path, with each byte escaped.
pub const MAX_MESSAGE: usize = 32 * 1024;
/// Questions without an answer. Further ones are denied.
const MAX_PENDING: usize = 1024;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Watches {
    pub paths: Vec<WatchedPath>,
    pub aliases: Vec<Alias>,
    /// Aliases for reads alone.
    pub copies: Vec<Alias>,
}

/// Another name for a directory, which a rule may use: a link to it, or its path in a container.
#[derive(Clone, Deserialize, Serialize)]
pub struct Alias {
    #[serde(with = "raw_path")]
    pub real: PathBuf,
    #[serde(with = "raw_path")]
    pub name: PathBuf,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Action {
    pub access: FileAccess,
    pub resource: String,
}

#[derive(Deserialize, Serialize)]
pub struct Question {
    pub id: u64,
    pub action: Action,
}

#[derive(Deserialize, Serialize)]
pub struct Answer {
    /// Without one, it answers every open question.
    pub id: Option<u64>,
    pub denial: Option<String>,
}

impl Watches {
    pub fn has(&self, access: FileAccess) -> bool {
        self.paths.iter().any(|watched| watched.access == access)
    }

    /// An action that this access to `path` is, and that is not yet `allowed`.
    pub fn unasked(&self, access: FileAccess, path: &Path, allowed: &[Action]) -> Option<Action> {
        self.has(access).then_some(())?;
        let is_watched = |name: &String| {
            let name = escape_resource(name);
            let mut paths = self.paths.iter().filter(|watched| watched.access == access);
            paths.any(|watched| watched.pattern.covers(&name) != Applies::No)
        };
        let actions =
            self.names(access, path).filter(is_watched).map(|resource| Action { access, resource });
        { actions }.find(|action| !allowed.contains(action))
    }

    /// A file cannot leave the patterns that watch its reads, and a directory cannot carry files across a
    /// pattern's edge. `mv` then copies, as between file systems, and so opens each file.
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

    /// Both names of a file must be watched alike.
    pub(super) fn check_link(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        let differs =
            |watched| self.applies(watched, from, false) != self.applies(watched, to, false);
        if self.paths.iter().any(differs) { Err(Errno::XDEV) } else { Ok(()) }
    }

    /// To all of a directory, or to a part of it.
    pub fn applies(&self, watched: &WatchedPath, path: &Path, is_directory: bool) -> Applies {
        let below = if is_directory { "/**" } else { "" };
        let covers = |name: String| {
            let name = escape_resource(name.trim_end_matches('/'));
            watched.pattern.covers_resource(&(name + below))
        };
        self.names(watched.access, path).map(covers).max().unwrap_or(Applies::No)
    }

    /// Each name that a rule may know `path` by.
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

/// Asks the guards, and keeps a `T` for each question until its answer comes.
pub struct Questions<T> {
    socket: OwnedFd,
    last_id: u64,
    pending: HashMap<u64, (Action, T)>,
}

impl<T> Questions<T> {
    /// Also returns the server's end.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self { socket, last_id: 0, pending: HashMap::new() }, theirs))
    }

    /// Gives `waiting` back if the question cannot be sent.
    pub fn ask(&mut self, action: Action, waiting: T) -> Result<(), T> {
        self.last_id += 1;
        let question = Question { id: self.last_id, action };
        let message = serde_json::to_vec(&question).unwrap_or_default();
        if self.pending.len() == MAX_PENDING
            || net::send(&self.socket, &message, SendFlags::NOSIGNAL).is_err()
        {
            return Err(waiting);
        }
        self.pending.insert(question.id, (question.action, waiting));
        Ok(())
    }

    /// Waits for one message, and returns the questions that it answers, each with its denial. An error
    /// means that the server's end is closed.
    pub fn receive(&mut self) -> io::Result<Vec<(Action, T, Option<String>)>> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_MESSAGE];
        let ((message, _), _) = net::recv(&self.socket, &mut buffer, RecvFlags::empty())?;
        let Answer { id, denial } = serde_json::from_slice(message)?;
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

impl<T> AsFd for Questions<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Denies every open question at the server's end, for while no server is there.
pub fn deny_all(socket: impl AsFd) {
    while net::recv(&socket, &mut [0], RecvFlags::DONTWAIT).is_ok_and(|(length, _)| length > 0) {}
    let answer = Answer { id: None, denial: Some("the server could not be asked".to_owned()) };
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let _ = net::send(&socket, &serde_json::to_vec(&answer).unwrap_or_default(), flags);
}
