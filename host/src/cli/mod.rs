//! The command line.

mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{log, sandbox};

/// The status of a failure of `outbound` itself, as with `env`, `timeout` and `docker run`.
const OWN_FAILURE: u8 = 125;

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
}

/// Runs `outbound` with the arguments of this process.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == sandbox::INIT_ARGUMENT) {
        return sandbox::init_main(arguments.next().as_deref());
    }
    let result = match Cli::parse().command {
        Command::Run(flags) => run::run(&flags),
    };
    result.unwrap_or_else(|error| {
        let lines: Vec<_> = format!("{error:#}").lines().map(log::printable).collect();
        log::write(&format!("outbound: {}\n", lines.join("\n")));
        OWN_FAILURE.into()
    })
}
