//! `outbound run`: one command, one container and a private host.

mod directories;
mod environment;
mod flags;
mod load;
mod settings;
mod summary;
mod trust;
mod view;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustix::process::DumpableBehavior;

use self::directories::Directories;
pub use self::flags::{EXAMPLES, Flags};
use self::settings::Settings;
use self::trust::Trust;
use crate::capture;
use crate::log::{self, Level};
use crate::sandbox::Sandbox;

pub fn run(flags: &Flags) -> Result<ExitCode> {
    log::set_threshold(match (flags.quiet, flags.verbose) {
        (true, _) => Level::Error,
        (_, true) => Level::Debug,
        _ => Level::Info,
    });
    let settings = Settings::gather(flags)?;
    let directories = Directories::prepare(flags.state_dir.as_deref())?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start the host's threads")?;
    let container =
        Arc::new(runtime.block_on(load::container(&settings, directories.cache.clone()))?);

    let trust = Trust::new(container.authority.pem(), &directories.stage);
    let program = environment::program(flags, &settings.config, &container, &trust)?;
    let (view, watched) = view::plan(flags, &settings.config, &directories, trust)?;
    let (sandbox, listeners) = Sandbox::prepare(view).context("the command was not started")?;
    harden_host()?;
    let serving = runtime.block_on(async { capture::serve(&container, listeners) })?;
    let ended = sandbox.run(program);
    drop(serving);
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();

    if !flags.quiet {
        log::write(&summary::describe(&container.history.refusals(), &settings));
    }
    watched.report_replacements();
    Ok(match ended? {
        Ok(ended) => ended.imitate(),
        Err(error) => {
            log::line(
                Level::Error,
                format_args!("cannot run {}: {error}", flags.command[0].display()),
            );
            ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    })
}

/// Done after the sandbox was made, so that the command inherits neither change.
fn harden_host() -> Result<()> {
    // No core dump, as it would hold the secrets.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Each connection of the command's costs the host two descriptors.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    Ok(())
}
