//! Maps the inode numbers that the kernel knows to paths in the real directory.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fuser::{FileAttr, INodeNo};
use rustix::fs::{AtFlags, FileType};
use rustix::io::{Errno, Result};

use crate::files::{Entry, Existing, open_no_symlinks};

/// No real path is this deep, so only a cycle reaches this limit.
const MAX_DEPTH: usize = 2048;

pub struct Nodes {
    pub path: PathBuf,
    directory: File,
    own: Metadata,
    known: HashMap<INodeNo, Node>,
}

/// A file, under the name by which it was last looked up.
struct Node {
    parent: INodeNo,
    name: OsString,
    lookups: u64,
}

impl Nodes {
    pub fn new(path: &Path) -> std::io::Result<Self> {
        let directory = File::from(open_no_symlinks(rustix::fs::CWD, path)?);
        Ok(Self {
            path: path.to_owned(),
            own: directory.metadata()?,
            directory,
            known: HashMap::new(),
        })
    }

    /// Uses the real inode number where possible, so that git's index is valid inside and outside.
    pub fn number(&self, device: u64, inode: u64) -> INodeNo {
        match (device == self.own.dev(), inode) {
            (true, inode) if inode == self.own.ino() => INodeNo::ROOT,
            (true, inode @ 2..) => INodeNo(inode),
            _ => INodeNo(inode ^ device.rotate_left(40) | 1 << 63),
        }
    }

    pub fn remember(&mut self, number: INodeNo, parent: INodeNo, name: &OsStr) {
        let lookups = self.known.get(&number).map_or(0, |node| node.lookups) + 1;
        self.known.insert(number, Node { parent, name: name.to_owned(), lookups });
    }

    /// Updates the node of the file that has been renamed to `name`.
    pub fn record_rename(&mut self, parent: INodeNo, name: &OsStr) {
        let Ok((_, found)) = self.child(parent, name) else { return };
        if let Some(node) = self.known.get_mut(&self.number(found.dev(), found.ino())) {
            (node.parent, node.name) = (parent, name.to_owned());
        }
    }

    /// Returns whether the node was removed.
    pub fn forget(&mut self, number: INodeNo, lookups: u64) -> bool {
        let node = self.known.get_mut(&number);
        let is_gone = node.is_some_and(|node| {
            node.lookups = node.lookups.saturating_sub(lookups);
            node.lookups == 0
        });
        is_gone && self.known.remove(&number).is_some()
    }

    pub fn relative(&self, mut number: INodeNo) -> Result<PathBuf> {
        let mut names = Vec::new();
        while number != INodeNo::ROOT {
            let node =
                self.known.get(&number).filter(|_| names.len() < MAX_DEPTH).ok_or(Errno::STALE)?;
            names.push(&node.name);
            number = node.parent;
        }
        Ok(names.into_iter().rev().collect())
    }

    /// Fails with `ESTALE` if another file now has the name, so that the kernel looks it up again.
    pub fn existing(&self, number: INodeNo) -> Result<(Existing, Metadata)> {
        let found = self.open(&self.relative(number)?).map_err(|_| Errno::STALE)?;
        if self.number(found.1.dev(), found.1.ino()) == number {
            Ok(found)
        } else {
            Err(Errno::STALE)
        }
    }

    pub fn child(&self, parent: INodeNo, name: &OsStr) -> Result<(Existing, Metadata)> {
        self.open(&self.relative(parent)?.join(name))
    }

    pub fn entry(&self, parent: INodeNo, name: &OsStr) -> Result<Entry> {
        let (Existing { handle, path, .. }, _) = self.existing(parent)?;
        let kind = match rustix::fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            found => Some(FileType::from_raw_mode(found?.st_mode)),
        };
        Ok(Entry { directory: handle, name: name.to_owned(), path: path.join(name), kind })
    }

    pub fn attributes(&self, found: &Metadata) -> FileAttr {
        let time = |time: std::io::Result<SystemTime>| time.unwrap_or(SystemTime::UNIX_EPOCH);
        FileAttr {
            ino: self.number(found.dev(), found.ino()),
            size: found.len(),
            blocks: found.blocks(),
            atime: time(found.accessed()),
            mtime: time(found.modified()),
            ctime: SystemTime::UNIX_EPOCH
                + Duration::new(found.ctime().unsigned_abs(), found.ctime_nsec() as u32),
            crtime: time(found.created()),
            kind: fuser::FileType::from_std(found.file_type())
                .unwrap_or(fuser::FileType::RegularFile),
            perm: (found.mode() & 0o7777) as u16,
            nlink: found.nlink() as u32,
            uid: found.uid(),
            gid: found.gid(),
            rdev: found.rdev() as u32,
            blksize: found.blksize() as u32,
            flags: 0,
        }
    }

    fn open(&self, relative: &Path) -> Result<(Existing, Metadata)> {
        let handle = File::from(open_no_symlinks(&self.directory, Path::new(".").join(relative))?);
        let found = handle.metadata().map_err(|_| Errno::IO)?;
        // Never serve `/proc`: this process has the privileges to read every other process's
        // memory.
        if found.dev() != self.own.dev()
            && rustix::fs::fstatfs(&handle)?.f_type == rustix::fs::PROC_SUPER_MAGIC
        {
            return Err(Errno::ACCESS);
        }
        let (path, kind) =
            (self.path.iter().chain(relative).collect(), FileType::from_raw_mode(found.mode()));
        Ok((Existing { handle: OwnedFd::from(handle), path, kind }, found))
    }
}
