//! Per-project data that persists between runs, in a directory that commands cannot access
//! directly.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outbound_common::crypto;

use super::git::Git;
use crate::directories::make_private;

pub struct ProjectData(PathBuf);

impl ProjectData {
    pub fn of(project: &Path, among: &Path) -> Self {
        let name = project.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
            .take(40)
            .collect();
        Self(
            among.join(format!("{name}-{}", &crypto::sha256(project.as_os_str().as_bytes())[..16])),
        )
    }

    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let directory = self.0.join(name);
        make_private(&directory).with_context(|| format!("cannot use {}", directory.display()))
    }

    /// Returns the `files` that git does not track. A command can make git track any file, so a
    /// file that was hidden before counts as tracked only if git has its exact content.
    pub fn untracked(&self, files: &[&PathBuf], git: &Git) -> Result<Vec<PathBuf>> {
        let record = self.0.join("hidden");
        let before = fs::read(&record).unwrap_or_default();
        let was_hidden = |file: &Path| {
            before.split(|&byte| byte == 0).any(|path| OsStr::from_bytes(path) == file)
        };
        let is_untracked = |file: &&PathBuf| {
            git.tracked_content(file)
                .is_none_or(|content| was_hidden(file) && fs::read(file).ok() != Some(content))
        };
        let untracked: Vec<PathBuf> = files.iter().copied().filter(is_untracked).cloned().collect();
        if !untracked.iter().all(|file| was_hidden(file)) {
            let names: Vec<_> = untracked.iter().map(|file| file.as_os_str().as_bytes()).collect();
            fs::write(self.directory("")?.join("hidden"), names.join(&0))?;
        }
        Ok(untracked)
    }
}
