//! `outbound sidecar`: puts a namespace that someone else made, or a guest's tap, in the care of a host.

mod target;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::CapabilitySet;
use signal_hook::iterator::Signals;

use self::target::Target;
use super::{Verbosity, directories};
use crate::attach::{Description, Link, SOCKET_FILE};
use crate::capture::peers::Peers;
use crate::capture::{Listeners, namespace, networked, tap};
use crate::cli::variables;
use crate::intercept::own::OWN_HOST;
use crate::log::{self, Level};
use crate::trust::portable;

pub const EXAMPLES: &str = "\
It prints `ready` once the workload can start. When it ends, the workload has no network.

Examples:
  outbound sidecar --id agent --pid 4242
  outbound sidecar --id vm --netns /run/netns/vm --interface tap0
  outbound sidecar --id agent --socket /run/outbound/attach.sock --trust-dir /etc/outbound";

#[derive(clap::Args)]
pub struct Flags {
    /// The container, which must be registered
    #[arg(long, required_unless_present = "probe")]
    id: Option<String>,

    /// Attach the network namespace of this process, until it ends [default: the sidecar's own]
    #[arg(long, conflicts_with = "netns")]
    pid: Option<i32>,

    /// Attach the network namespace of this file, until it is removed
    #[arg(long, value_name = "PATH")]
    netns: Option<PathBuf>,

    /// Capture only what arrives from this tap device of the namespace, until it is removed
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,

    /// The host's --attach-socket. The token is taken from OUTBOUND_TOKEN or --token-file
    #[arg(long, value_name = "PATH", env = variables::unless_empty(variables::ATTACH_SOCKET))]
    socket: Option<PathBuf>,

    /// A file that holds the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Without --socket, the host's state directory, which needs no token [default: ~/.local/state/outbound]
    #[arg(long, value_name = "DIR", env = variables::unless_empty(variables::STATE_DIR))]
    state_dir: Option<PathBuf>,

    /// Write the CA and the workload's variables here, for it to mount at /etc/outbound
    #[arg(long, value_name = "DIR")]
    trust_dir: Option<PathBuf>,

    /// A DNS server to ask for the names of peers, after the workload's own
    #[arg(long, value_name = "ADDRESS")]
    resolver: Vec<IpAddr>,

    /// Attach nothing: succeed if a host serves this process's namespace, as a health check
    #[arg(long, conflicts_with_all = ["id", "pid", "netns", "interface"])]
    probe: bool,

    #[command(flatten)]
    verbosity: Verbosity,
}

pub fn sidecar(flags: &Flags) -> Result<()> {
    flags.verbosity.apply();
    let Some(id) = &flags.id else { return probe() };
    let target = Target::find(flags.pid, flags.netns.as_deref())?;
    let link = connect(flags)?;
    let description = link.describe(id)?;
    if let Some(directory) = &flags.trust_dir {
        write_trust(directory, &description)
            .with_context(|| format!("--trust-dir: cannot write to {}", directory.display()))?;
    }
    let peers = Peers::read(target.root()?, &flags.resolver);
    let (end, ended) = mpsc::channel();
    let listeners = capture(flags, &target, &description, peers, &end)?;
    super::harden_host()?;
    let attachment = link.attach(id.clone(), description.incarnation, listeners, Vec::new())?;

    let mut signals = Signals::new([libc::SIGHUP, libc::SIGINT, libc::SIGTERM])?;
    ends_with(&end, move || signals.forever().next().map(drop).context("no signal came"))?;
    ends_with(&end, move || target.outlive().inspect(|why| log::line(Level::Info, why)).map(drop))?;
    ends_with(&end, move || {
        attachment.outlive();
        Ok(())
    })?;
    super::print(b"ready\n")?;
    ended.recv()?
}

/// Enters the namespace, which only a process with one thread can, and installs the rules.
fn capture(
    flags: &Flags,
    target: &Target,
    description: &Description,
    peers: Peers,
    end: &mpsc::Sender<Result<()>>,
) -> Result<Listeners> {
    let mut others = vec![description.namespace];
    if !matches!(target, Target::Own) {
        others.push(namespace::Identity::own()?);
    }
    if let Some(name) = &flags.interface {
        target.enter()?;
        let (mut listeners, firewall) = tap::install(name)?;
        peers.open_to(&mut listeners, None, firewall.gate())?;
        ends_with(end, move || {
            firewall.outlive().context("cannot take the rules of the interface away")
        })?;
        return Ok(listeners);
    }
    let capabilities = target.capabilities();
    target.enter()?;
    namespace::check_is_a_containers(&others)?;
    check_capabilities(capabilities?)?;
    let (mut listeners, firewall) = networked::install()?;
    peers.open_to(&mut listeners, Some(firewall.exemption), firewall.gate())?;
    ends_with(end, move || Err(firewall.keep_up()).context("cannot cover a new interface"))?;
    Ok(listeners)
}

/// Refuses a workload that could get past the rules of the namespace that this thread has entered.
fn check_capabilities(capabilities: CapabilitySet) -> Result<()> {
    ensure!(
        !capabilities.intersects(CapabilitySet::NET_ADMIN | CapabilitySet::SYS_ADMIN),
        "--pid: the process has NET_ADMIN or SYS_ADMIN, or can gain it, and so could remove the rules; start it without those, and not privileged"
    );
    ensure!(
        !capabilities.contains(CapabilitySet::NET_RAW) || !networked::has_interface()?,
        "--pid: the process has NET_RAW, or can gain it, and so could write to its interface past the rules; start it without, as with `--cap-drop NET_RAW`"
    );
    Ok(())
}

/// The first of these to return ends the sidecar.
fn ends_with(
    end: &mpsc::Sender<Result<()>>,
    wait: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let end = end.clone();
    std::thread::Builder::new().spawn(move || end.send(wait()))?;
    Ok(())
}

fn connect(flags: &Flags) -> Result<Link> {
    let read = |path: &PathBuf| {
        let bytes = std::fs::read(path)
            .with_context(|| format!("--token-file: {} cannot be read", path.display()))?;
        outbound_policy::config::decode_text(&bytes)
            .map_err(|_| anyhow!("--token-file: {} is not text", path.display()))
    };
    let token = flags
        .token_file
        .as_ref()
        .map(read)
        .transpose()?
        .or_else(|| variables::text(variables::TOKEN));
    let socket = match &flags.socket {
        Some(socket) => socket.clone(),
        None => directories::state_or_default(flags.state_dir.as_deref())?.join(SOCKET_FILE),
    };
    Link::at(&socket, token.map(|token| token.trim().to_owned())).map_err(|error| {
        anyhow!("no host answers at {}: {error}; start `outbound serve`, and give its --attach-socket as --socket, or its --state-dir", socket.display())
    })
}

fn write_trust(directory: &std::path::Path, description: &Description) -> std::io::Result<()> {
    let mut environment: BTreeMap<_, _> =
        description.variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    portable::export(&mut environment);
    portable::write(directory, &description.ca_pem, &environment)
}

/// Only a host answers a query to loopback with a synthetic address.
fn probe() -> Result<()> {
    let answer = crate::capture::peers::ask(
        SocketAddr::from((Ipv4Addr::LOCALHOST, 53)),
        OWN_HOST,
        simple_dns::TYPE::A,
        None,
    );
    let is_served =
        answer.is_ok_and(|addresses| addresses.iter().any(|&ip| crate::dns::is_synthetic(ip)));
    ensure!(is_served, "no host serves this network namespace");
    Ok(())
}
