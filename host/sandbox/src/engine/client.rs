//! Runs the `docker` or `podman` program, which knows how to reach its engine.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::Deserialize;

use super::arguments::Invocation;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Engine {
    pub name: &'static str,
    common: Vec<String>,
    timeout: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Image {
    pub env: Option<Vec<String>>,
    pub exposed_ports: Option<serde_json::Map<String, serde_json::Value>>,
}

impl Engine {
    /// Each call starts with the flags in `common`.
    pub fn new(name: &'static str, common: Vec<String>) -> Self {
        Self { name, common, timeout: None }
    }

    /// An engine whose calls time out, for when no user is there to interrupt a call that hangs.
    pub fn with_timeout(name: &'static str) -> Self {
        Self { name, common: Vec::new(), timeout: Some(CALL_TIMEOUT) }
    }

    pub fn is_podman(&self) -> bool {
        self.name == "podman"
    }

    /// A command for the engine's client. The process is killed when the thread that starts it
    /// ends.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.name);
        let kill_with_parent =
            || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.args(&self.common).pre_exec(kill_with_parent) };
        command
    }

    /// Returns the client's stdout. On failure, the error contains its stderr.
    pub fn call(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        self.call_with(arguments, &[])
    }

    pub fn call_with(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<String> {
        Ok(self.run_command(self.command().args(arguments), input)?.0)
    }

    /// Runs a client command, and returns its stdout and stderr.
    pub fn run_command(&self, command: &mut Command, input: &[u8]) -> Result<(String, String)> {
        let name = self.name;
        let started =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut client = started.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("{name} is not installed, or not on the PATH; install it, or use `outbound run`, which needs no engine"),
            _ => anyhow!("cannot run {name}: {error}"),
        })?;
        let _watch = self.timeout.map(|timeout| kill_after(&client, timeout)).transpose()?;
        // Ignore a write error: if the client does not read its input, its stderr says why.
        let _ = client.stdin.take().map(|mut stdin| stdin.write_all(input));
        let output = client.wait_with_output()?;
        if output.status.code().is_none() && self.timeout.is_some() {
            bail!("{name} did not respond in time");
        } else if !output.status.success() {
            bail!("{name} says: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        let text = String::from_utf8_lossy;
        Ok((text(&output.stdout).trim().to_owned(), text(&output.stderr).into_owned()))
    }

    /// The version of the engine rather than its client, so this fails if the engine is down.
    pub fn version(&self) -> Result<String> {
        self.call(&[
            "version",
            "--format",
            if self.is_podman() { "{{.Client.Version}}" } else { "{{.Server.Version}}" },
        ])
    }

    /// Asks the client whether a flag of `run` takes a value. Without an image, `run` only reports
    /// what is missing.
    pub fn takes_value(&self, flag: &str) -> Result<bool> {
        let answer = self.call(&["run", &format!("--{flag}")]).err();
        let answer = answer.map(|error| error.to_string()).unwrap_or_default();
        if answer.contains("unknown flag") {
            bail!("--{flag} is not a flag of `{0} run`; `{0} run --help` lists them", self.name);
        }
        Ok(!answer.contains("requires at least 1 arg"))
    }

    /// Inspects the image, first pulling it if `run` would. The pull happens outside the container,
    /// so the policy does not apply to it.
    pub fn find_image(&self, invocation: &Invocation) -> Result<Image> {
        let (image, policy) =
            (&*invocation.image, invocation.values("pull").last().unwrap_or("missing"));
        if invocation.has("rootfs") {
            return Ok(Image::default());
        }
        let inspect =
            || self.call(&["image", "inspect", "--format", "{{json .Config}}", "--", image]);
        let mut found = inspect();
        if found.is_err() {
            self.version()?;
        }
        if matches!(policy, "always" | "newer") || found.is_err() && policy != "never" {
            let passed_on = invocation.flags.iter().filter(|flag| flag.is_pull_flag());
            let mut pull = self.command();
            pull.arg("pull")
                .args(passed_on.map(ToString::to_string))
                .args(["--", image])
                .stdout(io::stderr());
            if pull.status()?.success() {
                found = inspect();
            } else if policy == "always" {
                bail!("the image {image} cannot be pulled");
            }
        }
        let json = found.map_err(|_| {
            anyhow!(
                "there is no image {image} here, and none was pulled; check its name, or build it"
            )
        })?;
        let image: Option<Image> = serde_json::from_str(&json).with_context(|| {
            format!("{} returned a description of the image that cannot be parsed", self.name)
        })?;
        Ok(image.unwrap_or_default())
    }
}

/// Kills `client` after `timeout`, unless the returned sender is dropped first.
fn kill_after(client: &Child, timeout: Duration) -> io::Result<mpsc::Sender<()>> {
    let (process, (watch, dropped)) =
        (pidfd_open(Pid::from_child(client), PidfdFlags::empty())?, mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        if dropped.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    })?;
    Ok(watch)
}
