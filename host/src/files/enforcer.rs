//! Checks each operation against the rules, and performs it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use outbound_policy::FileAccess::{Read, Write};
use rustix::fs::{CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::checkouts::Checkouts;
use super::git::{self, Checked, Draft, Role};
use super::watch::Action;
use super::{Entry, Existing, Operation, Rules, Summary, names, open_exactly, reopen};

/// Paths in the summary.
const MAX_DENIED: usize = 64;
const MAX_DRAFTS: usize = 32;
const RUNS_OUTSIDE: &str =
    "other programs would run it outside the sandbox; to allow it, add --write with this path";

/// It takes one operation at a time, so nothing is renamed between a check and its operation.
pub struct Enforcer {
    pub rules: Rules,
    checkouts: Checkouts,
    drafts: VecDeque<Draft>,
    summary: Summary,
}

/// Why an operation was not performed.
pub enum Stop {
    Error(Errno),
    /// The guards must allow this first. Then try again, with it among the allowed.
    Ask(Action),
}

/// What an operation gives: a file, if it opens one.
type Outcome = Option<OwnedFd>;

impl Enforcer {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            checkouts: Checkouts::default(),
            drafts: VecDeque::new(),
            summary: Summary::default(),
        }
    }

    /// `makes_mount_points` says whether the caller may be a nested sandbox. Those create the protected
    /// names that are missing, empty and read-only, to mount over them.
    pub fn perform(
        &mut self,
        operation: &Operation,
        allowed: &[Action],
        makes_mount_points: impl Fn() -> bool,
    ) -> Result<Outcome, Stop> {
        self.finish_drafts();
        let ask =
            |rules: &Rules, access, path: &Path| match rules.watches.unasked(access, path, allowed)
            {
                Some(action) => Err(Stop::Ask(action)),
                None => Ok(()),
            };
        match operation {
            Operation::Open(file, flags) => {
                let (reads, writes) = access_of(*flags);
                if writes && file.kind != FileType::Directory {
                    if is_regenerated(&file.path, &self.rules) {
                        return Ok(Some(git::empty_buffer()?));
                    }
                    if self.git_role(&file.path) == Some(Role::DotGit) {
                        self.check_not_read_only(&file.path)?;
                        ask(&self.rules, Write, &file.path)?;
                        return self.draft(
                            Role::DotGit,
                            &file.path,
                            reopen(&file.handle, OFlags::WRONLY)?,
                        );
                    }
                    self.check_write(&file.path)?;
                    ask(&self.rules, Write, &file.path)?;
                }
                if reads && file.kind != FileType::Directory {
                    if self.rules.is_hidden(&file.path) {
                        return Ok(Some(reopen(git::empty_buffer()?, OFlags::RDONLY)?));
                    }
                    ask(&self.rules, Read, &file.path)?;
                }
            }
            Operation::Rename(from, to, flags) => {
                from.kind.ok_or(Errno::NOENT)?;
                if to.kind.is_some() && flags.contains(RenameFlags::NOREPLACE) {
                    return Err(Errno::EXIST.into());
                }
                self.check_move(from, to)?;
                if flags.contains(RenameFlags::EXCHANGE) {
                    self.check_move(to, from)?;
                }
                ask(&self.rules, Write, &from.path).and(ask(&self.rules, Write, &to.path))?;
                return self.rename(operation, from, to, *flags);
            }
            Operation::Remove(entry, _) => {
                entry.kind.ok_or(Errno::NOENT)?;
                if is_regenerated(&entry.path, &self.rules) {
                    return Ok(None);
                }
                self.check_remove(entry)?;
                ask(&self.rules, Write, &entry.path)?;
            }
            Operation::Create(entry, ..)
            | Operation::MakeDirectory(entry, _)
            | Operation::MakeNode(entry, ..)
            | Operation::Symlink(_, entry)
            | Operation::Link(_, entry) => {
                entry.kind.map_or(Ok(()), |_| Err(Errno::EXIST))?;
                ask(&self.rules, Write, &entry.path)?;
                if let Some(file) = self.create(operation, entry, makes_mount_points)? {
                    return Ok(Some(file));
                }
            }
        }
        Ok(operation.perform()?)
    }

    /// For a change of mode or owner. Git tries one on its configuration, to see whether modes work.
    pub fn check_attributes(&mut self, path: &Path) -> Result<(), Stop> {
        match self.git_role(path) {
            Some(Role::Hook) => self.check_write(path),
            _ => self.check_not_read_only(path),
        }
    }

    fn check_write(&mut self, path: &Path) -> Result<(), Stop> {
        self.check_not_read_only(path)?;
        self.check_name(path)?;
        match self.git_role(path) {
            None | Some(Role::Hooks) => Ok(()),
            Some(_) => Err(self.deny(path, RUNS_OUTSIDE)),
        }
    }

    pub fn has_drafts(&self) -> bool {
        !self.drafts.is_empty()
    }

    pub fn finish_drafts(&mut self) {
        for mut draft in std::mem::take(&mut self.drafts) {
            match draft.finish(&self.rules) {
                None => self.drafts.push_back(draft),
                Some(result) => drop(self.checked(&draft.path, result)),
            }
        }
    }

    /// Notes a denial for the summary.
    pub fn deny(&mut self, path: &Path, why: &str) -> Stop {
        if self.summary.denied.len() < MAX_DENIED {
            self.summary.denied.entry(path.display().to_string()).or_insert_with(|| why.to_owned());
        }
        Errno::ACCESS.into()
    }

    /// The command must have ended.
    pub fn finish(&mut self) -> Summary {
        self.finish_drafts();
        Summary { renamed: self.checkouts.rename_untrusted(), ..std::mem::take(&mut self.summary) }
    }

    /// Returns a file if it has made the entry itself.
    fn create(
        &mut self,
        operation: &Operation,
        entry: &Entry,
        makes_mount_points: impl Fn() -> bool,
    ) -> Result<Outcome, Stop> {
        let path = &*entry.path;
        self.check_not_read_only(path)?;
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
            _ if is_directory && (holds_worktrees(path) || makes_mount_points()) => {}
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
            (_, Some(Role::DotGit | Role::Hooks | Role::Config)) if is_directory => {}
            (_, Some(Role::CommonDirectory)) if !git::is_worktrees(path) => {
                return Err(self.deny(path, RUNS_OUTSIDE));
            }
            (Operation::Create(..), Some(Role::DotGit | Role::Config | Role::CommonDirectory)) => {}
            _ => return Err(self.deny(path, RUNS_OUTSIDE)),
        }
        if role == Some(Role::DotGit) {
            self.checkouts.add(path, &self.rules);
        }
        let (Operation::Create(_, _, mode), Some(role)) = (operation, role) else {
            return Ok(None);
        };
        self.draft(role, path, entry.create(OFlags::WRONLY, *mode)?)
    }

    fn draft(&mut self, role: Role, path: &Path, file: OwnedFd) -> Result<Outcome, Stop> {
        let (draft, buffer) = Draft::new(role, path, file.into())?;
        if self.drafts.len() == MAX_DRAFTS {
            self.drafts.pop_front();
        }
        self.drafts.push_back(draft);
        Ok(Some(buffer))
    }

    fn check_remove(&mut self, Entry { path, kind, .. }: &Entry) -> Result<(), Stop> {
        self.check_not_read_only(path)?;
        if *kind == Some(FileType::Symlink) {
            self.check_not_pinned(path)?;
        }
        // Removing plants nothing, so only the project's own settings are kept, and no empty mount point.
        let is_empty =
            || path.symlink_metadata().is_ok_and(|found| found.is_dir() || found.len() == 0);
        let is_own_name = self
            .rules
            .protected_name(path)
            .is_some_and(|name| name.parent() == self.rules.project_of(path));
        let is_own_setting = |own: &std::path::PathBuf| {
            path == own || path.parent() == Some(own) || path.starts_with(own.join("hooks"))
        };
        let is_own_git =
            self.rules.repositories.iter().any(is_own_setting) && self.git_role(path).is_some();
        match (is_own_name || is_own_git) && !is_empty() {
            true => Err(self.deny(path, "it is one of the project's protected settings")),
            false => Ok(()),
        }
    }

    /// All but what depends on the content of a file that becomes git's.
    fn check_move(&mut self, from: &Entry, to: &Entry) -> Result<(), Stop> {
        for path in [&from.path, &to.path] {
            self.check_not_read_only(path)?;
            self.check_not_pinned(path)?;
            self.check_name(path)?;
        }
        if self.git_role(&from.path).is_some_and(|role| role != Role::DotGit) {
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
        // The caller can copy it, and then each file is checked.
        let depth_in_git = |path: &Path| path.iter().rev().position(|part| part == git::DOT_GIT);
        let enters_git = match (depth_in_git(&from.path), depth_in_git(&to.path)) {
            (None, Some(_)) => true,
            // What its relative paths lead to would change.
            (Some(from @ 1..), to) => to.is_none_or(|to| to < from),
            _ => false,
        };
        let was_unchecked = self.rules.project_of(&from.path).is_none()
            || from.path.iter().any(names::holds_packages)
            || names::leads_to_protected(&to.name, &self.rules.names);
        let is_checked =
            self.rules.project_of(&to.path).is_some() && !to.path.iter().any(names::holds_packages);
        match enters_git && self.rules.protects_git_in(&to.path)
            || was_unchecked && is_checked && self.brings_protected_name(&from.path, &to.path)
        {
            true => Err(Errno::XDEV.into()),
            false => Ok(()),
        }
    }

    fn brings_protected_name(&self, from: &Path, to: &Path) -> bool {
        let brings = |entry: io::Result<std::fs::DirEntry>| {
            let Ok(entry) = entry else { return true };
            let to = to.join(entry.file_name());
            self.rules.protected_name(&to).is_some()
                || entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && self.brings_protected_name(&entry.path(), &to)
        };
        from.read_dir().map_or(true, |mut entries| entries.any(brings))
    }

    fn rename(
        &mut self,
        operation: &Operation,
        from: &Entry,
        to: &Entry,
        flags: RenameFlags,
    ) -> Result<Outcome, Stop> {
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
            Some(Role::DotGit) if is_directory => {
                let adopted = git::adopt(open_exactly(CWD, &from.path)?, &from.path, &self.rules);
                self.checked(&to.path, adopted)?;
            }
            Some(role)
                if from.kind == Some(FileType::RegularFile)
                    && !matches!(role, Role::Hooks | Role::Hook) =>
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

    /// A `.git` file may only lead below a `.git` directory, so nothing may lead out of one again.
    fn check_symlink(&mut self, path: &Path, target: Option<&Path>) -> Result<(), Stop> {
        self.check_not_pinned(path)?;
        let stays = |target: &Path| {
            matches!(target.components().collect::<Vec<_>>()[..], [Component::Normal(_)])
        };
        let leads_to_name = self.rules.project_of(path).is_some()
            && path
                .file_name()
                .is_some_and(|name| names::leads_to_protected(name, &self.rules.names))
            && !path.iter().any(names::holds_packages);
        match leads_to_name
            || git::is_below_dot_git(path)
                && self.rules.protects_git_in(path)
                && !target.is_some_and(stays)
        {
            true => Err(self.deny(path, RUNS_OUTSIDE)),
            false => Ok(()),
        }
    }

    fn adopt_if_completed(&mut self, entry: &Entry) -> Result<(), Stop> {
        let is_due =
            git::completes_repository(&entry.path) && self.rules.protects_git_in(&entry.path);
        let Some(directory) = entry.path.parent().filter(|_| is_due) else { return Ok(()) };
        let adopted = git::adopt(&entry.directory, directory, &self.rules);
        self.checked(&entry.path, adopted)
    }

    fn git_role(&self, path: &Path) -> Option<Role> {
        self.rules.protects_git_in(path).then(|| git::role(path))?
    }

    fn check_name(&mut self, path: &Path) -> Result<(), Stop> {
        match self.rules.protected_name(path) {
            Some(name) if !self.checkouts.admit(name, &self.rules) => {
                Err(self.deny(path, RUNS_OUTSIDE))
            }
            _ => Ok(()),
        }
    }

    /// These fail as they would on a mount.
    fn check_not_read_only(&mut self, path: &Path) -> Result<(), Stop> {
        match self.rules.is_read_only(path) {
            true if self.git_role(path).is_some() => Err(self.deny(path, RUNS_OUTSIDE)),
            true => Err(Errno::ROFS.into()),
            false => Ok(()),
        }
    }

    fn check_not_pinned(&self, path: &Path) -> Result<(), Stop> {
        let is_pinned =
            self.rules.pinned.iter().any(|pinned| pinned.as_os_str() == path.as_os_str());
        if is_pinned { Err(Errno::BUSY.into()) } else { Ok(()) }
    }

    fn checked<T>(&mut self, path: &Path, result: Checked<T>) -> Result<T, Stop> {
        result.map_err(|why| self.deny(path, &why))
    }
}

/// Whether it reads, and whether it writes.
fn access_of(flags: OFlags) -> (bool, bool) {
    let mode = flags & OFlags::ACCMODE;
    (mode != OFlags::WRONLY, mode != OFlags::RDONLY || flags.contains(OFlags::TRUNC))
}

/// Writes to these succeed, and are discarded.
fn is_regenerated(path: &Path, rules: &Rules) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(names::REGENERATED))
        && rules.protected_name(path).is_some()
}

fn holds_worktrees(path: &Path) -> bool {
    Path::new(names::WORKTREES).parent().is_some_and(|parent| path.ends_with(parent))
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Error(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}
