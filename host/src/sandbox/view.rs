//! The files as the command sees them.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::covers::{Cover, Covers, EMPTY, write_public};
use super::diagnosis;
use super::mounts::{NONE, make_read_only, new_proc, new_tmpfs};
use super::root::Root;
use super::syscalls::Paths;
use crate::files::{Rules, open_exactly, raw_path};

/// Paths are absolute and free of symbolic links.
#[derive(Default, Deserialize, Serialize)]
pub struct View {
    /// Without one, the command has all of the machine's files.
    pub root: Option<Root>,
    /// A directory that is replaced by one with only `files` in it.
    #[serde(with = "raw_path")]
    pub stage: PathBuf,
    #[serde(skip)]
    pub files: Vec<(String, Content)>,
    pub covers: Vec<(OsString, Cover)>,
    /// What is watched for reads. Executing a file reads it too, so that waits until a read is allowed.
    #[serde(with = "raw_path::list")]
    pub not_executable: Vec<PathBuf>,
    pub rules: Rules,
}

impl View {
    /// Arranges the calling thread's mount namespace, which must be new.
    pub(super) fn arrange(self) -> Result<(Rules, Covers, Result<Paths>)> {
        let refused = |error| diagnosis::refused(diagnosis::MOUNT, error);
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).map_err(refused)?;
        let working_directory = std::env::current_dir().ok();
        match &self.root {
            Some(root) => root.enter(&self.stage)?,
            // The old one shows other processes, whose memory the user namespace still protects.
            None => drop(new_proc("/proc".as_ref())),
        }
        new_tmpfs(&self.stage, 0o755).map_err(refused)?;
        fs::write(self.stage.join(EMPTY), "")?;
        for (name, content) in self.files {
            write_public(&self.stage.join(name), content.0.into())?;
        }
        make_read_only(open_exactly(CWD, &self.stage)?, false)?;

        let mut covers = Covers::new(self.stage, self.covers, self.not_executable, &self.rules)?;
        let paths = Paths::new(self.root.is_some());
        covers.apply_all()?;
        // The one that was entered earlier would still lead under the covers.
        let is_replaced = |directory: &PathBuf| self.root.is_some() || covers.is_over(directory);
        if let Some(directory) = working_directory.filter(is_replaced) {
            std::env::set_current_dir(&directory).with_context(|| {
                let directory = directory.display();
                format!("the working directory {directory} is hidden; start from another, or --expose it")
            })?;
        }
        Ok((self.rules, covers, paths))
    }
}
