//! File operations on paths that are already resolved, so that the file that is checked is the file
//! that is used.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Result;

/// A name in a directory.
pub struct Entry {
    pub directory: OwnedFd,
    pub name: OsString,
    /// The path on the machine. Empty on a file system that no rule applies to.
    pub path: PathBuf,
    /// `None` if the entry does not exist.
    pub kind: Option<FileType>,
}

/// An existing file, held by an `O_PATH` handle.
pub struct Existing {
    pub handle: OwnedFd,
    pub path: PathBuf,
    pub kind: FileType,
}

pub enum Operation {
    Open(Existing, OFlags),
    Create(Entry, OFlags, Mode),
    MakeDirectory(Entry, Mode),
    MakeNode(Entry, FileType, Mode, u64),
    Symlink(PathBuf, Entry),
    Link(Existing, Entry),
    Rename(Entry, Entry, RenameFlags),
    Remove(Entry, AtFlags),
}

impl Operation {
    /// The path that the operation removes, and the path that it creates.
    pub(super) fn names(&self) -> (Option<&Path>, Option<&Path>) {
        match self {
            Self::Open(..) => (None, None),
            Self::Remove(entry, _) => (Some(&entry.path), None),
            Self::Rename(from, to, _) => (Some(&from.path), Some(&to.path)),
            Self::Create(entry, ..)
            | Self::MakeDirectory(entry, _)
            | Self::MakeNode(entry, ..)
            | Self::Symlink(_, entry)
            | Self::Link(_, entry) => (None, Some(&entry.path)),
        }
    }

    /// Returns the opened file, if the operation opens one.
    pub(super) fn perform(&self) -> Result<Option<OwnedFd>> {
        match self {
            Self::Open(file, flags) => return reopen(&file.handle, *flags).map(Some),
            Self::Create(entry, flags, mode) => return entry.create(*flags, *mode).map(Some),
            Self::MakeDirectory(entry, mode) => fs::mkdirat(&entry.directory, &entry.name, *mode),
            Self::MakeNode(entry, kind, mode, device) => {
                fs::mknodat(&entry.directory, &entry.name, *kind, *mode, *device)
            }
            Self::Symlink(target, entry) => fs::symlinkat(target, &entry.directory, &entry.name),
            Self::Link(file, to) => {
                let follow = AtFlags::SYMLINK_FOLLOW;
                fs::linkat(CWD, path_of(&file.handle), &to.directory, &to.name, follow)
            }
            Self::Rename(from, to, flags) => {
                fs::renameat_with(&from.directory, &from.name, &to.directory, &to.name, *flags)
            }
            Self::Remove(entry, flags) => fs::unlinkat(&entry.directory, &entry.name, *flags),
        }
        .map(|()| None)
    }
}

impl Entry {
    /// Fails if the file has appeared since the lookup, because that file has not been checked.
    pub(super) fn create(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let flags = flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        fs::openat(&self.directory, &self.name, flags, mode)
    }
}

/// Opens the file of an `O_PATH` handle.
pub fn reopen(handle: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags.difference(OFlags::CREATE | OFlags::NOFOLLOW);
    fs::open(path_of(&handle), flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
}

pub fn path_of(handle: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
}

/// Opens an `O_PATH` handle to `path` under `directory`, following no symlinks. The last component
/// may itself be a symlink.
pub fn open_no_symlinks(directory: impl AsFd, path: impl rustix::path::Arg) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(directory, path, flags, Mode::empty(), fs::ResolveFlags::NO_SYMLINKS)
}
