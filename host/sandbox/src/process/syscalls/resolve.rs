//! Resolves a path as the caller would: from its root and its directories, and with its `/proc/self`.

use std::ffi::{CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags,
};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::child;
use super::paths::{PathFinder, kind_of, status_of};
use crate::files::{Entry, Existing};

/// The kernel's limit on symlinks in one path.
const MAX_LINKS: u8 = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const PROC_ROOT_INODE: u64 = 1;

/// A path argument, and the descriptor that it is relative to.
pub struct PathArgument {
    pub directory: i32,
    pub path: Vec<u8>,
}

pub enum Resolved {
    File(OwnedFd, Box<Statx>),
    /// The parent directory, and the missing name.
    Missing(OwnedFd, Vec<u8>),
}

pub struct Resolver<'a> {
    pub caller: &'a Caller,
    pub paths: &'a PathFinder,
}

impl Resolver<'_> {
    /// Resolves a path for a call that acts on the last component itself, without following it.
    pub fn entry(&self, named: &PathArgument, is_removed: bool) -> Result<Entry> {
        let (above, name) = split(&named.path);
        let directory = self.directory(named, above)?;
        let bare = without_final_slashes(name);
        let kind = match rustix::fs::statx(
            &directory,
            bare,
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::TYPE,
        ) {
            // Refuse to remove a mount point. The kernel would check only init's mount namespace,
            // and not a nested sandbox's.
            Ok(found)
                if is_removed && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) =>
            {
                return Err(Errno::BUSY);
            }
            Ok(found) => Some(kind_of(&found)),
            Err(Errno::NOENT) => None,
            Err(error) => return Err(error),
        };
        self.entry_in(directory, name, kind)
    }

    pub(crate) fn entry_in(
        &self,
        directory: OwnedFd,
        name: &[u8],
        kind: Option<FileType>,
    ) -> Result<Entry> {
        let mut path = self.paths.locate(&directory, &status_of(&directory)?, self.caller)?;
        match without_final_slashes(name) {
            // The kernel refuses every change to these names, so no rule needs to apply.
            b"." | b".." => path.clear(),
            bare if path.is_absolute() => path.push(OsStr::from_bytes(bare)),
            _ => {}
        }
        Ok(Entry { directory, name: OsStr::from_bytes(name).to_owned(), path, kind })
    }

    pub fn existing(&self, handle: OwnedFd, status: &Statx) -> Result<Existing> {
        Ok(Existing {
            path: self.paths.locate(&handle, status, self.caller)?,
            handle,
            kind: kind_of(status),
        })
    }

    /// Resolves a path to a file that must exist. An empty path means the descriptor's own file.
    pub fn file(&self, named: &PathArgument, follows: bool) -> Result<(OwnedFd, Box<Statx>)> {
        match self.find(named, follows)? {
            Resolved::File(handle, status) => Ok((handle, status)),
            Resolved::Missing(..) => Err(Errno::NOENT),
        }
    }

    pub fn find(&self, named: &PathArgument, follows: bool) -> Result<Resolved> {
        let start = self.start(named)?;
        if named.path.is_empty() {
            return Resolved::file(start);
        }
        match open_without_links(
            &start,
            &named.path,
            if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW },
        ) {
            Ok(handle) => Resolved::file(handle),
            Err(Errno::NOENT) => match split(&named.path) {
                (b"", name) => Ok(Resolved::Missing(start, name.to_vec())),
                (above, name) => {
                    Ok(Resolved::Missing(open_without_links(&start, above, HANDLE)?, name.to_vec()))
                }
            },
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => self.walk(start, &named.path, follows),
            Err(error) => Err(error),
        }
    }

    fn start(&self, named: &PathArgument) -> Result<OwnedFd> {
        match named.path.first() {
            Some(b'/') => self.caller.follow("root"),
            _ => self.caller.descriptor(named.directory),
        }
    }

    fn directory(&self, named: &PathArgument, path: &[u8]) -> Result<OwnedFd> {
        let start = self.start(named)?;
        if path.is_empty() {
            return Ok(start);
        }
        match open_without_links(&start, path, HANDLE) {
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => match self.walk(start, path, true)? {
                Resolved::File(handle, _) => Ok(handle),
                Resolved::Missing(..) => Err(Errno::NOENT),
            },
            handle => handle,
        }
    }

    /// Resolves a path one component at a time.
    fn walk(&self, mut current: OwnedFd, path: &[u8], follows: bool) -> Result<Resolved> {
        let mut rest = reversed_components(path);
        let mut links = 0;
        while let Some(name) = rest.pop() {
            if name == b".." && self.is_root(&current)? {
                continue;
            }
            let next = match rustix::fs::openat(
                &current,
                &*name,
                HANDLE | OFlags::NOFOLLOW,
                Mode::empty(),
            ) {
                Err(Errno::NOENT) if rest.is_empty() => {
                    return Ok(Resolved::Missing(current, name));
                }
                next => next?,
            };
            if kind_of(&status_of(&next)?) != FileType::Symlink || rest.is_empty() && !follows {
                current = next;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP);
            }
            let is_in_proc = is_in_proc(&next);
            if is_in_proc && status_of(&current)?.stx_ino != PROC_ROOT_INODE {
                let name = CString::new(name).map_err(|_| Errno::INVAL)?;
                let follow =
                    || rustix::fs::openat(&current, &*name, HANDLE, Mode::empty()).map(Some);
                current = child::run(self.caller, false, follow)?;
            } else if is_in_proc && matches!(&*name, b"self" | b"thread-self") {
                match self.own_link(&mut rest, follows)? {
                    Some(target) => current = target,
                    None => rest.extend(reversed_components(
                        self.own_directory(&current, &name)?.as_bytes(),
                    )),
                }
            } else {
                let target = rustix::fs::readlinkat(&next, c"", Vec::new())?.into_bytes();
                if target.starts_with(b"/") {
                    current = self.caller.follow("root")?;
                }
                rest.extend(reversed_components(&target));
            }
        }
        Resolved::file(current)
    }

    /// If `rest` starts with one of the caller's own `/proc` links, such as `fd/1` for
    /// `/dev/stdout`, consumes it and returns its target.
    fn own_link(&self, rest: &mut Vec<Vec<u8>>, follows: bool) -> Result<Option<OwnedFd>> {
        if let Some(link) = rest.last().and_then(|name| {
            ["cwd", "exe", "root"].into_iter().find(|link| link.as_bytes() == name)
        }) && (follows || rest.len() > 1)
        {
            rest.pop();
            return self.caller.follow(link).map(Some);
        }
        let [.., number, directory] = &rest[..] else { return Ok(None) };
        let number = str::from_utf8(number).ok().and_then(|number| number.parse::<u32>().ok());
        let Some(number) = number.filter(|_| directory == b"fd" && (follows || rest.len() > 2))
        else {
            return Ok(None);
        };
        rest.truncate(rest.len() - 2);
        let handle = self.caller.descriptor(number.cast_signed());
        handle.map(Some).map_err(|error| if error == Errno::BADF { Errno::NOENT } else { error })
    }

    /// The target that `self` or `thread-self` in this `/proc` would have for the caller.
    fn own_directory(&self, proc: &OwnedFd, link: &[u8]) -> Result<String> {
        let status = &self.caller.status;
        let is_inits = rustix::fs::fstat(proc)?.st_dev == rustix::fs::stat("/proc")?.st_dev;
        let id = |ids: &[i32]| {
            if is_inits { ids.first() } else { ids.last() }.copied().unwrap_or_default()
        };
        Ok(match link {
            b"self" => id(&status.process_ids).to_string(),
            _ => format!("{}/task/{}", id(&status.process_ids), id(&status.thread_ids)),
        })
    }

    fn is_root(&self, directory: &OwnedFd) -> Result<bool> {
        let place = |status: Statx| (status.stx_mnt_id, status.stx_ino);
        Ok(place(status_of(directory)?) == place(status_of(self.caller.follow("root")?)?))
    }
}

impl Resolved {
    fn file(handle: OwnedFd) -> Result<Self> {
        status_of(&handle).map(|status| Self::File(handle, status.into()))
    }
}

pub fn is_in_proc(handle: &OwnedFd) -> bool {
    rustix::fs::fstatfs(handle).is_ok_and(|found| found.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// The fast path. Most paths contain no symlink and stay below their starting directory, so the
/// kernel can resolve them in one call.
fn open_without_links(start: &OwnedFd, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let scope = if path.starts_with(b"/") { ResolveFlags::IN_ROOT } else { ResolveFlags::BENEATH };
    rustix::fs::openat2(start, path, flags, Mode::empty(), scope | ResolveFlags::NO_SYMLINKS)
}

/// The components of `path` in reverse. A trailing slash requires a directory, so it becomes `.`.
fn reversed_components(path: &[u8]) -> Vec<Vec<u8>> {
    let names = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    path.ends_with(b"/").then_some(&b"."[..]).into_iter().chain(names).map(<[u8]>::to_vec).collect()
}

/// Splits a path into its directory and its last component. Both keep their trailing slashes.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match without_final_slashes(path) {
        b"" => (path, b"."),
        bare => path.split_at(memchr::memrchr(b'/', bare).map_or(0, |slash| slash + 1)),
    }
}

fn without_final_slashes(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)]
}
