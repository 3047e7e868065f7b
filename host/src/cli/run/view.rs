//! Decides what the command may not see and what it may not change.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use nix::unistd::{AccessFlags, access};

use super::{Flags, Settings};
use crate::attach::{Admission, Footprint};
use crate::cli::directories::Directories;
use crate::log::{self, Level};
use crate::sandbox::{Cover, View, sockets};

/// Links that are followed in one path, as in the kernel.
const MAX_LINKS: usize = 40;

/// The files that a later run will trust, and which file each path led to at the start.
pub struct Watched(Vec<(PathBuf, Option<(u64, u64)>)>);

/// All that this run and its host stand on.
pub fn footprint(
    flags: &Flags,
    settings: &Settings,
    directories: &Directories,
    admission: &Admission,
) -> Footprint {
    let mut footprint = Footprint::of(&settings.file.config, flags.config.as_deref());
    footprint.add(Cover::Hidden, flags.state_dir.iter().chain(&directories.default_state));
    footprint.add(Cover::ReadOnly, flags.record.iter().chain(&settings.sources));
    footprint.extend(admission.footprint.clone());
    footprint
}

pub fn plan(
    flags: &Flags,
    footprint: Footprint,
    directories: &Directories,
) -> Result<(View, Watched)> {
    let exposed = existing("--expose", &flags.expose)?;
    let mut covers = BTreeMap::new();
    let mut view = View { stage: directories.stage.clone().into(), ..View::default() };
    let mut watched = Watched(Vec::new());
    pin_way_to(&directories.stage_as_named, &mut view, MAX_LINKS);

    // What is read-only comes first, so that hiding wins for a file that is both.
    let mut files: Vec<_> =
        footprint.files.into_iter().map(|(path, cover)| (PathBuf::from(path), cover)).collect();
    files.sort_by_key(|(_, cover)| *cover == Cover::Hidden);
    for (path, cover) in files {
        // What is not a file or a directory, such as a pipe from the shell, has nothing to cover.
        let real = path.canonicalize().ok().filter(|real| real.is_file() || real.is_dir());
        if let Some(real) = real.filter(|real| !exposed.contains(real)) {
            pin_way_to(&path, &mut view, MAX_LINKS);
            if cover == Cover::ReadOnly {
                watched.0.push((path.clone(), identity(&path)));
            } else if real.is_file() {
                view.followed.push(path.into());
            }
            covers.insert(real, cover);
        }
    }
    let sockets = sockets::leading_out().into_iter().filter_map(|path| path.canonicalize().ok());
    let sockets = sockets.filter(|socket| !exposed.iter().any(|path| socket.starts_with(path)));
    for path in sockets.chain(existing("--hide", &flags.hide)?).chain(sockets::other_hosts()) {
        covers.insert(path, Cover::Hidden);
    }
    // Or a later run would find them under another name, and not hide them.
    for path in flags.hide.iter().cloned().chain(sockets::in_home().filter(|path| path.exists())) {
        pin_way_to(&path, &mut view, MAX_LINKS);
    }
    // The stage is mounted over all that is there, such as a handler that was just built.
    covers.retain(|path, _| !path.starts_with(&directories.stage));
    view.pinned.retain(|path| {
        !Path::new(path).parent().is_some_and(|parent| parent.starts_with(&directories.stage))
    });
    if covers.contains_key(Path::new("/")) {
        return Err(anyhow!("the root directory cannot be hidden; name what is inside it"));
    }

    view.covers.extend(covers.into_iter().map(|(path, cover)| (path.into(), cover)));
    view.exposed = exposed.into_iter().map(Into::into).collect();
    Ok((view, watched))
}

/// A path that is not there is most likely a typo, which would leave the real one in view.
fn existing(flag: &str, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let real = |path: &PathBuf| {
        path.canonicalize().map_err(|error| {
            anyhow!("{flag}: {}: {error}; name something that exists", path.display())
        })
    };
    paths.iter().map(real).collect()
}

/// Pins `path` and each directory and link on the way to it, if the command could move them.
fn pin_way_to(path: &Path, view: &mut View, links_left: usize) {
    let Ok(path) = std::path::absolute(path) else { return };
    for step in path.ancestors() {
        let parent = step.parent().and_then(|parent| parent.canonicalize().ok());
        let Some((parent, name)) = parent.zip(step.file_name()) else { continue };
        let (entry, target) = (parent.join(name), step.read_link().ok());
        // The owner of a directory can give themselves the right to write to it.
        let is_own =
            parent.metadata().is_ok_and(|parent| parent.uid() == nix::unistd::geteuid().as_raw());
        let is_movable =
            (is_own || access(&parent, AccessFlags::W_OK).is_ok()) && !parent.starts_with("/proc");
        if is_movable {
            view.pinned.push(entry.into());
        }
        if let Some(target) = target.filter(|_| links_left > 0) {
            pin_way_to(&parent.join(target), view, links_left - 1);
        }
    }
}

impl Watched {
    /// A command that builds a mount namespace of its own can get round the pins. It cannot do so
    /// unnoticed.
    pub fn report_replacements(&self) {
        for (path, _) in self.0.iter().filter(|(path, before)| identity(path) != *before) {
            log::line(
                Level::Error,
                format_args!(
                    "{} was replaced while the command ran; unless you did that, check it before the next run",
                    path.display()
                ),
            );
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
