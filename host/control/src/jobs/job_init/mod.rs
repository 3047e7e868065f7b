//! Job init: this executable, running as PID 1 of a job's container.
//!
//! It starts the command only after it has verified the container's limits and the server has
//! recorded the job. It exits if the server dies, and the kernel then kills every other process in
//! the container. The server trusts it no more than the job itself.
//!
//! A server may talk to the job init of the next release, so these messages may only gain optional
//! fields.

mod limit_checks;
mod log_buffer;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use outbound_ipc::channel::Channel;
use outbound_sandbox::engine::proxy_variables;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::process::{
    DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions, kill_process_group,
    set_dumpable_behavior, setrlimit, wait,
};
use serde::{Deserialize, Serialize};

use self::log_buffer::LogBuffer;
use super::JobLog;

/// The first argument that makes this executable run as job init.
// This and `SOCKET` must not change: a running server starts the executable that is on disk, which
// is a newer one after an upgrade.
pub const JOB_INIT_ARGUMENT: &str = "--job-warden";
pub const INIT_DIRECTORY: &str = "/.outbound";
pub const SOCKET: &str = "warden.sock";
/// Also waits for children that report their exit with a signal other than `SIGCHLD`.
const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());

/// Sent by the server. Job init replies with the result of its limit checks, and the server then
/// sends `()` to start the command.
#[derive(Deserialize, Serialize)]
pub struct JobCommand {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub output: Option<String>,
    pub seconds: u32,
    pub memory_bytes: u64,
    /// Includes job init.
    pub processes: u64,
}

/// Sent to the server, with a descriptor for whatever is at the output path.
#[derive(Deserialize, Serialize)]
pub struct ExitReport {
    pub exit: Exit,
    pub ran_out_of_memory: bool,
    pub ran_out_of_processes: bool,
    pub log: JobLog,
}

#[derive(Deserialize, Serialize)]
pub enum Exit {
    Status(i32),
    TimedOut,
    /// Holds the `errno`.
    NotStarted(i32),
}

pub fn job_init_main() -> ExitCode {
    // Job init kills every process that it can see, so it needs its own PID namespace.
    if std::process::id() != 1 {
        outbound_common::log::write(
            "outbound: the job's container must have its own PID namespace\n",
        );
        return ExitCode::FAILURE;
    }
    supervise().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn supervise() -> io::Result<()> {
    // The job runs as the same user, and must not be able to trace this process.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let socket = UnixStream::connect(format!("{INIT_DIRECTORY}/{SOCKET}"))?;
    let channel = Channel::new(socket.try_clone()?);
    let (job, _) = channel.receive::<JobCommand>()?;
    channel.send(&limit_checks::check(&job))?;
    channel.receive::<()>()?;

    let child_exits = child_signals()?;
    // The engine may already have hit a limit while it started the container.
    let before = limit_checks::limit_hits();
    let (exit, log) = match start(&job) {
        Ok(child) => watch(child, &job, &socket, &child_exits)?,
        Err(error) => {
            (Exit::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL)), JobLog::default())
        }
    };
    let after = limit_checks::limit_hits();
    let ended = ExitReport {
        exit,
        ran_out_of_memory: after.0 > before.0,
        ran_out_of_processes: after.1 > before.1,
        log,
    };
    channel.send_with(&ended, job.output.as_deref().and_then(open_output).as_slice())?;
    // The output file disappears with the container, so wait until the server has read it.
    let _ = channel.receive::<()>();
    Ok(())
}

/// Blocks `SIGCHLD`, and returns a descriptor from which to read it.
fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialized before it is read, and nothing else owns the new descriptor.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGCHLD);
        // It can only fail for an unknown first argument.
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
        match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

fn start(job: &JobCommand) -> io::Result<Child> {
    let (program, arguments) = job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    proxy_variables().for_each(|name| _ = command.env_remove(name));
    command
        .args(arguments)
        .envs(&job.environment)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // When memory runs out, the kernel should kill the job and not job init.
    let prepare = || {
        // SAFETY: the set is initialized before it is read. With these arguments neither call fails.
        unsafe {
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&raw mut none);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        }
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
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
    job: &JobCommand,
    socket: &UnixStream,
    child_exits: &OwnedFd,
) -> io::Result<(Exit, JobLog)> {
    let (end, pid) =
        (Instant::now() + Duration::from_secs(job.seconds.into()), Pid::from_child(&child));
    let mut streams = [LogBuffer::new(child.stdout.take())?, LogBuffer::new(child.stderr.take())?];
    let exit = loop {
        let left = end.saturating_duration_since(Instant::now());
        if let Some(status) = reap(pid) {
            break Exit::Status(status);
        } else if left.is_zero() {
            break Exit::TimedOut;
        }
        let watched = [socket.as_fd(), child_exits.as_fd()]
            .into_iter()
            .chain(streams.iter().filter_map(LogBuffer::pipe));
        let mut watched: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut watched, Some(&left.try_into().map_err(io::Error::other)?));
        if !watched[0].revents().is_empty() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        match rustix::io::read(child_exits, &mut [0; size_of::<libc::signalfd_siginfo>()]) {
            Ok(_) | Err(Errno::AGAIN) => {}
            Err(error) => return Err(error.into()),
        }
        streams.iter_mut().for_each(|stream| _ = stream.read());
    };
    // Group 1 stands for every process except this one.
    while kill_process_group(Pid::INIT, Signal::KILL).is_ok()
        && !matches!(wait(ALL_CHILDREN), Err(Errno::CHILD))
    {}
    let [(stdout, is_out_cut), (stderr, is_err_cut)] = streams.map(LogBuffer::finish);
    Ok((exit, JobLog { stdout, stderr, truncated: is_out_cut || is_err_cut }))
}

/// Reaps exited children. Returns the status of `command` if it is one of them.
fn reap(command: Pid) -> Option<i32> {
    loop {
        let (pid, status) = wait(WaitOptions::NOHANG | ALL_CHILDREN).ok()??;
        let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        if pid == command && code.is_some() {
            return code;
        }
    }
}

/// Returns an `O_PATH` descriptor for `path`, without following symbolic links.
fn open_output(path: &str) -> Option<OwnedFd> {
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
        // The server may run as another user.
        let _ = rustix::fs::chmod(path, Mode::from_raw_mode(0o444));
    }
    Some(found)
}
