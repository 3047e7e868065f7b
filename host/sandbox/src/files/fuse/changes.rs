//! Reports edits from outside to file watchers in a container, such as a development server.
//!
//! The kernel sends inotify events only for changes made through the mount. So this module sets a
//! changed file's modification time through the mount. The file system ignores that request, but
//! the kernel reports it as a write.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fuser::INodeNo;
use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::FuseServer;
use crate::files::open_no_symlinks;

/// An event this soon after the container changed a file is assumed to come from that change.
const OWN_CHANGE_WINDOW: Duration = Duration::from_millis(100);

type Node = (usize, INodeNo);

pub struct OutsideChanges {
    inotify: OwnedFd,
    /// Where each directory is mounted.
    pub points: Vec<PathBuf>,
    nodes: HashMap<i32, Node>,
    watches: HashMap<Node, i32>,
    own: HashMap<Node, Instant>,
}

impl OutsideChanges {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self {
            inotify,
            points: Vec::new(),
            nodes: HashMap::new(),
            watches: HashMap::new(),
            own: HashMap::new(),
        })
    }

    /// Skips `.git` and installed packages, because each directory counts against the user's
    /// inotify limit.
    pub fn watch(&mut self, directory: Node, path: &Path) {
        let is_skipped = |name: &OsStr| {
            name == crate::files::git::DOT_GIT || crate::files::names::is_package_directory(name)
        };
        let events = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DONT_FOLLOW;
        if !self.watches.contains_key(&directory)
            && !path.iter().any(is_skipped)
            && let Ok(watch) = inotify::add_watch(&self.inotify, path, events)
        {
            self.nodes.insert(watch, directory);
            self.watches.insert(directory, watch);
        }
    }

    pub fn forget(&mut self, node: Node) {
        self.own.remove(&node);
        if let Some(watch) = self.watches.remove(&node) {
            self.nodes.remove(&watch);
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    pub fn note_own(&mut self, file: Node) {
        self.own.insert(file, Instant::now());
    }
}

impl AsFd for OutsideChanges {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

impl FuseServer {
    pub(super) fn forward_changes(&self) {
        let (mut changed, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 16 * 1024]);
        let state = self.0.lock();
        let mut events = Reader::new(&state.changes.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let outside = || {
                let (position, parent) = *state.changes.nodes.get(&event.wd())?;
                let (nodes, name) = (
                    &state.directories[position],
                    OsStr::from_bytes(event.file_name()?.to_bytes()),
                );
                let file = (position, nodes.attributes(&nodes.child(parent, name).ok()?.1).ino);
                let is_own = state
                    .changes
                    .own
                    .get(&file)
                    .is_some_and(|time| time.elapsed() < OWN_CHANGE_WINDOW);
                (!is_own).then_some((
                    state.changes.points[position].join(nodes.relative(parent).ok()?),
                    name.to_owned(),
                ))
            };
            changed.extend(outside());
        }
        // The calls below come back as FUSE requests, which need the lock.
        drop(state);
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        let times = Timestamps {
            last_access: time(rustix::fs::UTIME_OMIT),
            last_modification: time(rustix::fs::UTIME_NOW),
        };
        for (directory, name) in changed {
            let _ = open_no_symlinks(CWD, directory).and_then(|directory| {
                rustix::fs::utimensat(directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)
            });
        }
    }
}

/// Whether a request comes from this process itself.
pub fn is_own_thread(thread: u32) -> bool {
    Path::new(&format!("/proc/self/task/{thread}")).exists()
}
