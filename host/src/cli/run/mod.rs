//! `outbound run`: one command and one container, on a private host or on that of `serve`.

pub(super) mod environment;
mod flags;
pub(super) mod git;
pub(super) mod host;
pub(super) mod publish;
pub(super) mod settings;
pub(super) mod summary;
pub(super) mod view;

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use self::flags::{EXAMPLES, Flags};
use self::settings::Settings;
use super::directories::Directories;
use crate::log::{self, Level};
use crate::sandbox::Sandbox;
use crate::trust::Trust;

pub fn run(flags: &Flags) -> Result<ExitCode> {
    flags.verbosity.apply();
    let settings = Settings::gather(flags)?;
    let directories = Directories::prepare(flags.state_dir.as_deref())?;
    let published = publish::listen(&flags.publish)?;
    let (host, admission) = host::admit(flags, flags.command.clone(), &settings, &directories)?;

    let footprint = view::footprint(flags, &settings, &directories, &admission);
    let trust = Trust::new(&admission.ca_pem, &directories.stage)
        .context("cannot make the stores of trust")?;
    let program = environment::finish(&admission.program, &footprint, &trust);
    let (mut view, watched) = view::plan(flags, footprint, &directories)?;
    trust.add_to(&mut view);
    let (sandbox, mut listeners) =
        Sandbox::prepare(view, !flags.publish.is_empty()).context("the command was not started")?;
    listeners.append(published);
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
