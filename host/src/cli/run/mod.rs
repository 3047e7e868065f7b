//! `outbound run`: one command and one container, on a private host or on that of `serve`.

pub(super) mod environment;
mod flags;
pub(super) mod git;
pub(super) mod host;
pub(super) mod publish;
pub(super) mod settings;
pub(super) mod summary;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use self::flags::{EXAMPLES, Flags};
use self::host::Host;
use self::settings::Settings;
use super::directories::Directories;
use super::view::{Access, Plan, Start};
use crate::attach::{Admission, Footprint};
use crate::log::{self, Level};
use crate::sandbox::{Cover, Network, Program, Sandbox};
use crate::trust::Trust;

pub fn run(flags: &Flags) -> Result<ExitCode> {
    flags.verbosity.apply();
    let start = Start::here()?;
    let settings = Settings::gather(flags)?;
    let access = Access::new(&flags.files, &settings.file, &start.projects)?;
    start.check(&access)?;
    let directories = Directories::prepare(flags.state_dir.as_deref())?;
    let published = publish::listen(&flags.publish)?;
    let sandbox = Sandbox::launch(Network::Captured { publishes: !flags.publish.is_empty() });
    let named =
        Some(PathBuf::from(&flags.command[0])).filter(|program| program.components().count() > 1);
    let programs: Vec<_> = named.into_iter().chain(std::env::current_exe()).collect();
    let (mut plan, host, admission) =
        admit(flags, flags.command.clone(), &settings, &directories, || {
            Plan::for_command(&start, access, start.key(), &programs, &directories)
        })?;
    plan.watch(&admission, None, host.is_joined())?;

    let trust = Trust::new(&admission.ca_pem, &directories.stage)
        .context("cannot make the stores of trust")?;
    let mut environment = environment::without_the_hosts(&admission, &settings);
    let withheld = environment::withhold_credentials(&mut environment, &flags.env);
    summary::tell_withheld(&withheld, &plan.env_files, &plan.rules.git_credentials);
    plan.export(&mut environment);
    trust.export(&mut environment);
    git::add_credential_helper(&mut environment);
    let program = Program {
        arguments: admission.program.arguments.clone(),
        environment: environment.into_iter().collect(),
    };
    let (home, mut view) = (plan.home.clone(), plan.into_view(&directories));
    trust.add_to(&mut view, &home);
    let (sandbox, mut listeners) =
        sandbox.and_then(|sandbox| sandbox.prepare(view)).context("the command was not started")?;
    listeners.append(published);
    if program.arguments != flags.command {
        environment::blank_own_arguments()
            .context("cannot take a secret's value out of this process's arguments")?;
    }
    super::harden_host()?;
    let background = log::Background::start(None);
    let serving = host.serve(&settings.id, &admission, listeners)?;
    let ended = sandbox.run(program);
    let refusals = serving.end();
    drop(background);

    if !flags.verbosity.quiet {
        log::write(&summary::describe(&refusals, &admission, &settings.id));
    }
    Ok(match ended? {
        Ok((ended, files)) => {
            summary::tell_files(&files);
            ended.imitate()
        }
        Err(error) => {
            log::line(
                Level::Error,
                format_args!("cannot run {}: {error}", admission.program.arguments[0].display()),
            );
            ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    })
}

/// Has a host admit the container while `plan` looks at the files, and adds the files that both depend on.
pub(super) fn admit(
    flags: &Flags,
    arguments: Vec<OsString>,
    settings: &Settings,
    directories: &Directories,
    plan: impl FnOnce() -> Result<Plan> + Send,
) -> Result<(Plan, Host, Admission)> {
    let mut footprint = Footprint::of(&settings.file.config, flags.config.as_deref());
    footprint.add(Cover::Hidden, flags.state_dir.iter().chain(&directories.default_state));
    footprint.add(Cover::Hidden, directories.projects.parent());
    footprint.add(Cover::ReadOnly, flags.record.iter().chain(&settings.sources));
    let plan = || {
        let mut plan = plan()?;
        plan.protect(&footprint);
        anyhow::Ok(plan)
    };
    let admit = || host::admit(flags, arguments, settings, directories);
    let (mut plan, (host, admission)) =
        match settings.file.config.secrets.values().any(|secret| secret.from_command.is_some()) {
            // What it may see depends on the plan.
            true => {
                let plan = plan()?;
                plan.isolation()?.install();
                (plan, admit()?)
            }
            false => std::thread::scope(|scope| {
                let (planning, admitted) = (scope.spawn(plan), admit());
                anyhow::Ok((
                    planning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                    admitted?,
                ))
            })?,
        };
    plan.protect(&admission.footprint);
    Ok((plan, host, admission))
}
