//! Finds `.env` files that are created from outside while the command runs, so that they can be
//! hidden. Files that the command creates stay visible.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{names, raw_path};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct EnvFiles {
    /// The directories to search: each project, and each directory that has a `.env` file or a
    /// template for one.
    #[serde(with = "raw_path::list")]
    pub directories: Vec<PathBuf>,
    /// The files that existed at the start, hidden or not, and the files that the command created.
    #[serde(with = "raw_path::list")]
    pub known: Vec<PathBuf>,
    #[serde(skip)]
    last_listed: usize,
}

impl EnvFiles {
    pub fn is_env_file(&self, path: &Path) -> bool {
        path.file_name().is_some_and(names::is_env_file)
            && self.directories.iter().any(|directory| path.parent() == Some(directory))
    }

    /// Records that the command has created or removed `path`.
    pub fn record(&mut self, path: &Path, exists: bool) {
        if self.is_env_file(path) {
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
