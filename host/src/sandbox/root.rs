//! A new root directory with only the listed files in it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{AtFlags, CWD, FileType, Mode};
use serde::{Deserialize, Serialize};

use super::mounts::{attach, bind, detached_copy, make_read_only, new_proc, new_tmpfs};
use crate::files::{open_exactly, path_of};

#[derive(Default, Deserialize, Serialize)]
pub struct Root {
    /// By their paths inside. Those of files in use are free of links.
    pub items: Vec<(OsString, Item)>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub enum Item {
    /// The machine's file or directory of the same path.
    ReadOnly,
    Writable,
    /// A tmpfs with a link to each file of the machine's directory.
    Links,
    /// This directory of the machine's, which only sandboxes use. What is in the way of other items
    /// there was left by an earlier command, and is removed.
    Private(OsString),
    /// A tmpfs with this mode.
    Temporary(u32),
    Terminals,
    /// The terminal that the command is started at.
    Console(OsString),
    Link(OsString),
    Directory,
    /// A file that starts with this text, in place of the text of an earlier run. The rest stays.
    Preamble(String),
}

/// Where the links of [`Item::Links`] lead.
const LINKED: &str = ".outside";
const PREAMBLE_END: &str = "# outbound rewrites the lines above at each start.\n";

impl Root {
    /// `spare` is any directory. Nothing of the old root stays reachable.
    pub(super) fn enter(&self, spare: &Path) -> Result<()> {
        let items: BTreeMap<&Path, _> =
            self.items.iter().map(|(path, item)| (Path::new(path), item)).collect();
        let copy = |(path, item): (&&Path, &&Item)| {
            let source = match item {
                Item::ReadOnly | Item::Writable | Item::Links => *path,
                Item::Private(source) | Item::Console(source) => Path::new(source),
                _ => return Ok(None),
            };
            let copy = detached_copy(source).and_then(|copy| {
                matches!(item, Item::ReadOnly | Item::Links)
                    .then(|| make_read_only(&copy, true))
                    .transpose()
                    .map(|_| copy)
            });
            copy.map(Some).with_context(|| format!("cannot give the command {}", source.display()))
        };
        let copies = items.iter().map(copy).collect::<Result<Vec<_>>>()?;

        let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
        new_tmpfs(spare, 0o755)?;
        std::env::set_current_dir(spare)?;
        fs::create_dir("proc")?;
        // The old one shows other processes, whose memory the user namespace still protects.
        new_proc("proc".as_ref()).or_else(|_| bind("/proc".as_ref(), "proc".as_ref()))?;
        nix::unistd::pivot_root(".", ".")
            .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
            .context("cannot change the root directory")?;
        std::env::set_current_dir("/")?;
        for ((path, item), copy) in items.iter().zip(copies) {
            let around = path.ancestors().skip(1).filter_map(|above| items.get(above));
            let is_ours = !matches!(
                { around }.find(|item| ***item != Item::Directory),
                Some(Item::ReadOnly | Item::Writable)
            );
            item.place(path, copy, is_ours)
                .with_context(|| format!("cannot give the command {}", path.display()))?;
        }
        rustix::process::umask(umask);
        Ok(make_read_only(open_exactly(CWD, "/")?, false)?)
    }
}

impl Item {
    /// Among the machine's own files, where it is not `ours`, nothing is made or removed.
    fn place(&self, path: &Path, copy: Option<OwnedFd>, is_ours: bool) -> io::Result<()> {
        let point = |kind| if is_ours { make(path, kind) } else { Ok(open_exactly(CWD, path)?) };
        match (self, copy) {
            (Self::Links, Some(original)) => {
                new_tmpfs(&path_of(&point(FileType::Directory)?), 0o755)?;
                let directory = open_exactly(CWD, path)?;
                attach(&original, &make(&path.join(LINKED), FileType::Directory)?)?;
                fs::read_dir(path.join(LINKED))?.try_for_each(|entry| {
                    let name = entry?.file_name();
                    Ok(rustix::fs::symlinkat(Path::new(LINKED).join(&name), &directory, name)?)
                })
            }
            (_, Some(copy)) => {
                let is_directory =
                    FileType::from_raw_mode(rustix::fs::fstat(&copy)?.st_mode).is_dir();
                attach(
                    &copy,
                    &point(if is_directory { FileType::Directory } else { FileType::RegularFile })?,
                )
            }
            (Self::Temporary(mode), _) => {
                Ok(new_tmpfs(&path_of(&point(FileType::Directory)?), *mode)?)
            }
            (Self::Terminals, _) => {
                let (flags, options) =
                    (MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, "newinstance,ptmxmode=666,mode=620");
                Ok(mount(
                    Some("devpts"),
                    &path_of(&point(FileType::Directory)?),
                    Some("devpts"),
                    flags,
                    Some(options),
                )?)
            }
            _ if !is_ours => Ok(()),
            (Self::Link(target), _) if path.read_link().is_ok_and(|old| old == *target) => Ok(()),
            (Self::Link(target), _) => {
                let (directory, name) = directory_for(path)?;
                remove(&directory, name)?;
                Ok(rustix::fs::symlinkat(target, directory, name)?)
            }
            (Self::Preamble(text), _) => {
                write_preamble(&path_of(&point(FileType::RegularFile)?), text)
            }
            _ => point(FileType::Directory).map(drop),
        }
    }
}

/// A handle on an entry of this kind, with no link on the way to it.
fn make(path: &Path, kind: FileType) -> io::Result<OwnedFd> {
    let is_right = |handle: &OwnedFd| {
        rustix::fs::fstat(handle).is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == kind)
    };
    if let Some(handle) = open_exactly(CWD, path).ok().filter(is_right) {
        return Ok(handle);
    }
    let (directory, name) = directory_for(path)?;
    // Another run in this project may be making it too.
    if open_exactly(&directory, name).is_ok_and(|handle| !is_right(&handle)) {
        remove(&directory, name)?;
    }
    let made = match kind {
        FileType::Directory => rustix::fs::mkdirat(&directory, name, Mode::from_raw_mode(0o755)),
        _ => rustix::fs::mknodat(&directory, name, kind, Mode::from_raw_mode(0o644), 0),
    };
    Ok(open_exactly(&directory, name)
        .ok()
        .filter(is_right)
        .ok_or(made.err().unwrap_or(rustix::io::Errno::EXIST))?)
}

fn directory_for(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((make(above, FileType::Directory)?, name))
}

fn remove(directory: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(directory, name, AtFlags::empty()) {
        Err(rustix::io::Errno::ISDIR) => fs::remove_dir_all(path_of(directory).join(name)),
        Err(rustix::io::Errno::NOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

fn write_preamble(file: &Path, text: &str) -> io::Result<()> {
    let mut old = Vec::new();
    io::Read::read_to_end(&mut io::Read::take(fs::File::open(file)?, 1 << 20), &mut old)?;
    let rest =
        memchr::memmem::find(&old, PREAMBLE_END.as_bytes()).map_or(0, |at| at + PREAMBLE_END.len());
    let new = [text.as_bytes(), PREAMBLE_END.as_bytes(), &old[rest..]].concat();
    if new == old { Ok(()) } else { fs::File::create(file)?.write_all(&new) }
}
