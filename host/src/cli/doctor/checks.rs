//! Each check does the real thing, in namespaces that are thrown away.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, unshare};

use super::{Finding, Status};
use crate::capture::networked;
use crate::cli::directories::{Directories, make_private};
use crate::engine::Engine;
use crate::log;
use crate::sandbox::{Network, Sandbox, View, diagnosis};

/// The first argument with which this program tries the rules for real interfaces.
pub const TRIAL_ARGUMENT: &str = "--try-rules";
const URL: &str = "https://doctor.test/";
/// Each fails unless it gets an answer from the URL that follows.
const CLIENTS: [&[&str]; 4] = [
    &["curl", "--fail", "--silent", "--show-error"],
    &["wget", "--output-document=-", "--no-verbose"],
    &["node", "-e", "require('https').get(process.argv[1], (reply) => reply.resume())"],
    &["python3", "-c", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"],
];

pub fn all() -> Vec<Finding> {
    let sandbox = finding("namespaces", sandbox());
    let can_run = sandbox.status == Status::Ok;
    let mut findings = vec![finding("kernel", kernel()), sandbox];
    findings.extend(["docker", "podman"].map(|name| match is_installed(name) {
        true => finding(name, engine(name)),
        false => Finding {
            check: name,
            status: Status::Absent,
            detail: format!("install it to use `outbound {name}`"),
        },
    }));
    findings.extend(can_run.then(|| finding("files", files())));
    findings.push(finding("roots", roots()));
    findings.extend(can_run.then(|| finding("trust", trust())));
    findings
}

fn finding(check: &'static str, result: Result<String>) -> Finding {
    match result {
        Ok(detail) => Finding { check, status: Status::Ok, detail },
        Err(error) => Finding { check, status: Status::Failed, detail: format!("{error:#}") },
    }
}

fn kernel() -> Result<String> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    run(Command::new("/proc/self/exe").arg(TRIAL_ARGUMENT))
        .with_context(|| format!("Linux {}", release.trim()))?;
    Ok(format!("Linux {} has TPROXY, and can close a container's real interfaces", release.trim()))
}

pub fn trial_main() -> ExitCode {
    // Root needs no user namespace for it.
    let entered = unshare(CloneFlags::CLONE_NEWNET)
        .or_else(|_| unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET));
    let tried = entered.map_err(|_| {
        anyhow::anyhow!("it cannot be tried without a namespace; mend those, or run this as root")
    });
    match tried.and_then(|()| Ok(networked::try_out()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::write(&error.to_string());
            ExitCode::FAILURE
        }
    }
}

fn sandbox() -> Result<String> {
    Sandbox::launch(Network::Captured { publishes: false })?
        .prepare(View { stage: Directories::prepare(None)?.stage, ..View::default() })?;
    let is_restricted = diagnosis::setting(diagnosis::APPARMOR) == Some(1);
    Ok(format!(
        "`outbound run` can make its own{}",
        if is_restricted { ", as AppArmor's rule spares this program" } else { "" }
    ))
}

fn files() -> Result<String> {
    let mut command = Command::new("/proc/self/exe");
    command.args(["run", "--quiet", "--"]).arg(std::env::current_exe()?).arg("--version");
    // It may be started anywhere, and `run` needs a project.
    let project = make_private(
        &std::env::temp_dir().join(format!("outbound-doctor-{}", nix::unistd::geteuid())),
    )?;
    run(command.current_dir(project).env_remove("OUTBOUND_STATE_DIR"))?;
    Ok("`outbound run` can give a command its own view of the files".to_owned())
}

fn engine(name: &'static str) -> Result<String> {
    let engine = Engine::new(name, Vec::new());
    let elsewhere = "so it cannot hand a container's sockets to this host; use an engine on this machine, or run outbound beside that one, as in the Compose example";
    let address = std::env::var(if engine.is_podman() { "CONTAINER_HOST" } else { "DOCKER_HOST" })
        .unwrap_or_default();
    ensure!(
        !["ssh://", "tcp://"].iter().any(|scheme| address.starts_with(scheme)),
        "it is reached over the network, {elsewhere}"
    );
    let mend = if engine.is_podman() {
        "see what `podman info` says"
    } else {
        "start it with `sudo systemctl start docker`, and join the group `docker`"
    };
    let version = engine
        .version()
        .map_err(|error| anyhow::anyhow!("{error}\nIt does not answer: {mend}."))?;
    let kernel = engine.call(&[
        "info",
        "--format",
        if engine.is_podman() { "{{.Host.Kernel}}" } else { "{{.KernelVersion}}" },
    ])?;
    if kernel != std::fs::read_to_string("/proc/sys/kernel/osrelease")?.trim() {
        bail!("{version} runs on another kernel, {kernel}, as Docker Desktop does, {elsewhere}");
    }
    Ok(format!("{version} answers, on this kernel"))
}

fn roots() -> Result<String> {
    let count = rustls_native_certs::load_native_certs().certs.len();
    ensure!(
        count > 0,
        "this machine trusts no authority, so no origin's TLS can be verified; install `ca-certificates`, or name some in upstream.caFiles"
    );
    Ok(format!("origins are verified against {count} authorities of this machine's"))
}

/// A handler answers, so nothing leaves.
fn trust() -> Result<String> {
    let mut trusting = Vec::new();
    for client in CLIENTS.into_iter().filter(|client| is_installed(client[0])) {
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["run", "--quiet", "--danger-all-files", "--handler", "respond", "--"])
            .args(client)
            .arg(URL)
            .env_remove("OUTBOUND_STATE_DIR");
        run(&mut command).map_err(|error| {
            anyhow::anyhow!("{error}\n{} does not take a container's CA: remove any authority or proxy from its own settings, or have it read $OUTBOUND_CA_FILE.", client[0])
        })?;
        trusting.push(client[0]);
    }
    Ok(match trusting.is_empty() {
        true => "no client is installed to try it with".to_owned(),
        false => format!("a container's CA is taken by {}", trusting.join(", ")),
    })
}

/// The error is the last line that it said.
fn run(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim().lines().last().unwrap_or_default()
    );
    Ok(())
}

fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|directory| Path::is_file(&directory.join(program)))
}
