//! Reads a secret's value from the environment, a file or a command.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use outbound_common::fingerprint::Fingerprint;
use outbound_policy::config::{SecretSource, decode_text};
use outbound_policy::{Invalid, Place};
use rustix::process::{Pid, Signal, kill_process_group};

use super::isolation;
use super::renewable::Validity;
use super::value::MAX_VALUE;

/// Applies to a refresh, which requests are waiting for.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// The most bytes to read from a source: enough for the longest value in UTF-16, plus white space.
const MAX_SOURCE: u64 = 4 * MAX_VALUE as u64;

#[derive(Clone, Copy, PartialEq)]
pub enum ReadReason {
    /// The user still has the terminal, and may take any time to answer a password manager's prompt.
    Start,
    Refresh,
}

/// Reads the value, and strips any byte order mark and surrounding white space. No error quotes the value. It blocks.
pub fn read(
    source: &SecretSource,
    name: &str,
    reason: ReadReason,
) -> Result<(String, Validity), Invalid> {
    let mut validity = Validity::Always;
    let (key, described, bytes) = match source {
        SecretSource::Env(variable) => {
            let value = std::env::var_os(variable).map(|value| value.into_encoded_bytes());
            // Text that does not look like a variable name may be the secret itself, pasted by mistake.
            let is_name = value.is_some() || !variable.contains(char::is_lowercase);
            (
                "fromEnv",
                format!("the variable {}", if is_name { variable } else { "that it names" }),
                value.ok_or_else(|| "is not set; export it first".to_owned()),
            )
        }
        SecretSource::File(path) => {
            // A pipe from the shell can be read only once.
            if path.is_file() || reason == ReadReason::Refresh {
                let settled = Fingerprint::of(path).filter(Fingerprint::is_settled);
                validity = settled.map_or(Validity::Expired, |now| {
                    Validity::WhileUnchanged(path.clone().into(), now)
                });
            }
            let bytes = std::fs::File::open(path).and_then(read_all);
            let bytes = bytes.map_err(|error| format!("cannot be read: {error}; check the path"));
            ("fromFile", format!("the file {}", path.display()), bytes)
        }
        SecretSource::Command { program, arguments, refresh } => {
            let output = run(Command::new(program).args(arguments), reason);
            validity = Validity::from_now(*refresh);
            ("fromCommand", format!("the output of {program}"), output)
        }
    };
    let invalid = |why: &str| {
        Place::at("secrets").key(name).key(key).invalid(format_args!("{described} {why}"))
    };
    let text = decode_text(&bytes.map_err(|why| invalid(&why))?)
        .map_err(|error| invalid(&format!("{error}; save it as UTF-8")))?;
    match text.trim() {
        "" => Err(invalid("is empty; give it the secret's value")),
        value if value.len() > MAX_VALUE => Err(invalid("is too long; a value has at most 64 KiB")),
        value => Ok((value.to_owned(), validity)),
    }
}

fn read_all(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_SOURCE).read_to_end(&mut bytes).map(|_| bytes)
}

/// Inherits standard error, so that a password manager can show prompts and errors. Standard input belongs to the
/// workload, and so does the terminal once the workload has started.
fn run(command: &mut Command, reason: ReadReason) -> Result<Vec<u8>, String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    if reason == ReadReason::Refresh {
        // SAFETY: `setsid` is a system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
    isolation::apply(command)
        .map_err(|error| format!("is missing, as its files cannot be set up: {error}"))?;
    let mut child = command.spawn().map_err(|error| {
        format!(
            "is missing, as it cannot be started: {error}; list the program, then each argument"
        )
    })?;
    let (group, (send, ended)) = (Pid::from_child(&child), mpsc::channel());
    std::thread::spawn(move || send.send((child.stdout.take().map(read_all), child.wait())));
    match ended.recv_timeout(if reason == ReadReason::Start {
        Duration::MAX
    } else {
        COMMAND_TIMEOUT
    }) {
        Ok((Some(Ok(output)), Ok(status))) if status.success() => Ok(output),
        Ok((_, Ok(status))) => Err(format!(
            "is not usable, as it ended with {status}; try the command by hand{}",
            isolation::hint()
        )),
        Ok((_, Err(error))) => {
            Err(format!("is not usable, because waiting for the command failed: {error}"))
        }
        Err(_) => {
            let _ = kill_process_group(group, Signal::KILL);
            Err(format!(
                "did not come within {} s; try the command by hand",
                COMMAND_TIMEOUT.as_secs()
            ))
        }
    }
}
