//! The command line.

mod admin;
mod agent;
mod author;
mod config;
mod directories;
mod doctor;
mod engine;
mod job;
mod learn;
mod recorded;
mod replay;
mod run;
mod serve;
mod sidecar;
mod state;
mod variables;
mod view;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::DumpableBehavior;

use crate::engine::{HOLDER_ARGUMENT, holder_main};
use crate::jobs::{SCHEMA_ARGUMENT, WARDEN_ARGUMENT, schema_main, warden_main};
use crate::log::{self, Level};
use crate::sandbox;

/// The status of a failure of `run` itself, as with `env`, `timeout` and `docker run`.
const RUN_FAILURE: u8 = 125;

/// An egress host for sandboxes and AI agents, programmable with WebAssembly handlers
#[derive(Parser)]
#[command(name = "outbound", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command whose only way to the network is HTTP(S) through policy and handlers
    #[command(after_help = run::EXAMPLES)]
    Run(run::Flags),
    /// Run a host for many containers, whose policy can be changed while they run
    Serve(serve::Flags),
    /// Run a Docker container in that way, from an unmodified image
    #[command(after_help = engine::EXAMPLES)]
    Docker(engine::Flags),
    /// The same with Podman
    #[command(after_help = engine::EXAMPLES.replace("docker", "podman"))]
    Podman(engine::Flags),
    /// Attach a network namespace or a tap device that something else made to a running host
    #[command(after_help = sidecar::EXAMPLES)]
    Sidecar(sidecar::Flags),
    /// Run untrusted code from a manifest, once, and get back only a checked result
    Job(job::Flags),
    /// Check this machine, say how to mend what is wrong, and list what is not covered
    Doctor(doctor::Flags),
    #[command(flatten)]
    Admin(admin::Command),
    /// Back up, restore, recover or move the state
    #[command(subcommand)]
    State(state::Command),
    /// Run recorded history against another policy, offline, and print the decisions that differ
    Replay(replay::Flags),
    /// Propose a policy from recorded history
    Learn(recorded::Recorded),
    /// As a coding agent's tool hook: ask the guards before a tool runs, and report how it went
    Hook(agent::hook::Flags),
    /// Run a stdio MCP server, and ask the guards before each call reaches it
    Mcp(agent::mcp::Flags),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// How much a host says on standard error.
#[derive(clap::Args)]
struct Verbosity {
    /// Print only errors
    #[arg(long, short, conflicts_with = "verbose")]
    quiet: bool,

    /// Print a line for each request
    #[arg(long, short)]
    verbose: bool,
}

/// Runs `outbound` with the arguments of this process.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next().as_ref().and_then(|first| first.to_str()) {
        Some(sandbox::INIT_ARGUMENT) => return sandbox::init_main(arguments.next().as_deref()),
        Some(HOLDER_ARGUMENT) => return holder_main(),
        Some(SCHEMA_ARGUMENT) => return schema_main(),
        Some(WARDEN_ARGUMENT) => return warden_main(),
        Some(author::CONFINED_ARGUMENT) => return author::confined_main(arguments.next()),
        Some(doctor::TRIAL_ARGUMENT) => return doctor::trial_main(),
        _ => {}
    }
    let done = |()| ExitCode::SUCCESS;
    let (result, failure) = match Cli::parse().command {
        Command::Run(flags) => (run::run(&flags), RUN_FAILURE.into()),
        Command::Serve(flags) => (serve::serve(&flags).map(done), ExitCode::FAILURE),
        Command::Docker(flags) => (engine::run("docker", &flags), RUN_FAILURE.into()),
        Command::Podman(flags) => (engine::run("podman", &flags), RUN_FAILURE.into()),
        Command::Sidecar(flags) => (sidecar::sidecar(&flags).map(done), ExitCode::FAILURE),
        Command::Job(flags) => (job::run(&flags), ExitCode::from(2)),
        Command::Doctor(flags) => (doctor::doctor(&flags), ExitCode::FAILURE),
        Command::Admin(command) => (command.run().map(done), ExitCode::FAILURE),
        Command::State(command) => (command.run().map(done), ExitCode::FAILURE),
        Command::Replay(flags) => (replay::replay(&flags), ExitCode::from(2)),
        Command::Learn(recorded) => (learn::learn(&recorded).map(done), ExitCode::FAILURE),
        Command::Hook(flags) => (agent::hook::hook(&flags).map(done), agent::hook::BLOCK.into()),
        Command::Mcp(flags) => (agent::mcp::wrap(flags), RUN_FAILURE.into()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "outbound", &mut script);
            (print(&script).map(done), ExitCode::FAILURE)
        }
    };
    result.unwrap_or_else(|error| {
        if log::is_json() {
            log::line(Level::Error, format_args!("{error:#}"));
            return failure;
        }
        let lines: Vec<_> = format!("{error:#}").lines().map(log::printable).collect();
        log::write(&format!("outbound: {}\n", lines.join("\n")));
        failure
    })
}

impl Verbosity {
    fn apply(&self) {
        log::set_threshold(match (self.quiet, self.verbose) {
            (true, _) => Level::Error,
            (_, true) => Level::Debug,
            _ => Level::Info,
        });
    }
}

/// A reader that stops early, such as `head`, is no error.
fn print(output: &[u8]) -> Result<()> {
    print_while_read(output).map(drop)
}

/// Says whether the reader is still there.
fn print_while_read(output: &[u8]) -> Result<bool> {
    match std::io::stdout().write_all(output) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        written => Ok(written.is_ok()),
    }
}

/// For a process that holds secrets and connections. A command must not inherit this.
fn harden_host() -> Result<()> {
    // No core dump, as it would hold the secrets.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Each connection of a workload's costs the host two descriptors.
    Ok(crate::listen::raise_descriptor_limit()?)
}
