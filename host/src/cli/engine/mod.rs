//! `outbound docker` and `outbound podman`: one container of an engine's, from an unmodified image.
//!
//! ```text
//! outbound docker … run     waits for the client, and ends as that does
//!   docker run …            the engine's own client, with the terminal
//!   outbound                the keeper: the host, or the way to it, in a session of its own
//!
//! the holder                a container with the network, which captures it before the workload is made
//! the workload              a container that joins the holder's network
//! ```
//!
//! The keeper outlives a client that detaches, and clears up after one that is killed.

mod keeper;
mod mounts;
mod refusals;
mod workload;

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid, fork};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::run;
use crate::channel::Channel;
use crate::engine::{Engine, Invocation, Remains};
use crate::log::{self, Level};
use crate::sandbox::{Ended, FORWARDED, Program};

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
        client: Program,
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
    was_killed: bool,
}

pub fn run(name: &'static str, flags: &Flags) -> Result<ExitCode> {
    flags.run.verbosity.apply();
    let invocation = Invocation::parse(&flags.run.command)?;
    refusals::check(&invocation)?;
    let engine = Engine::new(name, invocation.for_every_call(name));
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: this process has one thread so far.
    if let ForkResult::Child = unsafe { fork() }? {
        drop(ours);
        keeper::main(&engine, flags, &invocation, Channel::new(theirs));
    }
    drop(theirs);
    let keeper = Channel::new(ours);
    let (program, directory) =
        match keeper.receive().context("the host ended before the container started")?.0 {
            Report::Start { client, directory, has_values } => {
                has_values.then(run::environment::blank_own_arguments).transpose()?;
                (client, directory)
            }
            Report::Failed(why) => bail!(why),
            Report::Done => bail!("the host spoke out of turn"),
        };

    let remains = Remains::at(directory, invocation.has("rm"));
    let ended = std::thread::scope(|scope| {
        scope.spawn(|| {
            if keeper.receive::<Report>().is_err() {
                log::line(Level::Error, "the host was killed, so the container is stopped");
                remains.clear(&engine);
            }
        });
        let ended = run_client(&engine, program);
        let _ = keeper.send(&ClientEnded { was_killed: !matches!(ended, Ok(Ended::Code(_))) });
        ended
    });
    Ok(ended.with_context(|| format!("cannot run {name}"))?.imitate())
}

/// It shares this process's group, so it has the terminal and that one's signals by itself.
fn run_client(engine: &Engine, program: Program) -> io::Result<Ended> {
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED)?;
    let mut command: Command = engine.tied_command();
    let mut client =
        command.args(program.arguments).env_clear().envs(program.environment).spawn()?;
    let (pid, handle) = (Pid::from_raw(client.id().cast_signed()), signals.handle());
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for info in signals
            .forever()
            .filter(|info| info.si_code != libc::SI_KERNEL || info.si_signo == libc::SIGHUP)
        {
            let _ = nix::sys::signal::kill(pid, Signal::try_from(info.si_signo).ok());
        }
    })?;
    let status = client.wait()?;
    handle.close();
    Ok(status
        .signal()
        .map_or_else(|| Ended::Code(status.code().unwrap_or_default() as u8), Ended::Signal))
}
