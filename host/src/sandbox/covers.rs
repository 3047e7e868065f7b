//! Mounts over single files and directories, which hide them, replace them or make them read-only.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode};
use serde::{Deserialize, Serialize};

use super::mounts::{bind, is_uncovered, make_read_only, make_writable, new_tmpfs, set_executable};
use crate::files::watch::{Action, Watches};
use crate::files::{Rules, open_exactly, path_of};

/// An empty file in the stage.
pub const EMPTY: &str = "empty";
/// How often files that have appeared are looked for. One that is replaced changes the mount table.
pub const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Cover {
    /// An empty file or directory takes its place.
    Hidden,
    ReadOnly,
    /// Inside what is read-only.
    Writable,
    /// The file of this name in the stage takes its place.
    Staged(String),
    /// A writable directory, with a copy of the file of this name in the stage, takes its place.
    Scratch(String),
}

/// It can be polled for changes to the mount table.
pub struct Covers {
    stage: PathBuf,
    covers: Vec<(PathBuf, Cover)>,
    not_executable: Vec<PathBuf>,
    exposed: Vec<PathBuf>,
    mount_table: File,
    looked: Instant,
}

impl Covers {
    /// It already mounts what is `not_executable`.
    pub fn new(
        stage: PathBuf,
        covers: Vec<(OsString, Cover)>,
        mut not_executable: Vec<PathBuf>,
        rules: &Rules,
    ) -> Result<Self> {
        let mut covers: Vec<(PathBuf, _)> =
            covers.into_iter().map(|(path, cover)| (path.into(), cover)).collect();
        // Parents come first.
        covers.sort_by(|(a, _), (b, _)| a.cmp(b));
        not_executable.sort();
        for path in not_executable.iter().filter(|path| path.exists()) {
            forbid_execution(path).with_context(|| format!("cannot watch {}", path.display()))?;
        }
        Ok(Self {
            // The stage stays reachable inside a hidden directory.
            exposed: [&rules.exposed[..], std::slice::from_ref(&stage)].concat(),
            stage,
            covers,
            not_executable,
            mount_table: File::open("/proc/self/mountinfo")?,
            looked: Instant::now(),
        })
    }

    pub fn apply_all(&mut self) -> Result<()> {
        self.covers.iter().try_for_each(|(path, cover)| self.apply(path, cover))
    }

    pub fn is_over(&self, directory: &Path) -> bool {
        let covered = self.covers.iter().map(|(path, _)| path).chain(&self.not_executable);
        covered.chain([&self.stage]).any(|path| directory.starts_with(path))
    }

    pub fn is_due(&self) -> bool {
        self.looked.elapsed() >= INTERVAL
    }

    /// The kernel drops a mount when its file is replaced from outside.
    pub fn put_back(&mut self, rules: &Rules) -> Result<()> {
        self.looked = Instant::now();
        for path in self.not_executable.iter().filter(|path| is_uncovered(path)) {
            let _ = forbid_execution(path);
        }
        let secrets = rules.secret_files.iter().filter_map(|path| path.canonicalize().ok());
        let hidden: Vec<_> =
            secrets.chain(rules.hidden.iter().cloned()).map(|path| (path, Cover::Hidden)).collect();
        let others = self.covers.iter().filter(|(_, cover)| *cover != Cover::Hidden);
        let mut uncovered = others.chain(&hidden).filter(|(path, _)| is_uncovered(path));
        uncovered.try_for_each(|(path, cover)| self.apply(path, cover))
    }

    pub fn forbids_execution(&self) -> bool {
        !self.not_executable.is_empty()
    }

    /// History now has this read, so the files around it may be executed.
    pub fn allow_execution(&mut self, read: &Action, watches: &Watches) {
        let is_around = |path: &mut PathBuf| {
            watches.names(read.access, path).any(|name| Path::new(&read.resource).starts_with(name))
        };
        for path in self.not_executable.extract_if(.., is_around) {
            let _ = open_exactly(CWD, path).map(|mount| set_executable(mount, true));
        }
    }

    fn apply(&self, path: &Path, cover: &Cover) -> Result<()> {
        // What init cannot reach, with the same user and more power, the command cannot either. It
        // may also vanish at any moment, and a link in its place is the command's own.
        let is_out_of_reach = || open_exactly(CWD, path).is_err() || path.is_symlink();
        let applied = if is_out_of_reach() { Ok(()) } else { self.cover(path, cover) };
        applied
            .or_else(|error| {
                if is_out_of_reach() || error.kind() == io::ErrorKind::NotFound {
                    Ok(())
                } else {
                    Err(error)
                }
            })
            .with_context(|| format!("cannot cover {}", path.display()))
    }

    fn cover(&self, path: &Path, cover: &Cover) -> io::Result<()> {
        let staged = |name: &str| self.stage.join(name);
        match cover {
            Cover::Hidden if path.is_dir() => self.hide_directory(path)?,
            // These are read-only as the stage is.
            Cover::Hidden => return Ok(bind(&staged(EMPTY), path)?),
            Cover::Staged(name) => return Ok(bind(&staged(name), path)?),
            Cover::ReadOnly => bind(path, path)?,
            Cover::Writable => {
                bind(path, path)?;
                return make_writable(open_exactly(CWD, path)?);
            }
            Cover::Scratch(name) => {
                self.hide_directory(path)?;
                return write_public(&path.join(name), File::open(staged(name))?);
            }
        }
        match make_read_only(open_exactly(CWD, path)?, false) {
            // It has been replaced again, which will be noticed.
            Err(_) if is_uncovered(path) => Ok(()),
            result => result,
        }
    }

    fn hide_directory(&self, directory: &Path) -> io::Result<()> {
        let inside = self.exposed.iter().filter(|path| path.starts_with(directory));
        let kept: Vec<(_, OwnedFd, _)> = inside
            .filter_map(|path| Some((path, open_exactly(CWD, path).ok()?, path.is_dir())))
            .collect();
        new_tmpfs(directory, 0o755)?;
        for (path, source, is_directory) in kept {
            fs::create_dir_all(if is_directory {
                path
            } else {
                path.parent().unwrap_or(directory)
            })?;
            if !path.exists() {
                File::create(path)?;
            }
            bind(&path_of(&source), path)?;
        }
        Ok(())
    }
}

impl AsFd for Covers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mount_table.as_fd()
    }
}

fn forbid_execution(path: &Path) -> io::Result<()> {
    if is_uncovered(path) {
        bind(path, path)?;
    }
    set_executable(open_exactly(CWD, path)?, false)
}

/// Readable whatever the umask, for a command that changes its user.
pub fn write_public(path: &Path, mut content: File) -> io::Result<()> {
    io::copy(&mut content, &mut File::create(path)?)?;
    Ok(rustix::fs::chmod(path, Mode::from_raw_mode(0o644))?)
}
