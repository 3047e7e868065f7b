//! Handles protected names in a clone or worktree that the command creates inside the project.
//!
//! For example, git cannot check out a repository that contains `.vscode` unless it can create that
//! directory. So protected names may be created in a new checkout. At exit each is renamed, unless
//! it is identical to the project's own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::{Rules, open_no_symlinks};

/// The most checkouts, and names in them, to track. Beyond this, protected names are denied in
/// checkouts too.
const CAPACITY: usize = 4096;
const MAX_DEPTH: u8 = 16;

#[derive(Default)]
pub struct Checkouts {
    roots: Vec<PathBuf>,
    /// Checkouts from earlier runs that are being deleted, and whose `.git` is already gone.
    former: Vec<PathBuf>,
    /// Maps each protected name that was written to the matching path in the project.
    written: BTreeMap<PathBuf, PathBuf>,
}

impl Checkouts {
    /// Records that `dot_git` is being created, which is git's first step in a new checkout.
    pub fn add(&mut self, dot_git: &Path, rules: &Rules) {
        let is_new = |root: &&Path| {
            rules.project_of(root).is_some_and(|project| project != *root)
                && root.read_dir().is_ok_and(|mut entries| entries.next().is_none())
        };
        if self.roots.len() < CAPACITY {
            self.roots.extend(dot_git.parent().filter(is_new).map(Path::to_owned));
        }
    }

    /// Records that `dot_git` is being removed.
    pub fn remove(&mut self, dot_git: &Path) {
        if self.former.len() < CAPACITY {
            self.former.extend(dot_git.parent().map(Path::to_owned));
        }
    }

    /// Whether `name` is in a checkout inside the project, new or not.
    pub fn contains(&self, name: &Path, rules: &Rules) -> bool {
        let mut nested = name
            .ancestors()
            .skip(1)
            .take_while(|above| rules.project_of(name).is_some_and(|project| project != *above));
        nested.any(|above| {
            above.join(super::git::DOT_GIT).exists()
                || self.former.iter().any(|former| former == above)
        })
    }

    /// Whether the protected `name` may be written. If so, it is recorded for the check at exit.
    pub fn admit(&mut self, name: &Path, rules: &Rules) -> bool {
        let root = self.roots.iter().filter(|root| name.starts_with(root) && name != *root).max();
        let counterpart =
            root.and_then(|root| Some(rules.project_of(root)?.join(name.strip_prefix(root).ok()?)));
        let counterpart = counterpart.filter(|_| self.written.len() < CAPACITY);
        counterpart.map(|counterpart| self.written.insert(name.to_owned(), counterpart)).is_some()
    }

    pub fn has_below(&self, directory: &Path) -> bool {
        self.written.keys().any(|name| name.starts_with(directory))
    }

    /// Updates the recorded paths after a directory is renamed.
    pub fn moved(&mut self, from: &Path, to: &Path) {
        let moved = |path: &Path| {
            path.strip_prefix(from).ok().map(|below| to.iter().chain(below).collect())
        };
        for root in &mut self.roots {
            *root = moved(root).unwrap_or(root.clone());
        }
        let written = std::mem::take(&mut self.written).into_iter();
        self.written = written.map(|(name, own)| (moved(&name).unwrap_or(name), own)).collect();
    }

    /// Returns the old and new names. Call this only after the command has ended.
    pub fn rename_untrusted(&mut self) -> Vec<(String, Result<String, String>)> {
        let written = std::mem::take(&mut self.written).into_iter();
        let untrusted = written.filter(|(name, own)| {
            name.symlink_metadata().is_ok() && !is_copy(name, own, MAX_DEPTH)
        });
        let shown = |path: &Path| path.display().to_string();
        untrusted
            .map(|(name, _)| {
                (
                    shown(&name),
                    rename(&name).map(|new| shown(&new)).map_err(|error| error.to_string()),
                )
            })
            .collect()
    }
}

fn rename(name: &Path) -> rustix::io::Result<PathBuf> {
    let directory = open_no_symlinks(CWD, name.parent().unwrap_or(name))?;
    let is_free = |new: &PathBuf| {
        new.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    let spare =
        || name.with_file_name(format!("{}.untrusted", outbound_common::random::hex::<8>()));
    let new = Some(name.with_added_extension("untrusted")).filter(is_free).unwrap_or_else(spare);
    let [old_name, new_name] = [name, &new].map(|path| path.file_name().unwrap_or_default());
    rustix::fs::renameat(&directory, old_name, &directory, new_name).map(|()| new.clone())
}

/// Whether everything at or below `copy` is identical in `original`, including symlinks and the
/// files that they point to.
fn is_copy(copy: &Path, original: &Path, depth: u8) -> bool {
    let (Ok(ours), Ok(theirs), 1..) = (copy.metadata(), original.metadata(), depth) else {
        return false;
    };
    if ours.file_type() != theirs.file_type() || copy.read_link().ok() != original.read_link().ok()
    {
        false
    } else if ours.is_dir() {
        let is_same = |entry: fs::DirEntry| {
            is_copy(&entry.path(), &original.join(entry.file_name()), depth - 1)
        };
        copy.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_same)))
    } else {
        ours.is_file()
            && ours.len() == theirs.len()
            && fs::read(copy).is_ok_and(|content| Some(content) == fs::read(original).ok())
    }
}
