//! Starts the container that has been created and checked, so that it behaves as under the engine's `run`.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::engine::{Engine, Invocation};
use crate::sandbox::{Ended, FORWARDED};

/// The flags of `run` that `create` does not have.
pub const FLAGS: [&str; 4] = ["detach", "detach-keys", "rmi", "sig-proxy"];
/// The status of `run` when the engine itself fails.
const FAILED: u8 = 125;
/// Of Docker's standard error: enough for its own message.
const KEPT: usize = 4096;

/// Podman's client shares this process's group, so it has the terminal's signals by itself. Docker's `start` would end
/// at SIGINT or SIGTERM, so it is kept from signals, and they go to the container with `docker kill`.
pub fn run_client(engine: &Engine, invocation: &Invocation, id: &str) -> io::Result<Ended> {
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED)?;
    let shows = |stream: &str| {
        let mut attached = invocation.values("attach").flat_map(|list| list.split(',')).peekable();
        attached.peek().is_none() || attached.any(|name| name.eq_ignore_ascii_case(stream))
    };
    let mut command = engine.tied_command();
    command.arg("start").args(flags(engine, invocation)).args(["--", id]);
    if !shows("stdout") {
        command.stdout(Stdio::null());
    }
    // Only what it says tells Docker's own failure from the workload's status 1.
    if !engine.is_podman() {
        command.stderr(Stdio::piped());
    } else if !shows("stderr") {
        command.stderr(Stdio::null());
    }
    let passes_signals = !engine.is_podman()
        && !invocation.has("detach")
        && (invocation.has("sig-proxy") || invocation.values("sig-proxy").next().is_none());
    if passes_signals {
        // SAFETY: it makes one system call. The terminal can still be read and written.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
    let mut client = command.spawn()?;
    let (pid, handle) = (Pid::from_raw(client.id().cast_signed()), signals.handle());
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
            if !has_arrived {
                let _ = nix::sys::signal::kill(pid, Signal::try_from(number).ok());
            }
        }
    })?;
    let said = client.stderr.take().map(|said| pass_on(said, shows("stderr"))).unwrap_or_default();
    let status = client.wait()?;
    handle.close();
    Ok(match (status.signal(), status.code().unwrap_or_default()) {
        (Some(signal), _) => Ended::Signal(signal),
        (None, 1) if said.starts_with("Error response from daemon: ") => {
            Ended::Code(status_for(&said))
        }
        (None, code) => Ended::Code(code as u8),
    })
}

/// The status with which `run` ends when the engine has `said` why the container did not start.
pub fn status_for(said: &str) -> u8 {
    let said = said.to_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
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

/// Copies `stream` to standard error if it `is_shown`, and returns how it began.
fn pass_on(mut stream: impl Read, is_shown: bool) -> String {
    let (mut start, mut chunk) = (Vec::new(), vec![0; 64 * 1024]);
    while let Ok(length @ 1..) = stream.read(&mut chunk) {
        start.extend(chunk[..length].iter().take(KEPT - start.len()));
        if is_shown && io::stderr().write_all(&chunk[..length]).is_err() {
            break;
        }
    }
    String::from_utf8_lossy(&start).into_owned()
}
