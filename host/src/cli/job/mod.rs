//! `outbound job`: on the host of the state directory, or else on one that lives for this command.

mod brief;
mod manifest;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use outbound_policy::config::EngineName;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admin::{Connection, path};
use super::print;
use crate::control::SOCKET_FILE;
use crate::jobs::{DEFAULT_TENANT, JobLog, Key, Report, Status, Submission};
use crate::log::{self, Level, printable};
use crate::store::InUse;

/// How often it looks whether the state is free, or has a host.
const RETRY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,

    /// Whose job it is; a token has its own [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<String>,

    /// The configuration, where no host is running
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The key of the state, where no host is running [default: DIR/key]
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a job unless its request_id has run, and print its checked output
    #[command(
        after_help = "The status is 0 if the job succeeded, 1 if it did not, and 2 if there is no result."
    )]
    Run {
        /// In YAML or JSON; - for standard input
        manifest: PathBuf,
        /// The folder that the sources are in [default: the tenant's]
        #[arg(long, value_name = "DIR")]
        inputs: Option<PathBuf>,
        /// docker or podman [default: the first that is installed]
        #[arg(long, value_name = "NAME", value_parser = engine_name)]
        engine: Option<EngineName>,
    },
    /// Print the recorded result of a job
    Show { request_id: String },
    /// Print what a job printed, which is not checked
    Log { request_id: String },
}

/// What is asked of either kind of host.
enum Ask {
    Run(Box<Submission>),
    Show(Key),
    Log(Key),
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    log::set_threshold(Level::Warn);
    let key = |id: &str| Key::new(flags.tenant.as_deref().unwrap_or(DEFAULT_TENANT), id);
    let report = match &flags.command {
        Command::Run { manifest, inputs, engine } => {
            let (manifest, inputs) =
                (manifest::read(manifest)?, inputs.as_ref().map(std::path::absolute).transpose()?);
            let submission = Submission {
                key: key(&manifest.request_id)?,
                manifest,
                engine: *engine,
                inputs,
                is_admin: true,
            };
            ask(flags, Ask::Run(submission.into()))?
        }
        Command::Show { request_id } => ask(flags, Ask::Show(key(request_id)?))?,
        Command::Log { request_id } => {
            return show_log(flags, &ask(flags, Ask::Log(key(request_id)?))?);
        }
    };
    show(flags, report)
}

fn ask<T: DeserializeOwned>(flags: &Flags, ask: Ask) -> Result<T> {
    let answer = loop {
        let has_no_host = |directory: &PathBuf| {
            std::os::unix::net::UnixStream::connect(directory.join(SOCKET_FILE)).is_err()
        };
        let Some(directory) = flags.connection.directory()?.filter(has_no_host) else {
            break call(flags, &ask)?;
        };
        match brief::Host::start(flags, &directory) {
            Err(error) if error.is::<InUse>() => std::thread::sleep(RETRY),
            host => break host?.answer(ask)?,
        }
    };
    Ok(serde_json::from_value(answer)?)
}

fn call(flags: &Flags, ask: &Ask) -> Result<Value> {
    if flags.config.is_some() {
        bail!("--config: a host is running, and jobs have its configuration; leave this out");
    }
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(flags.tenant.iter().map(|tenant| ("tenant", tenant)));
    let (method, path, body) = match ask {
        Ask::Run(submission) => {
            query.extend_pairs(submission.engine.map(|engine| ("engine", engine.as_str())));
            query.extend_pairs(
                submission.inputs.iter().map(|inputs| ("inputs", inputs.to_string_lossy())),
            );
            (Method::POST, path(&["jobs"]), Some(serde_json::to_value(&submission.manifest)?))
        }
        Ask::Show(key) => (Method::GET, path(&["jobs", &key.id]), None),
        Ask::Log(key) => (Method::GET, path(&["jobs", &key.id, "log"]), None),
    };
    flags.connection.client()?.call(method, &format!("{path}?{}", query.finish()), body)
}

/// Standard output has nothing but the checked output, or the JSON.
fn show(flags: &Flags, report: Report) -> Result<ExitCode> {
    let (status, id) = (
        if report.status == Status::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE },
        &report.request_id,
    );
    if flags.connection.json {
        return print((serde_json::to_string_pretty(&report)? + "\n").as_bytes()).map(|()| status);
    }
    let mut lines = match (report.status, &report.error) {
        (Status::Running, _) => vec![format!("{id} is still running")],
        (Status::Expired, None) => vec![format!("{id} succeeded, and its result has expired")],
        (Status::Expired, Some(_)) => vec![format!("{id} failed, and its result has expired")],
        (_, Some(error)) if report.exit_code.is_some() => {
            vec![format!("{id} failed: {}; see `outbound job log {id}`", error.message)]
        }
        (_, Some(error)) => vec![format!("{id} failed: {}", error.message)],
        (_, None) => Vec::new(),
    };
    if let Some(requests) = &report.requests {
        let written = requests
            .written
            .iter()
            .filter(|_| report.error.is_some())
            .map(|request| ("was answered", request));
        let listed = requests
            .unknown
            .iter()
            .map(|request| ("may or may not have taken effect", request))
            .chain(written);
        lines.extend(
            listed.map(|(what, request)| format!("{} {} {what}", request.method, request.url)),
        );
        lines.extend((!requests.complete).then(|| {
            format!(
                "there may have been more requests; the audit log has them under {}",
                report.container
            )
        }));
    }
    lines.iter().for_each(|line| log::write(&format!("outbound: {}\n", printable(line))));
    let bytes = report.output.map(|output| output.into_bytes()).transpose()?.unwrap_or_default();
    match std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        true => print(as_text(&String::from_utf8_lossy(&bytes)).as_bytes()),
        false => print(&bytes),
    }
    .map(|()| status)
}

fn show_log(flags: &Flags, log: &JobLog) -> Result<ExitCode> {
    if flags.connection.json {
        print((serde_json::to_string_pretty(log)? + "\n").as_bytes())?;
    } else {
        print(as_text(&log.stdout).as_bytes())?;
        log::write(&as_text(&log.stderr));
    }
    Ok(ExitCode::SUCCESS)
}

/// So that it cannot steer a terminal.
fn as_text(text: &str) -> String {
    text.lines()
        .map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n")
        .collect()
}

fn engine_name(text: &str) -> Result<EngineName, &'static str> {
    EngineName::ALL
        .into_iter()
        .find(|engine| engine.as_str() == text)
        .ok_or("give docker or podman")
}
