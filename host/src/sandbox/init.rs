//! Process 1 of a sandbox.

use std::ffi::OsStr;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Result, bail};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Pid, getpid, setpgid};
use rustix::process::{DumpableBehavior, WaitOptions};

use super::syscalls::Supervision;
use super::{Content, Ended, Network, Order, Program, Report, diagnosis, job, privileges};
use crate::capture::{self, Listeners, Role};
use crate::channel::Channel;

/// The first argument with which the launcher starts this program as init.
pub const INIT_ARGUMENT: &str = "--sandbox-init";

/// `descriptor` is the number of the channel to the launcher.
pub fn init_main(descriptor: Option<&OsStr>) -> ExitCode {
    let descriptor = descriptor.and_then(|text| text.to_str()?.parse().ok());
    let Some(descriptor) = descriptor.filter(|_| getpid().as_raw() == 1) else {
        return ExitCode::FAILURE;
    };
    // SAFETY: the launcher left this descriptor open for init, and nothing else here uses it.
    let stream = unsafe { UnixStream::from_raw_fd(descriptor) };
    if rustix::io::fcntl_setfd(&stream, rustix::io::FdFlags::CLOEXEC).is_err() {
        return ExitCode::FAILURE;
    }
    let channel = Arc::new(Channel::new(stream));
    let report = run(&channel).unwrap_or_else(|error| Report::Failed(format!("{error:#}")));
    if channel.send(&report).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(channel: &Arc<Channel>) -> Result<Report> {
    let (Order::Isolate(network), _) = channel.receive()? else {
        bail!("unexpected message from the launcher")
    };
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Only the host keeps the listeners: they close when it dies.
    let mut listeners = Listeners::default();
    if let Network::Captured { publishes } = network {
        unshare(CloneFlags::CLONE_NEWNET)
            .map_err(|error| diagnosis::refused(diagnosis::NETWORK, error))?;
        listeners = capture::sealed::install()?;
        if publishes {
            listeners.add(Role::Ports, capture::door::open(None)?);
        }
    }
    let (Order::Prepare { mut view, files }, contents) = channel.receive()? else {
        bail!("unexpected message from the launcher")
    };
    view.files = files.into_iter().zip(contents.into_iter().map(Content)).collect();
    unshare(CloneFlags::CLONE_NEWNS)
        .map_err(|error| diagnosis::refused(diagnosis::MOUNT, error))?;
    let supervisor = Supervision::prepare(*view, &mut listeners)?;
    let Listeners { roles, sockets } = listeners;
    channel.send_with(&Report::Ready(roles), &{ sockets })?;

    let (Order::Start { program, own_group }, _) = channel.receive()? else {
        bail!("unexpected message from the launcher")
    };
    let supervisor = supervisor.start()?;
    let command = match start(&program, own_group) {
        Ok(command) => command,
        Err(error) => return Ok(Report::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL))),
    };
    // Only now, as the command would inherit it. Each open that waits for the guards takes one.
    crate::listen::raise_descriptor_limit()?;
    let orders = channel.clone();
    std::thread::Builder::new().spawn(move || obey(&orders, command))?;
    let ended = reap(channel, command)?;
    kill_all();
    Ok(Report::Ended(ended, supervisor.finish()?))
}

/// Every process of the sandbox but init.
pub(super) fn kill_all() {
    let _ = nix::sys::signal::kill(Pid::from_raw(-1), nix::sys::signal::SIGKILL);
}

fn start(program: &Program, own_group: bool) -> io::Result<Pid> {
    let (name, arguments) = program.arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(name);
    command.args(arguments).envs(program.environment.iter().map(|(name, value)| (name, value)));
    let prepare = move || {
        if own_group {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
            job::give_terminal_to(getpid())?;
        }
        privileges::drop_for_command()
    };
    // SAFETY: `prepare` makes system calls only, and neither allocates nor locks.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// Carries out orders until the launcher is gone, and then ends the command.
fn obey(channel: &Channel, command: Pid) {
    // SAFETY: sending a signal touches no memory.
    let signal = |number, to_group: bool| unsafe {
        libc::kill(if to_group { -command.as_raw() } else { command.as_raw() }, number)
    };
    while let Ok((order, _)) = channel.receive() {
        match order {
            Order::Signal { number, to_group } => drop(signal(number, to_group)),
            Order::Resume { foreground } => {
                if foreground {
                    let _ = job::give_terminal_to(command);
                }
                signal(libc::SIGCONT, true);
            }
            Order::Isolate(_) | Order::Prepare { .. } | Order::Start { .. } => {}
        }
    }
    kill_all();
}

/// Reaps orphans until the command itself ends.
fn reap(channel: &Channel, command: Pid) -> io::Result<Ended> {
    loop {
        let changed = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::UNTRACED))?;
        let Some((_, status)) = changed.filter(|(pid, _)| pid.as_raw_pid() == command.as_raw())
        else {
            continue;
        };
        if let Some(code) = status.exit_status() {
            return Ok(Ended::Code(code as u8));
        } else if let Some(number) = status.terminating_signal() {
            return Ok(Ended::Signal(number));
        } else if let Some(number) = status.stopping_signal() {
            let _ = channel.send(&Report::Stopped(number));
        }
    }
}
