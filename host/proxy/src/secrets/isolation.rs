//! Keeps a `fromCommand`, which runs outside the sandbox, from loading anything that the sandbox has written.
//!
//! The command's interpreter could look anywhere for a library or a setting. So the command runs in a mount namespace
//! where each project contains only the files that the sandbox cannot change.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountPropagationFlags, mount_bind_recursive, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

static INSTALLED: OnceLock<Isolation> = OnceLock::new();

#[derive(Default)]
pub struct Isolation {
    /// Each project, and the directory that is mounted over it.
    pub replaced: Vec<(PathBuf, PathBuf)>,
    /// The files and directories that stay visible, parents first.
    pub kept: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
}

impl Isolation {
    /// Applies to every command that this process runs for a secret.
    pub fn install(self) {
        if !self.replaced.is_empty() {
            let _ = INSTALLED.set(self);
        }
    }

    /// Creates the mount points, and returns the bind mounts in order.
    fn binds(&self) -> io::Result<Vec<[CString; 2]>> {
        let mut binds = Vec::new();
        for (project, replacement) in &self.replaced {
            let place = |path: &Path| {
                let is_in_kept = path
                    .ancestors()
                    .skip(1)
                    .any(|above| self.kept.iter().any(|kept| kept == above));
                let point =
                    replacement.join(path.strip_prefix(project).ok().filter(|_| !is_in_kept)?);
                // Another run may have a mount on this path, so it is removed only if it has the wrong type or link
                // target.
                let kinds = [path, &point].map(|path| {
                    path.symlink_metadata()
                        .ok()
                        .map(|found| (found.is_dir(), path.read_link().ok()))
                });
                if kinds[0] != kinds[1] {
                    let _ = fs::remove_file(&point).or_else(|_| fs::remove_dir_all(&point));
                }
                Some(point).filter(|point| {
                    path.exists()
                        && point.parent().is_some_and(|above| fs::create_dir_all(above).is_ok())
                })
            };
            for (link, point) in self.links.iter().filter_map(|link| Some((link, place(link)?))) {
                std::os::unix::fs::symlink(link.read_link()?, &point)
                    .or_else(|error| if point.is_symlink() { Ok(()) } else { Err(error) })?;
            }
            for (kept, point) in self.kept.iter().filter_map(|kept| Some((kept, place(kept)?))) {
                if kept.is_dir() { fs::create_dir_all(&point) } else { fs::write(&point, "") }?;
                binds.push([c_path(kept)?, c_path(&point)?]);
            }
            if let Ok(below) = std::env::current_dir()?.strip_prefix(project) {
                fs::create_dir_all(replacement.join(below))?;
            }
            binds.push([c_path(replacement)?, c_path(project)?]);
        }
        Ok(binds)
    }
}

pub(super) fn apply(command: &mut Command) -> io::Result<()> {
    let Some(isolation) = INSTALLED.get() else { return Ok(()) };
    // A user namespace would disable a setuid or setgid program, such as 1Password's `op`.
    if Path::new(command.get_program()).metadata().is_ok_and(|found| found.mode() & 0o6000 != 0) {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_safe = |directory: &PathBuf| {
            directory.canonicalize().is_ok_and(|real| {
                !isolation
                    .replaced
                    .iter()
                    .any(|(project, _)| real.starts_with(project) || directory.starts_with(project))
            })
        };
        let path = std::env::join_paths(
            std::env::split_paths(&path)
                .filter(|directory| directory.is_absolute())
                .filter(is_safe),
        );
        command.current_dir("/").env("PATH", path.map_err(io::Error::other)?);
        return Ok(());
    }
    let (binds, directory) = (isolation.binds()?, c_path(&std::env::current_dir()?)?);
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let maps = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", format!("{user} {user} 1")),
        (c"/proc/self/gid_map", format!("{group} {group} 1")),
    ];
    let enter = move || {
        // SAFETY: no flag here affects the table of file descriptors.
        let unshare = |flags| unsafe { unshare_unsafe(flags) };
        if unshare(UnshareFlags::NEWNS).is_err() {
            // The ID map files of a non-dumpable process belong to root.
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            for (file, text) in &maps {
                rustix::io::write(
                    rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                    text.as_bytes(),
                )?;
            }
        }
        mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
        for [source, target] in &binds {
            mount_bind_recursive(source.as_c_str(), target.as_c_str())?;
        }
        Ok(rustix::process::chdir(&*directory)?)
    };
    // SAFETY: `enter` makes system calls only, and neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Extra advice for the error message of a failed command.
pub(super) fn hint() -> &'static str {
    INSTALLED.get().map_or(
        "",
        |_| ". The command can see only the project files that its arguments name, or that you name with --read or --hide",
    )
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
