//! Protected names in a clone or a worktree that the command makes inside the project.
//!
//! Git cannot check out a repository that has a `.vscode` unless it can create one. So there it can, and
//! at exit each is renamed, unless it is the same as the project's own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};

use super::{Rules, open_exactly};

/// Of checkouts, and of names in them. Past this, protected names are denied there too.
const CAPACITY: usize = 4096;

#[derive(Default)]
pub struct Checkouts {
    roots: Vec<PathBuf>,
    /// Each protected name that was written, and where the project has its counterpart.
    written: BTreeMap<PathBuf, PathBuf>,
}

impl Checkouts {
    /// `dot_git` is being created.
    pub fn add(&mut self, dot_git: &Path, rules: &Rules) {
        let is_nested =
            |root: &&Path| rules.project_of(root).is_some_and(|project| project != *root);
        if self.roots.len() < CAPACITY {
            self.roots.extend(dot_git.parent().filter(is_nested).map(Path::to_owned));
        }
    }

    /// Whether `name` may be written.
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

    /// Follows a directory that has been renamed.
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

    /// Returns the old and the new names. The command must have ended.
    pub fn rename_untrusted(&mut self) -> Vec<(String, String)> {
        let written = std::mem::take(&mut self.written).into_iter();
        let untrusted =
            written.filter(|(name, own)| name.symlink_metadata().is_ok() && !is_copy(name, own));
        let rename = |(name, _): (PathBuf, _)| {
            let directory = open_exactly(CWD, name.parent()?).ok()?;
            let numbers =
                std::iter::once(String::new()).chain((2..).map(|number| format!("-{number}")));
            let mut candidates =
                numbers.map(|number| name.with_added_extension(format!("untrusted{number}")));
            let new = candidates.find(|new| new.symlink_metadata().is_err())?;
            let flags = RenameFlags::empty();
            rustix::fs::renameat_with(
                &directory,
                name.file_name()?,
                &directory,
                new.file_name()?,
                flags,
            )
            .ok()?;
            Some((name.display().to_string(), new.display().to_string()))
        };
        untrusted.filter_map(rename).collect()
    }
}

/// Whether all that is at or below `copy` is in `original` too.
fn is_copy(copy: &Path, original: &Path) -> bool {
    let (Ok(ours), Ok(theirs)) = (copy.symlink_metadata(), original.symlink_metadata()) else {
        return false;
    };
    if ours.file_type() != theirs.file_type() {
        false
    } else if ours.is_dir() {
        copy.read_dir().is_ok_and(|mut entries| {
            entries.all(|entry| {
                entry.is_ok_and(|entry| is_copy(&entry.path(), &original.join(entry.file_name())))
            })
        })
    } else {
        ours.is_file()
            && ours.len() == theirs.len()
            && fs::read(copy).is_ok_and(|content| Some(content) == fs::read(original).ok())
    }
}
