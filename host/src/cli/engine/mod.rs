//! `outbound docker` and `outbound podman`: one container of an engine's, from an unmodified image.
//!
//! ```text
//! outbound docker … run     waits for the client, and ends as that does
//!   docker start …          the engine's own client, with the terminal
//!   outbound                the keeper, in a session of its own: it creates and checks the workload, and
//!                           is the host, or the way to it
//!
//! the holder                a container with the network, which captures it before the workload is made
//! the workload              a container that joins the holder's network
//! ```
//!
//! The keeper outlives a client that detaches, and clears up after one that is killed.

mod keeper;
mod mounts;
mod refusals;
mod start;
mod workload;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use nix::unistd::{ForkResult, fork};
use serde::{Deserialize, Serialize};

use super::run;
use crate::channel::Channel;
use crate::engine::{Engine, Invocation, Remains};
use crate::log::{self, Level};
use crate::sandbox::Ended;

pub const EXAMPLES: &str = "\
The flags of outbound come before `run`, and those of the engine after it.

Examples:
  outbound docker --allow '*.debian.org' run --rm -it debian bash
  outbound docker --secret GITHUB_TOKEN run --rm -v \"$PWD:/work\" -p 3000:3000 my-agent
  outbound docker --peer db:5432 run --rm --network backend my-agent";

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("command", |arg| arg.value_name("run ARGS").help("`run`, and what the engine takes after that")))]
pub struct Flags {
    /// Let it connect to this on the container's own network, such as db:5432
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    peer: Vec<String>,

    #[command(flatten)]
    run: run::Flags,
}

/// From the keeper.
#[derive(Deserialize, Serialize)]
enum Report {
    Start {
        /// Of the workload, which has been checked.
        id: String,
        /// Of its [`Remains`].
        directory: PathBuf,
        /// Whether a secret's value is among this process's arguments.
        has_values: bool,
    },
    Failed(String),
    /// It has cleared up, or goes on alone.
    Done,
}

/// To the keeper.
#[derive(Deserialize, Serialize)]
struct ClientEnded {
    /// Whether it was killed, or may not have started the workload.
    has_failed: bool,
}

pub fn run(name: &'static str, flags: &Flags) -> Result<ExitCode> {
    flags.run.verbosity.apply();
    let invocation = Invocation::parse(&flags.run.command)?;
    refusals::check_flags(&invocation)?;
    let engine = Engine::new(name, invocation.for_every_call(name));
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: this process has one thread so far.
    if let ForkResult::Child = unsafe { fork() }? {
        drop(ours);
        keeper::main(&engine, flags, &invocation, Channel::new(theirs));
    }
    drop(theirs);
    let keeper = Channel::new(ours);
    let (id, directory) =
        match keeper.receive().context("the host ended before the container started")?.0 {
            Report::Start { id, directory, has_values } => {
                has_values.then(run::environment::blank_own_arguments).transpose()?;
                (id, directory)
            }
            Report::Failed(why) => {
                log::line(Level::Error, &why);
                return Ok(start::status_for(&why).into());
            }
            Report::Done => bail!("the host spoke out of turn"),
        };

    let remains = Remains::at(directory, invocation.removes());
    let ended = std::thread::scope(|scope| {
        scope.spawn(|| {
            if keeper.receive::<Report>().is_err() {
                log::line(Level::Error, "the host was killed, so the container is stopped");
                remains.clear(&engine);
            }
        });
        let ended = start::run_client(&engine, &invocation, &id);
        let _ = keeper
            .send(&ClientEnded { has_failed: !matches!(ended, Ok(Ended::Code(..125 | 128..))) });
        ended
    });
    Ok(ended.with_context(|| format!("cannot run {name}"))?.imitate())
}
