//! Finds the `.env` files that are made outside while the command runs. Those that it makes itself stay visible.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{names, raw_path};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct EnvFiles {
    /// Where one may appear: each project, and each directory that has one or a template of one.
    #[serde(with = "raw_path::list")]
    pub directories: Vec<PathBuf>,
    /// Those that were there at the start, hidden or not, and those that the command has made.
    #[serde(with = "raw_path::list")]
    pub known: Vec<PathBuf>,
    #[serde(skip)]
    last_listed: usize,
}

impl EnvFiles {
    pub fn may_be_one(&self, path: &Path) -> bool {
        path.file_name().is_some_and(names::is_env_file)
            && self.directories.iter().any(|directory| path.parent() == Some(directory))
    }

    /// The command has made `path`, or has removed it.
    pub fn note(&mut self, path: &Path, exists: bool) {
        if self.may_be_one(path) {
            self.known.retain(|known| known != path);
            self.known.extend(exists.then(|| path.to_owned()));
        }
    }

    pub fn is_quick_to_list(&self) -> bool {
        self.last_listed < 1000
    }

    pub fn take_new(&mut self) -> BTreeSet<PathBuf> {
        let entries =
            self.directories.iter().flat_map(|directory| directory.read_dir()).flatten().flatten();
        let mut listed = 0;
        let is_one = |entry: &std::fs::DirEntry| {
            names::is_env_file(&entry.file_name())
                && entry.file_type().is_ok_and(|kind| kind.is_file())
        };
        let new: BTreeSet<_> = entries
            .inspect(|_| listed += 1)
            .filter(is_one)
            .map(|entry| entry.path())
            .filter(|path| !self.known.contains(path))
            .collect();
        self.last_listed = listed;
        self.known.extend(new.iter().cloned());
        new
    }
}
