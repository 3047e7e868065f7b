//! The container that has the network. It is this very program in an empty image, with the one
//! capability that the workload must not have. So the user needs no root, and nothing is pulled.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use nix::poll::{PollFd, PollFlags, poll};

use super::arguments::Invocation;
use super::client::{Engine, Image};
use super::mounts::{self, Mounts};
use super::remains::Remains;
use super::{bind, program};
use crate::capture::peers::Peers;
use crate::capture::{Listeners, Role, namespace, networked};
use crate::channel::Channel;
use crate::files::Summary;

/// The first argument with which this program is the holder.
pub const HOLDER_ARGUMENT: &str = "--network-holder";
const IMAGE: &str = "localhost/outbound-empty:1";
const PROGRAM: &str = "/outbound";
const SOCKET: &str = "holder.sock";
const PATIENCE_MS: u16 = 30_000;

/// It ends when this is dropped, or this process dies.
pub struct Holder {
    pub id: String,
    /// Where it has mounted the directories that it serves.
    pub mounts: Option<PathBuf>,
    line: Channel,
}

type Order = (namespace::Identity, Vec<IpAddr>, Option<mounts::Request>);
type Ready = Result<(Vec<Role>, Option<PathBuf>), String>;

impl Holder {
    /// Returns once its network is captured.
    pub fn start(
        engine: &Engine,
        invocation: &Invocation,
        image: &Image,
        remains: &Remains,
        has_peers: bool,
        mounts: Option<mounts::Request>,
    ) -> Result<(Self, Listeners)> {
        let (listener, socket) = remains.listen(SOCKET)?;

        let mut arguments: Vec<String> = [
            "run",
            "--detach",
            "--rm",
            "--pull=never",
            "--read-only",
            "--cap-drop=ALL",
            "--cap-add=NET_ADMIN",
            "--cap-add=NET_BIND_SERVICE",
            "--cap-add=DAC_OVERRIDE",
            "--security-opt=no-new-privileges",
            "--security-opt=label=disable",
        ]
        .map(String::from)
        .into();
        let powers: &[_] = match mounts {
            // The workload shares only its network.
            Some(_) => &[
                "--cap-add=CHOWN",
                "--cap-add=FOWNER",
                "--cap-add=FSETID",
                "--cap-add=SYS_ADMIN",
                "--cap-add=SYS_CHROOT",
                "--cap-add=SYS_PTRACE",
                "--device=/dev/fuse",
                "--init=false",
                "--pid=host",
                "--security-opt=apparmor=unconfined",
            ],
            None => &[],
        };
        arguments.extend(powers.iter().map(ToString::to_string));
        arguments.extend(remains.holder_flags(invocation.values("name").last()));
        arguments.extend(network_flags(engine, invocation, image, has_peers));
        arguments.extend(program::in_empty_image(PROGRAM)?);
        arguments.extend([
            bind(&socket, Path::new(&format!("/{SOCKET}"))),
            IMAGE.into(),
            PROGRAM.into(),
            HOLDER_ARGUMENT.into(),
        ]);
        let started = match engine.call(&arguments) {
            // Asking first would cost every start a call.
            Err(error) if error.to_string().contains(IMAGE) => {
                make_image(engine, remains).and_then(|()| engine.call(&arguments))
            }
            started => started,
        };
        let id = started.context("the container's network was not made")?;

        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PATIENCE_MS)? == 0 {
            bail!(
                "the container that holds the network did not report; {} must run on this machine's own kernel, as `outbound doctor` checks",
                engine.name
            );
        }
        let line = Channel::new(listener.accept()?.0);
        fs::remove_file(socket)?;
        // Docker's resolver would ask them from inside, and so be captured.
        let resolvers: Vec<IpAddr> =
            invocation.values("dns").filter_map(|server| server.parse().ok()).collect();
        line.send(&(namespace::Identity::own()?, resolvers, mounts))?;
        let (ready, sockets) =
            line.receive::<Ready>().context("the container that holds the network ended")?;
        let (roles, mounts) = ready.map_err(|why| anyhow!(why))?;
        Ok((Self { id, mounts, line }, Listeners { roles, sockets }))
    }

    /// Returns once its mounts are gone.
    pub fn finish(self) -> Summary {
        self.line.finish();
        self.mounts
            .and_then(|_| self.line.receive().ok())
            .map(|(summary, _)| summary)
            .unwrap_or_default()
    }
}

fn make_image(engine: &Engine, remains: &Remains) -> Result<()> {
    // Runs that start together would each make one.
    let lock = File::open(remains.directory.parent().unwrap_or(&remains.directory))?;
    lock.lock()?;
    if engine.call(&["image", "inspect", "--format", "{{.Id}}", IMAGE]).is_err() {
        // Two blocks of zeros are a whole archive.
        engine
            .call_with(&["import", "-", IMAGE], &[0; 1024])
            .context("cannot make an empty image")?;
    }
    Ok(())
}

fn network_flags(
    engine: &Engine,
    invocation: &Invocation,
    image: &Image,
    has_peers: bool,
) -> Vec<String> {
    let mut flags: Vec<_> = invocation
        .flags
        .iter()
        .filter(|flag| flag.is_of_the_network() || flag.name == "ulimit")
        .map(ToString::to_string)
        .collect();
    if invocation.has("publish-all") {
        flags.extend(
            image
                .exposed_ports
                .iter()
                .flat_map(|ports| ports.keys())
                .map(|port| format!("--expose={port}")),
        );
    }
    let does_without = |name: &str| {
        ["domainname", "hostname"].contains(&name) || name == "add-host" && !engine.is_podman()
    };
    let needs_interface = has_peers
        || invocation
            .flags
            .iter()
            .any(|flag| flag.is_of_the_network() && !does_without(&flag.name));
    let is_named = |network: &str| {
        !["bridge", "default", "none", "pasta", "podman", "private", "slirp4netns"]
            .contains(&network)
            && !network.contains([':', '='])
    };
    match invocation.values("name").last() {
        _ if !needs_interface => flags.push("--network=none".to_owned()),
        // Its neighbours know it by its name.
        Some(name) if invocation.values("network").map(is_named).eq([true]) => {
            flags.push(format!("--network-alias={name}"))
        }
        _ => {}
    }
    flags
}

pub fn holder_main() -> ExitCode {
    let Ok(line) = UnixStream::connect(format!("/{SOCKET}")).map(Channel::new) else {
        return ExitCode::FAILURE;
    };
    let mounts = match capture(&line) {
        Ok((Listeners { roles, sockets }, mounts)) => {
            let directory = mounts.as_ref().map(|mounts| mounts.directory.clone());
            let _ = line.send_with(&Ready::Ok((roles, directory)), &sockets);
            mounts
        }
        Err(error) => line.send(&Ready::Err(format!("{error:#}"))).ok().and(None),
    };
    // Nothing more is sent, so this waits for the keeper's end.
    let _ = line.receive::<()>();
    let _ = mounts.map(|mounts| line.send(&mounts.finish()));
    ExitCode::SUCCESS
}

fn capture(line: &Channel) -> Result<(Listeners, Option<Mounts>)> {
    let (keepers, resolvers, request): Order = line.receive()?.0;
    namespace::check_is_a_containers(&[keepers])?;
    let (peers, (mut listeners, firewall)) =
        (Peers::read(File::open("/")?, &resolvers), networked::install()?);
    peers.open_to(&mut listeners, Some(firewall.exemption), firewall.gate())?;
    std::thread::Builder::new().spawn(move || firewall.keep_up())?;
    let Some(request) = request else { return Ok((listeners, None)) };
    let watched = request.rules.watches.paths.clone();
    let (mounts, socket) = Mounts::serve(request).context(
        "the rules for files cannot be put on the bind mounts; to mount one as it is, --expose it",
    )?;
    listeners.add(Role::Files(watched), socket);
    Ok((listeners, Some(mounts)))
}
