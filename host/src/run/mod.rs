//! `outbound run`: runs one command as one container, with a private server or a running `outbound
//! serve`.

mod flags;
pub(super) mod git;
pub(super) mod publish;
pub(super) mod server;
pub(super) mod settings;
pub(super) mod summary;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use outbound_common::log;
use outbound_control::attach::{JoinResponse, ProtectedResources};
use outbound_sandbox::process::{Network, OverlayMount, Program, Sandbox};
use outbound_sandbox::trust::Trust;
use tracing::error;

pub use self::flags::{EXAMPLES, Flags};
use self::server::RunServer;
use self::settings::Settings;
use self::summary::Launcher;
use super::directories::Directories;
use super::environment;
use super::view::{Access, RunLocation, ViewPlan};

pub fn run(flags: &Flags) -> Result<ExitCode> {
    flags.verbosity.apply();
    let location = RunLocation::here()?;
    let settings = Settings::gather(flags)?;
    let access = Access::new(&flags.files, &settings.file, &location.projects)?;
    location.check(&access)?;
    let directories = Directories::prepare(flags.state_dir.as_deref())?;
    let published = publish::listen(&flags.publish)?;
    let sandbox = Sandbox::launch(Network::Captured { publishes: !flags.publish.is_empty() });
    let named =
        Some(PathBuf::from(&flags.command[0])).filter(|program| program.components().count() > 1);
    let programs: Vec<_> = named.into_iter().chain(std::env::current_exe()).collect();
    let (mut plan, run_server, admission) =
        admit(flags, flags.command.clone(), &settings, &directories, || {
            ViewPlan::for_command(&location, access, location.key(), &programs, &directories)
        })?;
    plan.watch(&admission, None, run_server.is_joined())?;

    let trust = Trust::new(&admission.ca_pem, &directories.user_cache)
        .context("cannot create the CA trust stores")?;
    let mut environment = environment::for_workload(&admission, &settings.file.config);
    let withheld = environment::withhold_credentials(&mut environment, &flags.env);
    Launcher::Run.print_withheld(&withheld, &plan.env_files, &plan.rules.git_credentials);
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
    super::harden_server_process()?;
    let background = log::Background::start(None);
    let running = run_server.serve(&settings.id, &admission, listeners)?;
    let ended = sandbox.run(program);
    let refusals = running.end();
    drop(background);

    if !flags.verbosity.quiet {
        log::write(&Launcher::Run.describe(&refusals));
    }
    Ok(match ended? {
        Ok((ended, files)) => {
            Launcher::Run.print_file_summary(&files);
            ended.propagate()
        }
        Err(error) => {
            error!("cannot run {}: {error}", admission.program.arguments[0].display());
            ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    })
}

/// Registers the container with a server while `plan` scans the files. Then protects the files that
/// `outbound` depends on.
pub(super) fn admit(
    flags: &Flags,
    arguments: Vec<OsString>,
    settings: &Settings,
    directories: &Directories,
    plan: impl FnOnce() -> Result<ViewPlan> + Send,
) -> Result<(ViewPlan, RunServer, JoinResponse)> {
    let mut footprint = ProtectedResources::of(&settings.file.config, flags.config.as_deref());
    footprint.add(OverlayMount::Hidden, flags.state_dir.iter().chain(&directories.default_state));
    footprint.add(OverlayMount::Hidden, directories.projects.parent());
    footprint.add(OverlayMount::ReadOnly, flags.record.iter().chain(&settings.sources));
    let plan = || {
        let mut plan = plan()?;
        plan.protect(&footprint);
        anyhow::Ok(plan)
    };
    let admit = || server::admit(flags, arguments, settings, directories);
    let (mut plan, (run_server, admission)) =
        match settings.file.config.secrets.values().any(|secret| secret.from_command.is_some()) {
            // The files that a `fromCommand` may see depend on the plan, so plan first.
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
    plan.protect(&admission.protected);
    Ok((plan, run_server, admission))
}
