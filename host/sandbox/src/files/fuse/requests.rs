//! Handles FUSE requests for one directory. The kernel has already checked the caller's
//! permissions.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, FileAttr, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, Owner, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory,
    ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use outbound_ipc::files::FileAction;
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid,
};
use rustix::io::Errno;

use super::nodes::Nodes;
use super::{FuseServer, OpenFile, State, changes};
use crate::files::{Entry, Existing, NotPerformed, Operation, names, path_of};

/// How long the kernel may cache a directory, which seldom changes. Files are never cached, so that
/// an edit from outside shows at once.
const DIRECTORY_TTL: Duration = Duration::from_secs(1);
const PASSED_FLAGS: OFlags =
    OFlags::ACCMODE.union(OFlags::TRUNC).union(OFlags::APPEND).union(OFlags::SYNC);

pub struct Directory {
    pub server: FuseServer,
    pub position: usize,
}

/// Builds a closure that replies with `$send` on success, and with the error otherwise.
macro_rules! answer {
    ($reply:ident, |$value:pat_param| $send:expr) => {
        move |result: Result<_, Errno>| match result {
            Ok($value) => $send,
            Err(error) => $reply.error(fuser::Errno::from_i32(error.raw_os_error())),
        }
    };
}

impl Directory {
    fn attempt<T: 'static>(
        &self,
        operation: impl Fn(&mut State, usize, &[FileAction]) -> Result<T, NotPerformed> + Send + 'static,
        reply: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let position = self.position;
        self.server.0.lock().attempt(
            Vec::new(),
            move |state, allowed| operation(state, position, allowed),
            reply,
        );
    }

    /// Creates an entry that belongs to `owner`.
    fn make(
        &self,
        (parent, name, owner): (INodeNo, &OsStr, Option<Owner>),
        operation: impl Fn(&Nodes, Entry) -> Result<Operation, Errno> + Send + 'static,
        reply: impl FnOnce(Result<(FileAttr, Option<FileHandle>), Errno>) + Send + 'static,
    ) {
        let name = name.to_owned();
        let make = move |state: &mut State, at: usize, allowed: &[FileAction]| {
            let nodes = &state.directories[at];
            let file = state.enforcer.perform(
                &operation(nodes, nodes.entry(parent, &name)?)?,
                allowed,
                || false,
            )?;
            let (made, found) = nodes.child(parent, &name)?;
            if let Some(Owner { uid, gid }) = owner {
                let inherits_group = nodes.existing(parent)?.1.mode() & libc::S_ISGID != 0;
                let group = (!inherits_group).then(|| Gid::from_raw(gid));
                // Ignore failure, because some file systems have no owners.
                let _ = rustix::fs::chownat(
                    &made.handle,
                    c"",
                    Some(Uid::from_raw(uid)),
                    group,
                    AtFlags::EMPTY_PATH,
                );
            }
            let found = File::from(made.handle).metadata().unwrap_or(found);
            let attributes = state.record_lookup(at, (parent, &name), &made.path, &found);
            Ok((attributes, file.map(|file| state.register_file((at, attributes.ino), file))))
        };
        self.attempt(make, reply);
    }

    fn make_entry(
        &self,
        place: (INodeNo, &OsStr, Option<Owner>),
        operation: impl Fn(&Nodes, Entry) -> Result<Operation, Errno> + Send + 'static,
        reply: ReplyEntry,
    ) {
        self.make(
            place,
            operation,
            answer!(reply, |(made, _)| reply.entry(&cache_ttl(&made), &made, Generation(0))),
        );
    }

    fn remove(&self, parent: INodeNo, name: &OsStr, flags: AtFlags, reply: ReplyEmpty) {
        let name = name.to_owned();
        let remove = move |state: &mut State, at: usize, allowed: &[FileAction]| {
            let operation = Operation::Remove(state.directories[at].entry(parent, &name)?, flags);
            state.enforcer.perform(&operation, allowed, || false)
        };
        self.attempt(remove, answer!(reply, |_| reply.ok()));
    }

    fn with_file<T>(
        &self,
        handle: FileHandle,
        work: impl FnOnce(&File) -> std::io::Result<T>,
    ) -> Result<T, Errno> {
        let file = self.server.0.lock().files.get(&handle.0).map(|open| open.file.clone());
        work(&*file.ok_or(Errno::BADF)?)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl State {
    /// Records an entry that is about to be returned to the kernel.
    fn record_lookup(
        &mut self,
        at: usize,
        (parent, name): (INodeNo, &OsStr),
        path: &Path,
        found: &Metadata,
    ) -> FileAttr {
        let attributes = self.attributes(at, path, found);
        self.directories[at].remember(attributes.ino, parent, name);
        if found.is_dir() {
            self.changes.watch((at, attributes.ino), path);
        }
        attributes
    }

    fn attributes(&self, at: usize, path: &Path, found: &Metadata) -> FileAttr {
        let attributes = self.directories[at].attributes(found);
        if self.enforcer.rules.is_hidden(path) {
            FileAttr { size: 0, blocks: 0, ..attributes }
        } else {
            attributes
        }
    }

    fn is_listed(&self, path: &Path) -> bool {
        let rules = &self.enforcer.rules;
        !path.parent().is_some_and(|parent| rules.is_hidden(parent))
            || rules.exposed.iter().any(|shown| shown.starts_with(path))
    }

    /// Looks up a file, falling back to an open handle, because a removed file stays usable while
    /// it is open.
    fn current(&self, at: usize, number: INodeNo) -> Result<(Existing, Metadata), Errno> {
        self.directories[at].existing(number).or_else(|error| {
            let open = self.files.values().find(|open| open.node == (at, number)).ok_or(error)?;
            let (handle, found) =
                open.file.try_clone().ok().zip(open.file.metadata().ok()).ok_or(error)?;
            let nodes = &self.directories[at];
            let path = nodes.path.join(nodes.relative(number)?);
            Ok((Existing { handle: handle.into(), path, kind: FileType::RegularFile }, found))
        })
    }

    fn register_file(&mut self, node: (usize, INodeNo), file: OwnedFd) -> FileHandle {
        self.last_handle += 1;
        self.files.insert(self.last_handle, OpenFile { file: Arc::new(file.into()), node });
        FileHandle(self.last_handle)
    }
}

impl Filesystem for Directory {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        let _ = config
            .add_capabilities(InitFlags::FUSE_ATOMIC_O_TRUNC | InitFlags::FUSE_PARALLEL_DIROPS);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let state = &mut *self.server.0.lock();
        if names::is_env_file(name) {
            state.enforcer.hide_new_env_files();
        }
        let nodes = &state.directories[self.position];
        let is_listed =
            nodes.relative(parent).map(|above| state.is_listed(&nodes.path.join(above).join(name)));
        let child = is_listed.and_then(|is_listed| {
            if is_listed { nodes.child(parent, name) } else { Err(Errno::NOENT) }
        });
        let found = child.map(|(file, found)| {
            state.record_lookup(self.position, (parent, name), &file.path, &found)
        });
        answer!(reply, |found| reply.entry(&cache_ttl(&found), &found, Generation(0)))(found);
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        let state = &mut *self.server.0.lock();
        if state.directories[self.position].forget(number, lookups) {
            state.changes.forget((self.position, number));
        }
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let state = self.server.0.lock();
        let found = state
            .current(self.position, number)
            .map(|(file, found)| state.attributes(self.position, &file.path, &found));
        answer!(reply, |found| reply.attr(&cache_ttl(&found), &found))(found);
    }

    fn setattr(
        &self,
        request: &Request,
        number: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let sets_times = accessed.or(modified).is_some() && !changes::is_own_thread(request.pid());
        let times =
            Timestamps { last_access: timespec(accessed), last_modification: timespec(modified) };
        let set = move |state: &mut State, at: usize, allowed: &[FileAction]| {
            let (file, _) = state.current(at, number)?;
            let itself = path_of(&file.handle);
            if mode.or(user).or(group).is_some() {
                state.enforcer.check_attributes(&file.path)?;
            }
            match (size, handle.and_then(|handle| state.files.get(&handle.0))) {
                (None, _) => {}
                (Some(size), Some(open)) => open.file.set_len(size)?,
                (Some(size), None) => {
                    let operation = Operation::Open(state.current(at, number)?.0, OFlags::WRONLY);
                    let opened = state.enforcer.perform(&operation, allowed, || false)?;
                    rustix::fs::ftruncate(opened.ok_or(Errno::IO)?, size)?;
                }
            }
            if user.or(group).is_some() {
                rustix::fs::chownat(
                    &file.handle,
                    c"",
                    user.map(Uid::from_raw),
                    group.map(Gid::from_raw),
                    AtFlags::EMPTY_PATH,
                )?;
            }
            if let Some(mode) = mode.filter(|_| file.kind != FileType::Symlink) {
                rustix::fs::chmod(&itself, Mode::from_raw_mode(mode))?;
            }
            if sets_times {
                rustix::fs::utimensat(CWD, &itself, &times, AtFlags::empty())?;
            }
            Ok(state.attributes(at, &file.path, &File::from(file.handle).metadata()?))
        };
        self.attempt(set, answer!(reply, |found| reply.attr(&cache_ttl(&found), &found)));
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        let link = self.server.0.lock().directories[self.position].existing(number);
        let target =
            link.and_then(|(link, _)| rustix::fs::readlinkat(link.handle, c"", Vec::new()));
        answer!(reply, |target| reply.data(std::ffi::CString::as_bytes(&target)))(target);
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        // Deny devices. They would work outside, where the directory may be mounted without
        // `nodev`.
        let make = move |_: &Nodes, entry| match FileType::from_raw_mode(mode) {
            FileType::BlockDevice | FileType::CharacterDevice => Err(Errno::PERM),
            kind => Ok(Operation::MakeNode(entry, kind, Mode::from_raw_mode(mode), 0)),
        };
        self.make_entry((parent, name, Some(owner)), make, reply);
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let make =
            move |_: &Nodes, entry| Ok(Operation::MakeDirectory(entry, Mode::from_raw_mode(mode)));
        self.make_entry((parent, name, Some(owner)), make, reply);
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let target = target.to_owned();
        self.make_entry(
            (parent, name, Some(owner)),
            move |_, entry| Ok(Operation::Symlink(target.clone(), entry)),
            reply,
        );
    }

    fn link(&self, _: &Request, number: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.make_entry(
            (parent, name, None),
            move |nodes, entry| Ok(Operation::Link(nodes.existing(number)?.0, entry)),
            reply,
        );
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let make = move |_: &Nodes, entry| {
            Ok(Operation::Create(entry, passed(flags), Mode::from_raw_mode(mode)))
        };
        let created = answer!(reply, |(made, handle)| {
            let handle = Option::unwrap_or(handle, FileHandle(0));
            reply.created(&Duration::ZERO, &made, Generation(0), handle, FopenFlags::FOPEN_NOFLUSH);
        });
        self.make((parent, name, Some(owner)), make, created);
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(parent, name, AtFlags::empty(), reply);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(parent, name, AtFlags::REMOVEDIR, reply);
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: fuser::RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        let rename = move |state: &mut State, at: usize, allowed: &[FileAction]| {
            let flags = RenameFlags::from_bits(flags.bits())
                .filter(|flags| !flags.contains(RenameFlags::WHITEOUT));
            let nodes = &mut state.directories[at];
            let (from, to) = (nodes.entry(parent, &name)?, nodes.entry(new_parent, &new_name)?);
            state.enforcer.perform(
                &Operation::Rename(from, to, flags.ok_or(Errno::INVAL)?),
                allowed,
                || false,
            )?;
            nodes.record_rename(new_parent, &new_name);
            nodes.record_rename(parent, &name);
            if let Ok((_, found)) = nodes.child(new_parent, &new_name) {
                state.changes.note_own((at, nodes.attributes(&found).ino));
            }
            Ok(())
        };
        self.attempt(rename, answer!(reply, |()| reply.ok()));
    }

    fn open(&self, _: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let open = move |state: &mut State, at: usize, allowed: &[FileAction]| {
            let (file, _) = state.current(at, number)?;
            // The kernel opens other file types itself, so this file has changed since the lookup.
            if file.kind != FileType::RegularFile {
                return Err(Errno::STALE.into());
            }
            let file =
                state
                    .enforcer
                    .perform(&Operation::Open(file, passed(flags.0)), allowed, || false)?;
            Ok(state.register_file((at, number), file.ok_or(Errno::IO)?))
        };
        self.attempt(
            open,
            answer!(reply, |handle| reply.opened(handle, FopenFlags::FOPEN_NOFLUSH)),
        );
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut buffer = vec![0; size as usize];
        let length = self.with_file(handle, |file| file.read_at(&mut buffer, offset));
        answer!(reply, |length| reply.data(&buffer[..length]))(length);
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = self.with_file(handle, |file| file.write_all_at(data, offset));
        self.server.0.lock().enforcer.update_drafts();
        answer!(reply, |()| reply.written(data.len() as u32))(written);
    }

    fn fsync(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        answer!(reply, |()| reply.ok())(
            self.with_file(handle, if only_data { File::sync_data } else { File::sync_all }),
        );
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        flags: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let state = &mut *self.server.0.lock();
        if let Some(open) =
            state.files.remove(&handle.0).filter(|_| passed(flags.0).intersects(OFlags::ACCMODE))
        {
            state.changes.note_own(open.node);
        }
        reply.ok();
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let list = move |state: &mut State, at: usize, _: &[FileAction]| {
            if state
                .enforcer
                .rules
                .env_files
                .is_env_file(&state.directories[at].existing(number)?.0.path.join(".env"))
            {
                state.enforcer.hide_new_env_files();
            }
            let nodes = &state.directories[at];
            let (directory, found) = nodes.existing(number)?;
            let mut listing =
                [".", ".."].map(|name| (number, fuser::FileType::Directory, name.into())).to_vec();
            let is_hidden = state.enforcer.rules.is_hidden(&directory.path);
            for entry in std::fs::read_dir(path_of(&directory.handle))? {
                let entry = entry?;
                let kind = entry.file_type().ok().and_then(fuser::FileType::from_std);
                // Omit a hidden `.env`, or `git add` would commit it as an empty file.
                let is_listed = |path: &Path| {
                    state.is_listed(path) && !state.enforcer.rules.is_hidden_env_file(path)
                };
                let is_plain = !is_hidden && !names::is_env_file(&entry.file_name());
                let kind =
                    kind.filter(|_| is_plain || is_listed(&directory.path.join(entry.file_name())));
                listing.extend(
                    kind.map(|kind| {
                        (nodes.number(found.dev(), entry.ino()), kind, entry.file_name())
                    }),
                );
            }
            state.last_handle += 1;
            state.listings.insert(state.last_handle, listing);
            Ok(FileHandle(state.last_handle))
        };
        self.attempt(list, answer!(reply, |handle| reply.opened(handle, FopenFlags::empty())));
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let state = self.server.0.lock();
        let listing =
            state.listings.get(&handle.0).and_then(|listing| listing.get(offset as usize..));
        for (next, (number, kind, name)) in (offset + 1..).zip(listing.unwrap_or_default()) {
            if reply.add(*number, next, *kind, name) {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.server.0.lock().listings.remove(&handle.0);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let root = self.server.0.lock().directories[self.position].existing(INodeNo::ROOT);
        answer!(reply, |found| {
            let rustix::fs::StatVfs {
                f_blocks,
                f_bfree,
                f_bavail,
                f_files,
                f_ffree,
                f_bsize,
                f_namemax,
                f_frsize,
                ..
            } = found;
            reply.statfs(
                f_blocks,
                f_bfree,
                f_bavail,
                f_files,
                f_ffree,
                f_bsize as u32,
                f_namemax as u32,
                f_frsize as u32,
            );
        })(root.and_then(|(root, _)| rustix::fs::fstatvfs(root.handle)));
    }
}

fn cache_ttl(attributes: &FileAttr) -> Duration {
    if attributes.kind == fuser::FileType::Directory { DIRECTORY_TTL } else { Duration::ZERO }
}

fn passed(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags.cast_unsigned()) & PASSED_FLAGS
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    match time {
        None => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .try_into()
            .unwrap_or_default(),
    }
}
