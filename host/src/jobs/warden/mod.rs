//! The first process of a job's container, which is this very program.
//!
//! It starts nothing until it has seen the walls stand and the host has recorded the job. When it ends, as it does
//! when its host dies, the kernel ends all else. The host trusts it no further than the job itself.
//!
//! A host may meet the warden of the next release, so these messages may only gain optional fields.

mod stream;
mod walls;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use self::stream::Stream;
use super::JobLog;
use crate::channel::Channel;
use crate::engine::proxy_variables;

/// The first argument with which this program is the warden.
pub const WARDEN_ARGUMENT: &str = "--job-warden";
pub const OWN_DIRECTORY: &str = "/.outbound";
pub const SOCKET: &str = "warden.sock";

/// From the host. It is answered with whether the walls stand, and then a `()` starts the command.
#[derive(Deserialize, Serialize)]
pub struct Order {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub output: Option<String>,
    pub seconds: u32,
    pub memory_bytes: u64,
    /// With the warden.
    pub processes: u64,
}

/// To the host, with what is at the output's path.
#[derive(Deserialize, Serialize)]
pub struct Ended {
    pub exit: Exit,
    pub ran_out_of_memory: bool,
    pub ran_out_of_processes: bool,
    pub log: JobLog,
}

#[derive(Deserialize, Serialize)]
pub enum Exit {
    Status(i32),
    TimedOut,
    /// With the error's number.
    NotStarted(i32),
}

pub fn warden_main() -> ExitCode {
    // It signals every process that it can see.
    if std::process::id() != 1 {
        crate::log::write("outbound: the job's container must have processes of its own\n");
        return ExitCode::FAILURE;
    }
    ward().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn ward() -> io::Result<()> {
    // So that the job, which has the same user, cannot reach into it.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let socket = UnixStream::connect(format!("{OWN_DIRECTORY}/{SOCKET}"))?;
    let line = Channel::new(socket.try_clone()?);
    let (order, _) = line.receive::<Order>()?;
    line.send(&walls::check(&order))?;
    line.receive::<()>()?;

    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let deaths = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    // The engine's own start may have met a limit.
    let before = walls::breaches();
    let (exit, log) = match start(&order) {
        Ok(child) => watch(child, &order, &socket, &deaths)?,
        Err(error) => {
            (Exit::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL)), JobLog::default())
        }
    };
    let after = walls::breaches();
    let ended = Ended {
        exit,
        ran_out_of_memory: after.0 > before.0,
        ran_out_of_processes: after.1 > before.1,
        log,
    };
    line.send_with(&ended, order.output.as_deref().and_then(find).as_slice())?;
    // Its files go with the container, so this waits until the host has read.
    let _ = line.receive::<()>();
    Ok(())
}

fn start(order: &Order) -> io::Result<Child> {
    let (program, arguments) = order.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    proxy_variables().for_each(|name| _ = command.env_remove(name));
    command
        .args(arguments)
        .envs(&order.environment)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // When memory runs out, the job is to be killed, and not this.
    let prepare = || {
        SigSet::empty().thread_set_mask()?;
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        Ok(())
    };
    // SAFETY: this process has one thread.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Returns once no other process is left.
fn watch(
    mut child: Child,
    order: &Order,
    socket: &UnixStream,
    deaths: &SignalFd,
) -> io::Result<(Exit, JobLog)> {
    let (end, pid) = (
        Instant::now() + Duration::from_secs(order.seconds.into()),
        Pid::from_raw(child.id().cast_signed()),
    );
    let mut streams = [Stream::new(child.stdout.take())?, Stream::new(child.stderr.take())?];
    let exit = loop {
        let left = end.saturating_duration_since(Instant::now());
        if let Some(status) = reap(pid) {
            break Exit::Status(status);
        } else if left.is_zero() {
            break Exit::TimedOut;
        }
        let watched = [socket.as_fd(), deaths.as_fd()]
            .into_iter()
            .chain(streams.iter().filter_map(Stream::pipe));
        let mut watched: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(
            &mut watched,
            PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX),
        );
        if watched[0].any().unwrap_or(true) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        deaths.read_signal()?;
        streams.iter_mut().for_each(|stream| _ = stream.read());
    };
    while kill(Pid::from_raw(-1), Signal::SIGKILL).is_ok()
        && waitpid(None, Some(WaitPidFlag::__WALL)) != Err(Errno::ECHILD)
    {}
    let [(stdout, is_out_cut), (stderr, is_err_cut)] = streams.map(Stream::finish);
    Ok((exit, JobLog { stdout, stderr, truncated: is_out_cut || is_err_cut }))
}

/// The status of `command`, if that is among those that have ended.
fn reap(command: Pid) -> Option<i32> {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Ok(WaitStatus::Exited(pid, status)) if pid == command => return Some(status),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == command => {
                return Some(128 + signal as i32);
            }
            Ok(WaitStatus::StillAlive) | Err(_) => return None,
            Ok(_) => {}
        }
    }
}

/// Whatever is there, without following it or opening it.
fn find(path: &str) -> Option<OwnedFd> {
    let found = openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
    .ok()?;
    if rustix::fs::fstat(&found)
        .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file())
    {
        // The host may be another user.
        let _ = rustix::fs::chmod(path, Mode::from_raw_mode(0o444));
    }
    Some(found)
}
