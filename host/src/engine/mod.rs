//! `outbound docker` and `outbound podman`: run one container from an unmodified image.
//!
//! ```text
//! outbound docker … run   waits for the engine's client, and exits with its status
//!   docker start …        the engine's client, which has the terminal
//!   outbound              the supervisor, in its own session: creates and checks the workload,
//!                         and runs a private server or attaches to a running one
//!
//! netns container         owns the network namespace, and captures it before the workload exists
//! workload                the user's container, which joins that network namespace
//! ```
//!
//! The supervisor keeps running if the client detaches, and cleans up if the client is killed.

mod mounts;
mod refusals;
mod start;
mod supervisor;
mod workload;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use outbound_ipc::channel::Channel;
use outbound_sandbox::engine::{Cleanup, Engine, Invocation};
use outbound_sandbox::process::ExitReason;
use serde::{Deserialize, Serialize};
use tracing::error;

use super::{environment, run};

pub const EXAMPLES: &str = "\
Put outbound's flags before `run`, and the engine's flags after it.

Examples:
  outbound docker --allow '*.debian.org' run --rm -it debian bash
  outbound docker --secret GITHUB_TOKEN run --rm -v \"$PWD:/work\" -p 3000:3000 my-agent
  outbound docker --peer db:5432 run --rm --network backend my-agent";

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("command", |arg| arg.value_name("run ARGS").help("The word `run`, followed by the engine's own flags, the image and the command")))]
pub struct Flags {
    /// Allow connections to this service on the container's own network, such as db:5432
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    peer: Vec<String>,

    #[command(flatten)]
    run: run::Flags,
}

/// A message from the supervisor to its parent.
#[derive(Deserialize, Serialize)]
enum SupervisorMessage {
    Start {
        /// The ID of the workload's container, which has been created and checked.
        id: String,
        /// The directory that records what to clean up.
        directory: PathBuf,
        /// Whether this process's arguments contain a secret's value.
        has_secret_arguments: bool,
    },
    Failed(String),
    /// The supervisor has cleaned up, or is continuing in the background.
    Done,
}

/// A message from the parent to the supervisor.
#[derive(Deserialize, Serialize)]
struct ClientEnded {
    /// Whether the client was killed, or may have failed to start the workload.
    has_failed: bool,
}

pub fn run(name: &'static str, flags: &Flags) -> Result<ExitCode> {
    flags.run.verbosity.apply();
    let invocation = Invocation::parse(&flags.run.command, |flag| {
        Engine::new(name, Vec::new()).takes_value(flag)
    })?;
    refusals::check_flags(&invocation)?;
    let engine = Engine::new(name, invocation.global_flags(name));
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: this process has only one thread so far.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(std::io::Error::last_os_error().into());
    } else if child == 0 {
        drop(ours);
        supervisor::main(&engine, flags, &invocation, Channel::new(theirs));
    }
    drop(theirs);
    let supervisor = Channel::new(ours);
    let (id, directory) = match supervisor
        .receive()
        .context("the supervisor process exited before the container started")?
        .0
    {
        SupervisorMessage::Start { id, directory, has_secret_arguments } => {
            has_secret_arguments.then(environment::blank_own_arguments).transpose()?;
            (id, directory)
        }
        SupervisorMessage::Failed(why) => {
            error!("{why}");
            return Ok(start::status_for(&why).into());
        }
        SupervisorMessage::Done => bail!("unexpected message from the supervisor process"),
    };

    let cleanup = Cleanup::at(directory, invocation.removes_on_exit());
    let ended = std::thread::scope(|scope| {
        scope.spawn(|| {
            if supervisor.receive::<SupervisorMessage>().is_err() {
                error!("the supervisor process was killed, so the container is stopped");
                cleanup.clear(&engine);
            }
        });
        let ended = start::run_client(&engine, &invocation, &id);
        let _ = supervisor.send(&ClientEnded {
            has_failed: !matches!(ended, Ok(ExitReason::Code(..125 | 128..))),
        });
        ended
    });
    Ok(ended.with_context(|| format!("cannot run {name}"))?.propagate())
}
