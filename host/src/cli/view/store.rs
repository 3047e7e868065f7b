//! What is kept for each project between runs, where no command can reach it as such.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::git::Git;
use crate::cli::directories::make_private;
use crate::crypto;

pub struct Store(PathBuf);

impl Store {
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

    /// Those of `files` that git does not track. A command can have git track any file, so one that has been
    /// hidden before counts as tracked only when git has its very content.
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
