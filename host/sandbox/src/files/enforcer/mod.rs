//! Checks each operation against the rules, and performs it.

mod create;
mod remove;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use outbound_policy::FileAccess::{Read, Write};
use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::checkouts::Checkouts;
use super::git::{self, Checked, Draft, GitRole};
use super::watch::FileAction;
use super::{Entry, FileSummary, Operation, Rules, names, reopen};

/// The most denied paths that the summary lists.
const MAX_DENIED: usize = 64;
const MAX_DRAFTS: usize = 32;
const RUNS_OUTSIDE: &str =
    "other programs would run it outside the sandbox; to allow it, add --write with this path";

/// Operations are serialized, so nothing can be renamed between a check and its operation.
pub struct Enforcer {
    pub rules: Rules,
    checkouts: Checkouts,
    drafts: VecDeque<Draft>,
    summary: FileSummary,
}

/// Why an operation was not performed.
pub enum NotPerformed {
    Error(Errno),
    /// The guards must allow this action first. Then retry, with the action added to `allowed`.
    Ask(FileAction),
}

/// The file that an operation opened, if any.
type OpenedFile = Option<OwnedFd>;

impl Enforcer {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            checkouts: Checkouts::default(),
            drafts: VecDeque::new(),
            summary: FileSummary::default(),
        }
    }

    /// `makes_mount_points` reports whether the caller may be a nested sandbox. A nested sandbox
    /// creates missing protected names, empty and read-only, so that it can mount over them.
    pub fn perform(
        &mut self,
        operation: &Operation,
        allowed: &[FileAction],
        makes_mount_points: impl Fn() -> bool,
    ) -> Result<OpenedFile, NotPerformed> {
        let (gone, made) = operation.names();
        let opened = if let Operation::Open(file, _) | Operation::Link(file, _) = operation {
            Some(&*file.path)
        } else {
            None
        };
        if [opened, gone, made]
            .into_iter()
            .flatten()
            .any(|path| self.rules.env_files.is_env_file(path))
        {
            self.hide_new_env_files();
        }
        let outcome = self.check_and_perform(operation, allowed, makes_mount_points)?;
        gone.iter().for_each(|path| self.rules.env_files.record(path, false));
        made.iter().for_each(|path| self.rules.env_files.record(path, true));
        Ok(outcome)
    }

    pub fn hide_new_env_files(&mut self) {
        self.rules.hidden.extend(self.rules.env_files.take_new());
    }

    fn check_and_perform(
        &mut self,
        operation: &Operation,
        allowed: &[FileAction],
        makes_mount_points: impl Fn() -> bool,
    ) -> Result<OpenedFile, NotPerformed> {
        let ask = |rules: &Rules, access, path: &Path| match rules
            .watches
            .required_action(access, path, allowed)
        {
            Some(action) => Err(NotPerformed::Ask(action)),
            None => Ok(()),
        };
        match operation {
            Operation::Open(file, flags) => {
                let (reads, writes) = access_of(*flags);
                if writes && file.kind != FileType::Directory {
                    if is_regenerated(&file.path, &self.rules) {
                        return Ok(Some(git::empty_buffer()?));
                    }
                    if self.git_role(&file.path) == Some(GitRole::DotGit) {
                        self.check_not_read_only(&file.path)?;
                        ask(&self.rules, Write, &file.path)?;
                        return self.draft(
                            GitRole::DotGit,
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
                    if self.rules.git_credentials.contains(&file.path) {
                        return Ok(Some(git::without_credentials(reopen(
                            &file.handle,
                            OFlags::RDONLY,
                        )?)?));
                    }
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

    /// Checks a change of mode or owner. This is allowed on git's configuration, because git
    /// changes that file's mode to test whether modes work.
    pub fn check_attributes(&mut self, path: &Path) -> Result<(), NotPerformed> {
        match self.git_role(path) {
            Some(GitRole::Hook) => self.check_write(path),
            _ => self.check_not_read_only(path),
        }
    }

    fn check_write(&mut self, path: &Path) -> Result<(), NotPerformed> {
        self.check_not_read_only(path)?;
        self.check_name(path)?;
        match self.git_role(path) {
            None | Some(GitRole::Hooks) => Ok(()),
            Some(_) => Err(self.deny(path, RUNS_OUTSIDE)),
        }
    }

    /// Checks the watches for a named pipe, which the calling code opens itself.
    pub fn check_fifo_watches(
        &self,
        path: &Path,
        flags: OFlags,
        allowed: &[FileAction],
    ) -> Result<(), NotPerformed> {
        let (reads, writes) = access_of(flags);
        let accesses = [reads.then_some(Read), writes.then_some(Write)];
        let action = accesses
            .into_iter()
            .flatten()
            .find_map(|access| self.rules.watches.required_action(access, path, allowed));
        action.map_or(Ok(()), |action| Err(NotPerformed::Ask(action)))
    }

    pub fn has_drafts(&self) -> bool {
        !self.drafts.is_empty()
    }

    pub fn update_drafts(&mut self) {
        for mut draft in std::mem::take(&mut self.drafts) {
            let updated = draft.update(&self.rules);
            if self.checked(&draft.path, updated).is_ok() && draft.is_recent() {
                self.drafts.push_back(draft);
            }
        }
    }

    /// Records a denial for the summary.
    pub fn deny(&mut self, path: &Path, why: &str) -> NotPerformed {
        if self.summary.denied.len() < MAX_DENIED {
            self.summary.denied.insert((path.display().to_string(), why.to_owned()));
        }
        Errno::ACCESS.into()
    }

    /// Call this only after the command has ended.
    pub fn finish(&mut self) -> FileSummary {
        self.update_drafts();
        FileSummary {
            renamed: self.checkouts.rename_untrusted(),
            ..std::mem::take(&mut self.summary)
        }
    }

    fn draft(
        &mut self,
        role: GitRole,
        path: &Path,
        file: OwnedFd,
    ) -> Result<OpenedFile, NotPerformed> {
        let (draft, buffer) = Draft::new(role, path, file.into())?;
        if self.drafts.len() == MAX_DRAFTS {
            self.drafts.pop_front();
        }
        self.drafts.push_back(draft);
        Ok(Some(buffer))
    }

    /// A `.git` file may point only inside a `.git` directory, so no symlink there may lead back
    /// out.
    fn check_symlink(&mut self, path: &Path, target: Option<&Path>) -> Result<(), NotPerformed> {
        self.check_not_pinned(path)?;
        // Git creates a link to this target to test whether symlinks work.
        let stays = |target: &Path| target == "testing";
        let leads_to_name = self.rules.project_of(path).is_some()
            && path
                .file_name()
                .is_some_and(|name| names::is_parent_of_protected(name, &self.rules.names))
            && !path.iter().any(names::is_package_directory);
        match leads_to_name
            || git::is_below_dot_git(path)
                && self.rules.protects_git_in(path)
                && !target.is_some_and(stays)
        {
            true => Err(self.deny(path, RUNS_OUTSIDE)),
            false => Ok(()),
        }
    }

    fn adopt_if_completed(&mut self, entry: &Entry) -> Result<(), NotPerformed> {
        let is_due =
            git::completes_repository(&entry.path) && self.rules.protects_git_in(&entry.path);
        let Some(directory) = entry.path.parent().filter(|_| is_due) else { return Ok(()) };
        let adopted = git::adopt(&entry.directory, directory, &self.rules);
        self.checked(&entry.path, adopted)
    }

    fn git_role(&self, path: &Path) -> Option<GitRole> {
        self.rules.protects_git_in(path).then(|| git::role(path))?
    }

    fn check_name(&mut self, path: &Path) -> Result<(), NotPerformed> {
        match self.rules.protected_name(path) {
            Some(name) if !self.checkouts.admit(name, &self.rules) => {
                Err(self.deny(path, RUNS_OUTSIDE))
            }
            _ => Ok(()),
        }
    }

    /// Fails with the same error as a read-only mount, except that git's files get a denial.
    fn check_not_read_only(&mut self, path: &Path) -> Result<(), NotPerformed> {
        match self.rules.is_read_only(path) {
            true if self.git_role(path).is_some() => Err(self.deny(path, RUNS_OUTSIDE)),
            true => Err(Errno::ROFS.into()),
            false => Ok(()),
        }
    }

    fn check_not_pinned(&mut self, path: &Path) -> Result<(), NotPerformed> {
        if !self.rules.pinned.iter().any(|pinned| pinned.as_os_str() == path.as_os_str()) {
            return Ok(());
        } else if let Some(file) = self
            .rules
            .env_files
            .known
            .iter()
            .find(|file| file.starts_with(path) && self.rules.is_hidden(file))
        {
            let name = file.file_name().unwrap_or_default().display();
            self.deny(
                path,
                &format!("it holds a hidden {name}; move or remove it from outside the sandbox"),
            );
        }
        Err(Errno::BUSY.into())
    }

    fn checked<T>(&mut self, path: &Path, result: Checked<T>) -> Result<T, NotPerformed> {
        result.map_err(|why| self.deny(path, &why))
    }
}

/// Returns `(reads, writes)`.
fn access_of(flags: OFlags) -> (bool, bool) {
    let mode = flags & OFlags::ACCMODE;
    (mode != OFlags::WRONLY, mode != OFlags::RDONLY || flags.contains(OFlags::TRUNC))
}

/// Whether a tool regenerates this protected file. Writes to it succeed, but are discarded.
fn is_regenerated(path: &Path, rules: &Rules) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(names::REGENERATED))
        && rules.protected_name(path).is_some()
}

impl From<Errno> for NotPerformed {
    fn from(error: Errno) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for NotPerformed {
    fn from(error: io::Error) -> Self {
        Self::Error(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}
