//! The checks for creating a file, directory or link.

use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::{Enforcer, NotPerformed, OpenedFile, RUNS_OUTSIDE, is_regenerated};
use crate::files::git::GitRole;
use crate::files::{Entry, Existing, OUTSIDE_THE_PROJECT, Operation, git, names};

impl Enforcer {
    /// Returns a file if this function has already handled the creation.
    pub(super) fn create(
        &mut self,
        operation: &Operation,
        entry: &Entry,
        makes_mount_points: impl Fn() -> bool,
    ) -> Result<OpenedFile, NotPerformed> {
        let path = &*entry.path;
        self.check_not_read_only(path)?;
        if self.rules.beside_projects.iter().any(|beside| path.parent() == Some(beside)) {
            return Err(self.deny(path, OUTSIDE_THE_PROJECT));
        }
        let is_directory = matches!(operation, Operation::MakeDirectory(..));
        match (operation, self.rules.protected_name(path)) {
            (_, None) => {}
            (Operation::Create(..), _) if is_regenerated(path, &self.rules) => {
                return Ok(Some(git::empty_buffer()?));
            }
            (_, Some(name)) if self.checkouts.admit(name, &self.rules) => {}
            (Operation::Create(_, _, mode), _)
                if !mode.contains(Mode::WUSR) && makes_mount_points() =>
            {
                return Ok(Some(entry.create(OFlags::RDONLY, *mode)?));
            }
            _ if is_directory && (holds_work_areas(path) || makes_mount_points()) => {}
            _ => return Err(self.deny(path, RUNS_OUTSIDE)),
        }
        match operation {
            Operation::Link(Existing { path: from, .. }, _) => {
                self.check_write(from)?;
                self.rules.watches.check_link(from, path)?;
            }
            Operation::Symlink(target, _) => self.check_symlink(path, Some(target))?,
            _ => {}
        }
        self.adopt_if_completed(entry)?;
        let role = self.git_role(path);
        match (operation, role) {
            (_, None) => return Ok(None),
            (_, Some(GitRole::DotGit | GitRole::Hooks | GitRole::Config)) if is_directory => {}
            (_, Some(GitRole::CommonDirectory)) if !git::is_worktree_commondir(path) => {
                return Err(self.deny(path, RUNS_OUTSIDE));
            }
            (
                Operation::Create(..),
                Some(GitRole::DotGit | GitRole::Config | GitRole::CommonDirectory),
            ) => {}
            _ => return Err(self.deny(path, RUNS_OUTSIDE)),
        }
        if role == Some(GitRole::DotGit) {
            self.checkouts.add(path, &self.rules);
        }
        let (Operation::Create(_, _, mode), Some(role)) = (operation, role) else {
            return Ok(None);
        };
        self.draft(role, path, entry.create(OFlags::WRONLY, *mode)?)
    }
}

fn holds_work_areas(path: &Path) -> bool {
    names::WORK_AREAS
        .iter()
        .filter_map(|area| Path::new(area).parent())
        .any(|parent| path.ends_with(parent))
}
