//! The files as the command sees them: the machine's own, with a few covered.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::{AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::{diagnosis, pins};
use crate::log::{self, Level};

/// An empty file in the stage.
const EMPTY: &str = "empty";

/// What to change. Paths are absolute and free of symbolic links.
#[derive(Default, Deserialize, Serialize)]
pub struct View {
    /// A directory that is replaced by one with only `files` in it.
    pub stage: OsString,
    pub files: Vec<(String, Content)>,
    pub covers: Vec<(OsString, Cover)>,
    /// Paths that stay as they are inside a hidden directory.
    pub exposed: Vec<OsString>,
    /// Directories and links that may not be renamed or removed.
    pub pinned: Vec<OsString>,
    /// Secrets' files as they were named. Whatever file one comes to lead to is hidden too.
    pub followed: Vec<OsString>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Cover {
    /// An empty file or directory takes its place.
    Hidden,
    ReadOnly,
    /// The file of this name in the stage takes its place.
    Staged(String),
    /// A writable directory, with a copy of the file of this name in the stage, takes its place.
    Scratch(String),
}

/// Puts a cover back when its file is replaced from outside, which makes the kernel drop it.
pub struct Keeper {
    view: View,
    mount_table: File,
}

impl View {
    /// Arranges the calling thread's mount namespace, which must be new.
    pub(super) fn arrange(mut self) -> Result<Keeper> {
        let refused = |error| diagnosis::refused(diagnosis::MOUNT, error);
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).map_err(refused)?;
        // A container that masks parts of /proc forbids a new one. The old one then shows other
        // processes, whose memory and environment the user namespace still protects.
        let _ = mount(
            Some("proc"),
            "/proc",
            Some("proc"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC,
            NONE,
        );

        let working_directory = std::env::current_dir().ok();
        let stage = PathBuf::from(&self.stage);
        new_tmpfs(&stage).map_err(refused)?;
        fs::write(stage.join(EMPTY), "")?;
        for (name, content) in std::mem::take(&mut self.files) {
            write_public(&stage.join(name), content.0)?;
        }
        pins::pin(&self.pinned, &stage)
            .context("cannot pin the directories above the configuration")?;
        make_read_only(&stage)?;

        // The stage goes on being reachable inside a hidden directory, and parents come first.
        self.exposed.push(self.stage.clone());
        self.covers.sort_by(|(a, _), (b, _)| Path::new(a).cmp(Path::new(b)));
        for (path, cover) in &self.covers {
            self.apply(Path::new(path), cover)
                .with_context(|| format!("cannot cover {}", path.display()))?;
        }

        // A working directory that was entered earlier would still lead under the covers.
        let is_covered = |directory: &PathBuf| {
            directory.starts_with(&stage)
                || self.covers.iter().any(|(path, _)| directory.starts_with(path))
        };
        if let Some(directory) = working_directory.filter(is_covered) {
            std::env::set_current_dir(&directory).with_context(|| {
                format!(
                    "the working directory {} is hidden; start from another, or --expose it",
                    directory.display()
                )
            })?;
        }
        Ok(Keeper { view: self, mount_table: File::open("/proc/self/mountinfo")? })
    }

    fn apply(&self, path: &Path, cover: &Cover) -> io::Result<()> {
        // What init cannot reach, with the same user and more power, the command cannot either. It
        // may also vanish at any moment.
        let is_out_of_reach = || {
            fs::symlink_metadata(path).is_err_and(|error| {
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
            })
        };
        self.cover(path, cover).or_else(|error| if is_out_of_reach() { Ok(()) } else { Err(error) })
    }

    fn cover(&self, path: &Path, cover: &Cover) -> io::Result<()> {
        let metadata = fs::symlink_metadata(path)?;
        let staged = |name: &str| Path::new(&self.stage).join(name);
        match cover {
            Cover::Hidden if metadata.is_dir() => self.hide_directory(path)?,
            Cover::Hidden => bind(&staged(EMPTY), path)?,
            Cover::Staged(name) => bind(&staged(name), path)?,
            Cover::ReadOnly => bind(path, path)?,
            Cover::Scratch(name) => {
                self.hide_directory(path)?;
                return write_public(&path.join(name), File::open(staged(name))?);
            }
        }
        make_read_only(path)
    }

    fn hide_directory(&self, directory: &Path) -> io::Result<()> {
        let inside = self.exposed.iter().map(Path::new).filter(|path| path.starts_with(directory));
        let kept: Vec<_> =
            inside.filter_map(|path| Some((path, open_path(path).ok()?, path.is_dir()))).collect();
        new_tmpfs(directory)?;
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

impl Keeper {
    pub(super) fn keep(self) {
        let mut changes = [PollFd::new(self.mount_table.as_fd(), PollFlags::POLLPRI)];
        // A file that is replaced changes the mount table. One that is made anew, or that a link is
        // turned to, has to be looked for.
        let interval = PollTimeout::from(if self.view.followed.is_empty() { 1000_u16 } else { 50 });
        while matches!(poll(&mut changes, interval), Ok(_) | Err(nix::Error::EINTR)) {
            let followed = self.view.followed.iter().filter_map(|path| {
                Some((fs::canonicalize(path).ok()?.into_os_string(), Cover::Hidden))
            });
            let followed: Vec<_> = followed.collect();
            for (path, cover) in self
                .view
                .covers
                .iter()
                .chain(&followed)
                .filter(|(path, _)| is_uncovered(Path::new(path)))
            {
                if let Err(error) = self.view.apply(Path::new(path), cover) {
                    log::line(
                        Level::Error,
                        format_args!(
                            "stopping, as {} changed and cannot be covered again: {error}",
                            path.display()
                        ),
                    );
                    std::process::exit(1);
                }
            }
        }
    }
}

const NONE: Option<&str> = None;

fn is_uncovered(path: &Path) -> bool {
    let status =
        rustix::fs::statx(rustix::fs::CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    status.is_ok_and(|status| {
        let root = StatxAttributes::MOUNT_ROOT;
        status.stx_attributes_mask.contains(root) && !status.stx_attributes.contains(root)
    })
}

/// Readable whatever the umask, for a command that changes its user.
fn write_public(path: &Path, mut content: File) -> io::Result<()> {
    io::copy(&mut content, &mut File::create(path)?)?;
    Ok(rustix::fs::chmod(path, Mode::from_raw_mode(0o644))?)
}

pub(super) fn new_tmpfs(directory: &Path) -> nix::Result<()> {
    mount(
        Some("outbound"),
        directory,
        Some("tmpfs"),
        MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
        Some("mode=755"),
    )
}

/// Recursive, as a user namespace may not separate a mount from those beneath it.
pub(super) fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

/// A handle on the entry itself, even if it is a link.
pub(super) fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

pub(super) fn path_of(handle: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// The kernel refuses a remount that would lift a restriction of the original mount.
pub(super) fn make_read_only(path: &Path) -> io::Result<()> {
    let restrictions = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    // For these three, `statvfs` and `mount` use the same bits.
    let current =
        MsFlags::from_bits_truncate(rustix::fs::statvfs(path)?.f_flag.bits() as _) & restrictions;
    Ok(mount(
        NONE,
        path,
        NONE,
        MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | current,
        NONE,
    )?)
}
