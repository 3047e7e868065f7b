//! The directories that `outbound` uses for itself.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The cache of compiled handlers, inside a state or cache directory.
pub const COMPILED: &str = "compiled";

/// Those of one `run`.
pub struct Directories {
    /// The user's cache directory. Inside every sandbox it is replaced, and holds the CA.
    pub stage: PathBuf,
    /// The same, as it was reached, links and all.
    pub stage_as_named: PathBuf,
    /// For compiled handlers. Without one they are compiled at each start.
    pub cache: Option<PathBuf>,
    /// Made if need be, so that it is hidden even from a run that starts before `serve` does.
    pub default_state: Option<PathBuf>,
    /// Holds each project's own home directory.
    pub projects: PathBuf,
}

impl Directories {
    pub fn prepare(state: Option<&Path>) -> Result<Self> {
        let in_state = |state: &Path| {
            make_private(state)
                .with_context(|| format!("--state-dir: cannot use {}", state.display()))
        };
        let state = state.map(in_state).transpose()?;

        let default_state =
            state_or_default(None).ok().filter(|default| make_private(default).is_ok());
        let data =
            own_below("XDG_DATA_HOME", ".local/share").and_then(|data| make_private(&data).ok());
        let projects = |stage: &Path| data.as_deref().unwrap_or(stage).join("projects");
        let usual = own_below("XDG_CACHE_HOME", ".cache");
        if let Some((stage, stage_as_named)) =
            usual.and_then(|usual| Some((make_private(&usual).ok()?, usual)))
        {
            let cache = Some(state.as_ref().unwrap_or(&stage).join(COMPILED));
            return Ok(Self {
                projects: projects(&stage),
                stage,
                stage_as_named,
                cache,
                default_state,
            });
        }
        // No native code is kept here: the sandboxes of this user's other runs do not hide it.
        let spare = std::env::temp_dir().join(format!("outbound-{}", nix::unistd::geteuid()));
        let stage = make_private(&spare).with_context(|| {
            format!(
                "cannot use {}; set HOME or XDG_CACHE_HOME to a directory of your own",
                spare.display()
            )
        })?;
        Ok(Self {
            projects: projects(&stage),
            stage,
            stage_as_named: spare,
            default_state,
            cache: state.map(|state| state.join(COMPILED)),
        })
    }
}

pub fn state_or_default(given: Option<&Path>) -> Result<PathBuf> {
    let state = given.map(Path::to_owned).or_else(|| own_below("XDG_STATE_HOME", ".local/state"));
    state.context("there is no home directory; give --state-dir")
}

fn own_below(variable: &str, in_home: &str) -> Option<PathBuf> {
    let base = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(in_home)))?.join("outbound"))
}

/// Makes sure of a directory that only this user can write to, and returns its real path.
pub fn make_private(directory: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let real = directory.canonicalize()?;
    let is_own = |metadata: fs::Metadata| metadata.uid() == nix::unistd::geteuid().as_raw();
    if !(is_own(directory.symlink_metadata()?) && is_own(real.metadata()?)) {
        return Err(io::Error::other("it belongs to another user; choose a directory of your own"));
    }
    if real.metadata()?.mode() & 0o002 != 0 {
        return Err(io::Error::other(
            "anyone can write to it; choose a directory of your own, or `chmod o-w` it",
        ));
    }
    Ok(real)
}
