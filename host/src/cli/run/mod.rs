//! `outbound run`: one command and one container, on a private host or on that of `serve`.

mod environment;
mod flags;
mod git;
mod host;
mod settings;
mod summary;
mod trust;
mod view;

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use self::flags::{EXAMPLES, Flags};
use self::settings::Settings;
use self::trust::Trust;
use super::directories::Directories;
use crate::attach::Footprint;
use crate::log::{self, Level};
use crate::sandbox::{Cover, Sandbox};

pub fn run(flags: &Flags) -> Result<ExitCode> {
    flags.verbosity.apply();
    let settings = Settings::gather(flags)?;
    let directories = Directories::prepare(flags.state_dir.as_deref())?;
    let (host, admission) = host::admit(flags, &settings, &directories)?;

    let mut footprint = Footprint::of(&settings.file.config, flags.config.as_deref());
    footprint.add(Cover::Hidden, flags.state_dir.iter().chain(&directories.default_state));
    footprint.add(Cover::ReadOnly, &flags.record);
    footprint.extend(admission.footprint.clone());
    let trust = Trust::new(&admission.ca_pem, &directories.stage)
        .context("cannot make the stores of trust")?;
    let program = environment::finish(&admission.program, &footprint, &trust);
    let (view, watched) = view::plan(flags, footprint, &directories, trust)?;
    let (sandbox, listeners) = Sandbox::prepare(view).context("the command was not started")?;
    if program.arguments != flags.command {
        environment::blank_own_arguments()
            .context("cannot take a secret's value out of this process's arguments")?;
    }
    super::harden_host()?;
    let serving = host.serve(&settings.id, &admission, listeners)?;
    let ended = sandbox.run(program);
    let refusals = serving.end();

    if !flags.verbosity.quiet {
        log::write(&summary::describe(&refusals, &admission, &settings.id));
    }
    watched.report_replacements();
    Ok(match ended? {
        Ok(ended) => ended.imitate(),
        Err(error) => {
            log::line(
                Level::Error,
                format_args!("cannot run {}: {error}", admission.program.arguments[0].display()),
            );
            ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    })
}
