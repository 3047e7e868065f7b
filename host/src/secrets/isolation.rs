//! Keeps a `fromCommand`, which runs outside the sandbox, from loading anything that the sandbox has written.
//!
//! Its interpreter could look anywhere for a library or a setting. So it runs in a mount namespace in which
//! each project holds only the files that the sandbox cannot change.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags};

static INSTALLED: OnceLock<Isolation> = OnceLock::new();

#[derive(Default)]
pub struct Isolation {
    /// Each project, and the directory that takes its place.
    pub replaced: Vec<(PathBuf, PathBuf)>,
    /// Files and directories, parents first.
    pub kept: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
}

impl Isolation {
    /// It holds for every command that this process runs for a secret.
    pub fn install(self) {
        if !self.replaced.is_empty() {
            let _ = INSTALLED.set(self);
        }
    }

    /// Makes their mount points, and returns the bind mounts in order.
    fn binds(&self) -> io::Result<Vec<[CString; 2]>> {
        let mut binds = Vec::new();
        for (project, stand_in) in &self.replaced {
            let place = |path: &Path| {
                let is_in_kept = path
                    .ancestors()
                    .skip(1)
                    .any(|above| self.kept.iter().any(|kept| kept == above));
                let point = stand_in.join(path.strip_prefix(project).ok().filter(|_| !is_in_kept)?);
                // Another run may have a mount on it, so it goes only if it is of no use.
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
                fs::create_dir_all(stand_in.join(below))?;
            }
            binds.push([c_path(stand_in)?, c_path(project)?]);
        }
        Ok(binds)
    }
}

pub(super) fn apply(command: &mut Command) -> io::Result<()> {
    let Some(isolation) = INSTALLED.get() else { return Ok(()) };
    // A user namespace would take its group or user away, as that of 1Password's `op`.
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
    let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let maps = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", format!("{user} {user} 1")),
        (c"/proc/self/gid_map", format!("{group} {group} 1")),
    ];
    let enter = move || {
        if unshare(CloneFlags::CLONE_NEWNS).is_err() {
            // The maps of a process that is not dumpable belong to root.
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            for (file, text) in &maps {
                rustix::io::write(
                    rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                    text.as_bytes(),
                )?;
            }
        }
        let none = None::<&std::ffi::CStr>;
        mount(none, c"/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
        for [source, target] in &binds {
            mount(Some(&**source), &**target, none, MsFlags::MS_BIND | MsFlags::MS_REC, none)?;
        }
        Ok(rustix::process::chdir(&*directory)?)
    };
    // SAFETY: `enter` makes system calls only, and neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// For the message about a command that has failed.
pub(super) fn hint() -> &'static str {
    INSTALLED.get().map_or(
        "",
        |_| ". Of the project, it has only its arguments and what you name with --read or --hide",
    )
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
