//! The checks for removing and renaming.

use std::io;
use std::path::Path;

use rustix::fs::{CWD, FileType, RenameFlags};
use rustix::io::Errno;

use super::{Enforcer, NotPerformed, OpenedFile, RUNS_OUTSIDE};
use crate::files::git::GitRole;
use crate::files::{Entry, Operation, git, is_within, names, open_no_symlinks};

impl Enforcer {
    pub(super) fn check_remove(
        &mut self,
        Entry { path, kind, .. }: &Entry,
    ) -> Result<(), NotPerformed> {
        self.check_not_read_only(path)?;
        if *kind == Some(FileType::Symlink) {
            self.check_not_pinned(path)?;
        }
        if is_within(path, &self.rules.other_worktrees)
            && path.extension().is_none_or(|kind| kind != "lock")
        {
            return Err(Errno::ROFS.into());
        } else if path.ends_with(git::DOT_GIT) {
            self.checkouts.remove(path);
        }
        // Deny removal, because the command could not recreate the file. It may still delete a
        // checkout, and a nested sandbox may delete its empty mount points.
        let is_empty =
            || path.symlink_metadata().is_ok_and(|found| found.is_dir() || found.len() == 0);
        let is_own_name = self
            .rules
            .protected_name(path)
            .is_some_and(|name| !self.checkouts.contains(name, &self.rules));
        let is_own_setting = |own: &std::path::PathBuf| {
            path == own || path.parent() == Some(own) || path.starts_with(own.join("hooks"))
        };
        let is_own_git =
            self.rules.repositories.iter().any(is_own_setting) && self.git_role(path).is_some();
        match (is_own_name || is_own_git) && !is_empty() {
            true => Err(self.deny(path, RUNS_OUTSIDE)),
            false => Ok(()),
        }
    }

    /// Runs the checks for a rename, except those on the content of a file that becomes a git file.
    pub(super) fn check_move(&mut self, from: &Entry, to: &Entry) -> Result<(), NotPerformed> {
        for Entry { path, kind, .. } in [from, to] {
            self.check_not_read_only(path)?;
            // Replacing one regular file with another does not change where any path leads.
            if from.kind != Some(FileType::RegularFile) || *kind == Some(FileType::Symlink) {
                self.check_not_pinned(path)?;
            }
            self.check_name(path)?;
        }
        if self.git_role(&from.path).is_some_and(|role| role != GitRole::DotGit) {
            return Err(self.deny(&from.path, RUNS_OUTSIDE));
        }
        let is_directory = from.kind == Some(FileType::Directory);
        self.rules.watches.check_move(&from.path, &to.path, is_directory)?;
        if from.kind == Some(FileType::Symlink) {
            self.check_symlink(&to.path, None)?;
        }
        if !is_directory || !from.path.is_absolute() {
            return Ok(());
        }
        // `EXDEV` makes the caller copy the directory instead, and then each file is checked.
        let depth_in_git = |path: &Path| path.iter().rev().position(|part| part == git::DOT_GIT);
        let enters_git = match (depth_in_git(&from.path), depth_in_git(&to.path)) {
            (None, Some(_)) => true,
            // Moving up or out of `.git` would change where its relative paths lead.
            (Some(from @ 1..), to) => to.is_none_or(|to| to < from),
            _ => false,
        };
        let was_unchecked = self.rules.project_of(&from.path).is_none()
            || from.path.iter().any(names::is_package_directory)
            || names::is_parent_of_protected(&to.name, &self.rules.names);
        let is_checked = self.rules.project_of(&to.path).is_some()
            && !to.path.iter().any(names::is_package_directory);
        match (enters_git || git::may_expose_repository(&from.path))
            && self.rules.protects_git_in(&to.path)
            || was_unchecked && is_checked && self.would_create_protected_name(&from.path, &to.path)
        {
            true => Err(Errno::XDEV.into()),
            false => Ok(()),
        }
    }

    fn would_create_protected_name(&self, from: &Path, to: &Path) -> bool {
        let brings = |entry: io::Result<std::fs::DirEntry>| {
            let Ok(entry) = entry else { return true };
            let to = to.join(entry.file_name());
            self.rules.protected_name(&to).is_some()
                || entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && self.would_create_protected_name(&entry.path(), &to)
        };
        from.read_dir().map_or(true, |mut entries| entries.any(brings))
    }

    pub(super) fn rename(
        &mut self,
        operation: &Operation,
        from: &Entry,
        to: &Entry,
        flags: RenameFlags,
    ) -> Result<OpenedFile, NotPerformed> {
        let is_directory = from.kind == Some(FileType::Directory);
        if flags.contains(RenameFlags::EXCHANGE) {
            let is_gits = |entry: &Entry| self.git_role(&entry.path).is_some();
            if is_gits(from)
                || is_gits(to)
                || self.checkouts.has_below(&from.path)
                || self.checkouts.has_below(&to.path)
            {
                return Err(Errno::INVAL.into());
            }
        }
        self.adopt_if_completed(to)?;
        match self.git_role(&to.path) {
            None => {}
            Some(GitRole::DotGit) if is_directory => {
                let adopted =
                    git::adopt(open_no_symlinks(CWD, &from.path)?, &from.path, &self.rules);
                self.checked(&to.path, adopted)?;
            }
            Some(role)
                if from.kind == Some(FileType::RegularFile)
                    && !matches!(role, GitRole::Hooks | GitRole::Hook) =>
            {
                let renamed = git::rename_checked(role, from, to, &self.rules);
                self.checked(&to.path, renamed)??;
                return Ok(None);
            }
            Some(_) => return Err(self.deny(&to.path, RUNS_OUTSIDE)),
        }
        operation.perform()?;
        if is_directory {
            self.checkouts.moved(&from.path, &to.path);
        }
        Ok(None)
    }
}
