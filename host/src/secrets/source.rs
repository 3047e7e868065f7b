//! Reads a secret's value from the environment, a file or a command.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use outbound_policy::config::{SecretSource, decode_text};
use outbound_policy::{Invalid, Place};

use super::isolation;
use super::renewable::Term;
use super::value::MAX_VALUE;
use crate::fingerprint::Fingerprint;

/// For a command that requests are waiting on.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// What is read of a source: room for the longest value in UTF-16, and for white space.
const MAX_SOURCE: u64 = 4 * MAX_VALUE as u64;

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The terminal is still the user's, who may take their time to answer a password manager.
    Start,
    Refresh,
}

/// The value, without the byte order mark and white space that editors and shells put round it.
/// No message quotes it. It blocks.
pub fn read(
    source: &SecretSource,
    name: &str,
    occasion: Occasion,
) -> Result<(String, Term), Invalid> {
    let mut term = Term::Always;
    let (key, described, bytes) = match source {
        SecretSource::Env(variable) => {
            let value = std::env::var_os(variable).map(|value| value.into_encoded_bytes());
            // What does not look like a name may be a value that was pasted in its place.
            let is_name = value.is_some() || !variable.contains(char::is_lowercase);
            (
                "fromEnv",
                format!("the variable {}", if is_name { variable } else { "that it names" }),
                value.ok_or_else(|| "is not set; export it first".to_owned()),
            )
        }
        SecretSource::File(path) => {
            // A pipe from the shell can be read only once.
            if path.is_file() || occasion == Occasion::Refresh {
                let settled = Fingerprint::of(path).filter(Fingerprint::is_settled);
                term = settled
                    .map_or(Term::Over, |now| Term::WhileUnchanged(path.clone().into(), now));
            }
            let bytes = std::fs::File::open(path).and_then(read_all);
            let bytes = bytes.map_err(|error| format!("cannot be read: {error}; check the path"));
            ("fromFile", format!("the file {}", path.display()), bytes)
        }
        SecretSource::Command { program, arguments, refresh } => {
            let output = run(Command::new(program).args(arguments), occasion);
            term = Term::from_now(*refresh);
            ("fromCommand", format!("the output of {program}"), output)
        }
    };
    let invalid = |why: &str| {
        Place::at("secrets").key(name).key(key).invalid(format_args!("{described} {why}"))
    };
    let text = decode_text(&bytes.map_err(|why| invalid(&why))?)
        .map_err(|_| invalid("is not text; save it as UTF-8"))?;
    match text.trim() {
        "" => Err(invalid("is empty; give it the secret's value")),
        value if value.len() > MAX_VALUE => Err(invalid("is too long; a value has at most 64 KiB")),
        value => Ok((value.to_owned(), term)),
    }
}

fn read_all(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_SOURCE).read_to_end(&mut bytes).map(|_| bytes)
}

/// Standard error is the user's, so that a password manager can ask and explain. Standard input is
/// not: it belongs to the workload, and once that runs, so does the terminal.
fn run(command: &mut Command, occasion: Occasion) -> Result<Vec<u8>, String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    if occasion == Occasion::Refresh {
        // SAFETY: `setsid` is a system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    }
    isolation::apply(command)
        .map_err(|error| format!("is missing, as its files cannot be set up: {error}"))?;
    let mut child = command.spawn().map_err(|error| {
        format!(
            "is missing, as it cannot be started: {error}; list the program, then each argument"
        )
    })?;
    let (group, (send, ended)) = (Pid::from_raw(child.id().cast_signed()), mpsc::channel());
    std::thread::spawn(move || send.send((child.stdout.take().map(read_all), child.wait())));
    match ended.recv_timeout(if occasion == Occasion::Start {
        Duration::MAX
    } else {
        COMMAND_TIMEOUT
    }) {
        Ok((Some(Ok(output)), Ok(status))) if status.success() => Ok(output),
        Ok((_, Ok(status))) => Err(format!(
            "is not usable, as it ended with {status}; try the command by hand{}",
            isolation::hint()
        )),
        Ok((_, Err(error))) => Err(format!("is not usable, as its end was missed: {error}")),
        Err(_) => {
            let _ = killpg(group, Signal::SIGKILL);
            Err(format!(
                "did not come within {} s; try the command by hand",
                COMMAND_TIMEOUT.as_secs()
            ))
        }
    }
}
