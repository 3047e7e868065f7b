//! The directories that `run` uses for itself.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct Directories {
    /// The user's cache directory. Inside every sandbox it is replaced, and holds the CA.
    pub stage: PathBuf,
    /// The same, as it was reached, links and all.
    pub stage_as_named: PathBuf,
    /// For compiled handlers. Without one they are compiled at each start.
    pub cache: Option<PathBuf>,
}

impl Directories {
    pub fn prepare(state: Option<&Path>) -> Result<Self> {
        let in_state = |state: &Path| {
            make_private(state)
                .with_context(|| format!("--state-dir: cannot use {}", state.display()))
        };
        let state = state.map(in_state).transpose()?;

        let base =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = base
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .map(|base| base.join("outbound"));
        if let Some((stage, stage_as_named)) =
            usual.and_then(|usual| Some((make_private(&usual).ok()?, usual)))
        {
            let cache = Some(state.as_ref().unwrap_or(&stage).join("compiled"));
            return Ok(Self { stage, stage_as_named, cache });
        }
        // No native code is kept here: the sandboxes of this user's other runs do not hide it.
        let spare = std::env::temp_dir().join(format!("outbound-{}", nix::unistd::geteuid()));
        let stage = make_private(&spare).with_context(|| {
            format!(
                "cannot use {}; set HOME or XDG_CACHE_HOME to a directory of your own",
                spare.display()
            )
        })?;
        Ok(Self { stage, stage_as_named: spare, cache: state.map(|state| state.join("compiled")) })
    }
}

/// Makes sure of a directory that only this user can write to, and returns its real path.
fn make_private(directory: &Path) -> io::Result<PathBuf> {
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
