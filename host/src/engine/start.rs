//! Starts the created and checked container, with the same behaviour as the engine's `run`.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use outbound_sandbox::engine::{Engine, Invocation};
use outbound_sandbox::process::{ExitReason, FORWARDED_SIGNALS};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// The flags of `run` that `create` does not have.
pub const FLAGS: [&str; 4] = ["detach", "detach-keys", "rmi", "sig-proxy"];
/// The exit status of `run` when the engine itself fails.
const FAILED: u8 = 125;
/// How many bytes of Docker's standard error to keep, which is enough for its own error message.
const MAX_STDERR_BYTES: usize = 4096;

/// Podman's client shares this process's group, so it receives terminal signals directly. `docker
/// start` would exit on SIGINT or SIGTERM, so it runs in its own session, and signals reach the
/// container through `docker kill`.
pub fn run_client(engine: &Engine, invocation: &Invocation, id: &str) -> io::Result<ExitReason> {
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED_SIGNALS)?;
    let shows = |stream: &str| {
        let mut attached = invocation.values("attach").flat_map(|list| list.split(',')).peekable();
        attached.peek().is_none() || attached.any(|name| name.eq_ignore_ascii_case(stream))
    };
    let mut command = engine.command();
    command.arg("start").args(flags(engine, invocation)).args(["--", id]);
    if !shows("stdout") {
        command.stdout(Stdio::null());
    }
    // Only Docker's message distinguishes its own failure from a workload that exits with status 1.
    if !engine.is_podman() {
        command.stderr(Stdio::piped());
    } else if !shows("stderr") {
        command.stderr(Stdio::null());
    }
    let passes_signals = !engine.is_podman()
        && !invocation.has("detach")
        && (invocation.has("sig-proxy") || invocation.values("sig-proxy").next().is_none());
    if passes_signals {
        // SAFETY: the closure makes one system call. The terminal can still be read and written.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
    let mut client = command.spawn()?;
    let (pid, handle) = (Pid::from_child(&client), signals.handle());
    let (signalled, id) = (engine.clone(), id.to_owned());
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for info in signals.forever() {
            let number = info.si_signo;
            let has_arrived = match passes_signals {
                true => {
                    number != libc::SIGWINCH
                        && signalled
                            .call(&["kill", &format!("--signal={number}"), "--", &id])
                            .is_ok()
                }
                false => info.si_code == libc::SI_KERNEL && number != libc::SIGHUP,
            };
            if !has_arrived && let Some(signal) = Signal::from_named_raw(number) {
                let _ = kill_process(pid, signal);
            }
        }
    })?;
    let message = client
        .stderr
        .take()
        .map(|message| relay_stderr(message, shows("stderr")))
        .unwrap_or_default();
    let status = client.wait()?;
    handle.close();
    Ok(match (status.signal(), status.code().unwrap_or_default()) {
        (Some(signal), _) => ExitReason::Signal(signal),
        (None, 1) if message.starts_with("Error response from daemon: ") => {
            ExitReason::Code(status_for(&message))
        }
        (None, code) => ExitReason::Code(code as u8),
    })
}

/// The exit status that the engine's `run` would have, given its message about why the container
/// did not start.
pub fn status_for(message: &str) -> u8 {
    let message = message.to_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if !has(&["oci runtime", "oci permission denied"]) {
        FAILED
    } else if has(&["not found", "no such file or directory"]) {
        127
    } else if has(&["permission denied", "is a directory"]) {
        126
    } else {
        FAILED
    }
}

fn flags(engine: &Engine, invocation: &Invocation) -> Vec<String> {
    if invocation.has("detach") {
        return Vec::new();
    }
    let passed_on = invocation.flags.iter().filter(|flag| match &*flag.name {
        "detach-keys" | "interactive" => true,
        "sig-proxy" => engine.is_podman(),
        _ => false,
    });
    passed_on.map(ToString::to_string).chain(["--attach".to_owned()]).collect()
}

/// Copies `stream` to standard error if `is_shown`, and returns the start of its text.
fn relay_stderr(mut stream: impl Read, is_shown: bool) -> String {
    let (mut start, mut chunk) = (Vec::new(), vec![0; 64 * 1024]);
    while let Ok(length @ 1..) = stream.read(&mut chunk) {
        start.extend(chunk[..length].iter().take(MAX_STDERR_BYTES - start.len()));
        if is_shown && io::stderr().write_all(&chunk[..length]).is_err() {
            break;
        }
    }
    String::from_utf8_lossy(&start).into_owned()
}
