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
use super::paths::{Paths, kind_of, status_of};
use crate::files::{Entry, Existing};

/// As in the kernel.
const MAX_LINKS: u8 = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const PROC_ROOT_INODE: u64 = 1;

/// A path argument, and the descriptor that it is relative to.
pub struct Named {
    pub directory: i32,
    pub path: Vec<u8>,
}

pub enum Found {
    File(OwnedFd, Box<Statx>),
    /// Its directory, and its name there.
    Missing(OwnedFd, Vec<u8>),
}

pub struct Resolver<'a> {
    pub caller: &'a Caller,
    pub paths: &'a Paths,
}

impl Resolver<'_> {
    /// For a call that works on the last name itself.
    pub fn entry(&self, named: &Named, is_removed: bool) -> Result<Entry> {
        let (above, name) = split(&named.path);
        let directory = self.directory(named, above)?;
        let bare = without_final_slashes(name);
        let kind = match rustix::fs::statx(
            &directory,
            bare,
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::TYPE,
        ) {
            // The kernel knows only of the mounts in init's namespace, and not of a nested sandbox's.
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

    pub fn entry_in(
        &self,
        directory: OwnedFd,
        name: &[u8],
        kind: Option<FileType>,
    ) -> Result<Entry> {
        let mut path = self.paths.of(&directory, &status_of(&directory)?, self.caller)?;
        match without_final_slashes(name) {
            // The kernel refuses every change to these.
            b"." | b".." => path.clear(),
            bare if path.is_absolute() => path.push(OsStr::from_bytes(bare)),
            _ => {}
        }
        Ok(Entry { directory, name: OsStr::from_bytes(name).to_owned(), path, kind })
    }

    pub fn existing(&self, handle: OwnedFd, status: &Statx) -> Result<Existing> {
        Ok(Existing {
            path: self.paths.of(&handle, status, self.caller)?,
            handle,
            kind: kind_of(status),
        })
    }

    /// For a call that works on a file, which must exist. An empty path is the descriptor's own file.
    pub fn file(&self, named: &Named, follows: bool) -> Result<(OwnedFd, Box<Statx>)> {
        match self.find(named, follows)? {
            Found::File(handle, status) => Ok((handle, status)),
            Found::Missing(..) => Err(Errno::NOENT),
        }
    }

    pub fn find(&self, named: &Named, follows: bool) -> Result<Found> {
        let start = self.start(named)?;
        if named.path.is_empty() {
            return Found::file(start);
        }
        match without_links(
            &start,
            &named.path,
            if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW },
        ) {
            Ok(handle) => Found::file(handle),
            Err(Errno::NOENT) => match split(&named.path) {
                (b"", name) => Ok(Found::Missing(start, name.to_vec())),
                (above, name) => {
                    Ok(Found::Missing(without_links(&start, above, HANDLE)?, name.to_vec()))
                }
            },
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => self.walk(start, &named.path, follows),
            Err(error) => Err(error),
        }
    }

    fn start(&self, named: &Named) -> Result<OwnedFd> {
        match named.path.first() {
            Some(b'/') => self.caller.follow("root"),
            _ => self.caller.descriptor(named.directory),
        }
    }

    fn directory(&self, named: &Named, path: &[u8]) -> Result<OwnedFd> {
        let start = self.start(named)?;
        if path.is_empty() {
            return Ok(start);
        }
        match without_links(&start, path, HANDLE) {
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => match self.walk(start, path, true)? {
                Found::File(handle, _) => Ok(handle),
                Found::Missing(..) => Err(Errno::NOENT),
            },
            handle => handle,
        }
    }

    /// One name at a time.
    fn walk(&self, mut current: OwnedFd, path: &[u8], follows: bool) -> Result<Found> {
        let mut rest = names_backwards(path);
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
                Err(Errno::NOENT) if rest.is_empty() => return Ok(Found::Missing(current, name)),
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
                    None => rest
                        .extend(names_backwards(self.own_directory(&current, &name)?.as_bytes())),
                }
            } else {
                let target = rustix::fs::readlinkat(&next, c"", Vec::new())?.into_bytes();
                if target.starts_with(b"/") {
                    current = self.caller.follow("root")?;
                }
                rest.extend(names_backwards(&target));
            }
        }
        Found::file(current)
    }

    /// What a link of the caller's own at the start of `rest` leads to, as for `/dev/stdout`.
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

    /// What `self` or `thread-self` in this `/proc` would say to the caller.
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

impl Found {
    fn file(handle: OwnedFd) -> Result<Self> {
        status_of(&handle).map(|status| Self::File(handle, status.into()))
    }
}

pub fn is_in_proc(handle: &OwnedFd) -> bool {
    rustix::fs::fstatfs(handle).is_ok_and(|found| found.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// Most paths have no link and do not go above their start, and the kernel resolves those at once.
fn without_links(start: &OwnedFd, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let scope = if path.starts_with(b"/") { ResolveFlags::IN_ROOT } else { ResolveFlags::BENEATH };
    rustix::fs::openat2(start, path, flags, Mode::empty(), scope | ResolveFlags::NO_SYMLINKS)
}

/// A final slash asks for a directory, as a final `.` does.
fn names_backwards(path: &[u8]) -> Vec<Vec<u8>> {
    let names = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    path.ends_with(b"/").then_some(&b"."[..]).into_iter().chain(names).map(<[u8]>::to_vec).collect()
}

/// The directory, with its final slash, and the last name, with any slashes after it.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match without_final_slashes(path) {
        b"" => (path, b"."),
        bare => path.split_at(memchr::memrchr(b'/', bare).map_or(0, |slash| slash + 1)),
    }
}

fn without_final_slashes(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)]
}
