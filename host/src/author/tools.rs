//! The directories, locking and tool invocation that every language's build uses.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};

pub(super) struct BuildDirectories {
    pub sdk: PathBuf,
    pub tools: PathBuf,
    /// The build directory for this source only.
    pub work: PathBuf,
}

/// Runs a build tool and returns its standard output, unless that is redirected. `needs` says what
/// to install if the tool is missing.
pub(super) fn run(command: &mut Command, needs: &str) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(
        |error| match error.kind() {
            io::ErrorKind::NotFound => {
                anyhow!("{program} is not on the PATH; to build this handler, install {needs}")
            }
            _ => anyhow!("cannot run {program}: {error}"),
        },
    )?;
    anyhow::ensure!(output.status.success(), "the handler was not built");
    Ok(output.stdout)
}

/// Creates a directory and locks it until the returned file is dropped.
pub(super) fn lock(directory: &Path) -> io::Result<File> {
    fs::create_dir_all(directory)?;
    let lock = File::open(directory)?;
    lock.lock().map(|()| lock)
}
