//! File rules that mounts cannot express: names that may not be created, git's configuration, and
//! watched paths, where every open is an action for the guards.
//!
//! [`Enforcer`] checks an operation and performs it. Under `run` the operations come from
//! intercepted system calls (`process::syscalls`), and in a container from a FUSE file system
//! ([`fuse`]).

mod checkouts;
mod enforcer;
mod env_files;
pub mod fuse;
pub mod git;
pub mod git_config;
pub mod git_credentials;
pub mod names;
mod operation;
pub mod raw_path;
pub mod watch;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use outbound_policy::FileAccess;
use serde::{Deserialize, Serialize};

pub use self::enforcer::{Enforcer, NotPerformed};
use self::env_files::EnvFiles;
pub use self::operation::{Entry, Existing, Operation, open_no_symlinks, path_of, reopen};
use self::watch::Watches;

const OUTSIDE_THE_PROJECT: &str = "it is outside the project, where you would not find it; to allow it, add --write with an existing directory";

/// Paths are absolute and contain no symlinks, except for the last component of a pinned path.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Rules {
    /// Writable directories in which [protected names](names) and git's settings cannot be changed.
    #[serde(with = "raw_path::list")]
    pub projects: Vec<PathBuf>,
    /// Writable directories in which only git's settings are protected.
    #[serde(with = "raw_path::list")]
    pub homes: Vec<PathBuf>,
    /// The git directories of the projects themselves.
    #[serde(with = "raw_path::list")]
    pub repositories: Vec<PathBuf>,
    /// The remotes that those repositories had at the start, such as `remote.origin`.
    pub remotes: Vec<String>,
    /// Git's records of worktrees that the command cannot see, which `git worktree prune` would
    /// treat as deleted.
    #[serde(with = "raw_path::list")]
    pub other_worktrees: Vec<PathBuf>,
    /// Parent directories of projects that exist only inside the sandbox, so that a file created in
    /// one would be lost.
    #[serde(with = "raw_path::list")]
    pub beside_projects: Vec<PathBuf>,
    /// Additional protected names, relative to any work tree, such as the value of
    /// `core.hooksPath`.
    #[serde(with = "raw_path::list")]
    pub names: Vec<PathBuf>,
    /// Protected paths in a project that the user has made writable.
    #[serde(with = "raw_path::list")]
    pub unprotected: Vec<PathBuf>,
    #[serde(with = "raw_path::list")]
    pub read_only: Vec<PathBuf>,
    /// Writable paths inside `read_only` paths.
    #[serde(with = "raw_path::list")]
    pub writable: Vec<PathBuf>,
    #[serde(with = "raw_path::list")]
    pub hidden: Vec<PathBuf>,
    /// The files of secrets, as configured. Whichever file such a path currently resolves to is
    /// hidden.
    #[serde(with = "raw_path::list")]
    pub secret_files: Vec<PathBuf>,
    /// Git configuration files with credentials, which are [blanked](git_credentials).
    #[serde(with = "raw_path::list")]
    pub git_credentials: Vec<PathBuf>,
    /// Paths that stay visible inside a hidden directory.
    #[serde(with = "raw_path::list")]
    pub exposed: Vec<PathBuf>,
    /// Directories and links that cannot be moved or replaced, because other rules depend on their paths.
    #[serde(with = "raw_path::list")]
    pub pinned: Vec<PathBuf>,
    /// Whether one of the user's files is hidden inside a visible directory.
    pub hides_single_files: bool,
    pub env_files: EnvFiles,
    pub watches: Watches,
}

/// The report that the user sees when the command has ended.
#[derive(Default, Deserialize, Serialize)]
pub struct FileSummary {
    /// Each denied path, with the reason.
    pub denied: BTreeSet<(String, String)>,
    /// Protected names that the command created in a new checkout, and what each was renamed to.
    pub renamed: Vec<(String, Result<String, String>)>,
}

impl Rules {
    pub fn is_hidden(&self, path: &Path) -> bool {
        let is_exposed = |hidden: &PathBuf| {
            self.exposed.iter().any(|shown| shown.starts_with(hidden) && path.starts_with(shown))
        };
        let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
        let is_secret = |secret: &PathBuf| {
            let secret = secret.metadata().map(identity);
            secret.is_ok_and(|secret| {
                path.symlink_metadata().map(identity).is_ok_and(|own| own == secret)
            })
        };
        self.hidden.iter().any(|hidden| is_below(path, hidden) && !is_exposed(hidden))
            || self.secret_files.iter().any(is_secret)
    }

    fn is_hidden_env_file(&self, path: &Path) -> bool {
        self.env_files.known.iter().any(|known| known == path) && self.is_hidden(path)
    }

    /// Whether opens for reading must be intercepted. A mount is not enough to hide a file, because
    /// it is dropped when an editor or a key rotation replaces the file from outside.
    pub(crate) fn checks_reads(&self) -> bool {
        self.watches.has(FileAccess::Read)
            || self.hides_single_files
            || !self.secret_files.is_empty()
            || !self.git_credentials.is_empty()
    }

    fn is_read_only(&self, path: &Path) -> bool {
        let innermost = |all: &[PathBuf]| {
            all.iter()
                .filter(|above| is_below(path, above))
                .map(|above| above.as_os_str().len())
                .max()
        };
        innermost(&self.read_only) > innermost(&self.writable) || self.is_hidden(path)
    }

    /// The innermost project that contains `path`, unless `path` is unprotected.
    fn project_of(&self, path: &Path) -> Option<&Path> {
        let around = self.projects.iter().filter(|project| is_below(path, project));
        around.max().filter(|_| !is_within(path, &self.unprotected)).map(PathBuf::as_path)
    }

    /// The protected name that `path` is, or is inside.
    fn protected_name<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let below = path.strip_prefix(self.project_of(path)?).ok()?;
        path.ancestors().nth(names::depth_below_protected(below, &self.names)?)
    }

    fn protects_git_in(&self, path: &Path) -> bool {
        self.project_of(path).is_some()
            || is_within(path, &self.homes) && !is_within(path, &self.unprotected)
    }
}

pub fn is_within(path: &Path, directories: &[PathBuf]) -> bool {
    directories.iter().any(|directory| is_below(path, directory))
}

/// Like `starts_with`, but several times faster. Paths must have no `.` component and no doubled or
/// trailing slash.
fn is_below(path: &Path, directory: &Path) -> bool {
    let (path, directory) =
        (path.as_os_str().as_encoded_bytes(), directory.as_os_str().as_encoded_bytes());
    path.strip_prefix(directory)
        .is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/') || directory == b"/")
}
