//! A network namespace that simulates a machine, with or without an engine, and its workloads.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::lab::isolation::ROOT;
use crate::lab::running::EVAL_LOOP;
use crate::lab::{Lab, Output, Running, eventually, skip_without};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/engines");
pub const BUSYBOX: &str = "localhost/busybox";
pub const GIT: &str = "localhost/git";
/// Runs a command with a container's privileges: root, with NET_RAW, but without NET_ADMIN or
/// SYS_ADMIN.
pub const UNPRIVILEGED: &str = "setpriv --bounding-set=-net_admin,-sys_admin";

/// Each engine is started once, and ends with the suite.
static DOCKER: LazyLock<Machine> = LazyLock::new(|| Machine::with_images("docker"));
static PODMAN: LazyLock<Machine> = LazyLock::new(|| Machine::with_images("podman"));
static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let built = Command::new(format!("{SCRIPTS}/root-file-system")).args(["bare", ROOT]).status();
    assert!(built.unwrap().success());
    Path::new(ROOT).join("bin/probe")
});

pub struct Machine {
    pub engine: &'static str,
    _process: Running,
    home: TempDir,
}

/// A network namespace with a real interface, whose gateway is its machine. Dropping this removes
/// it.
pub struct Namespace {
    process: Running,
    /// The N in its addresses, such as 10.9.N.2.
    pub number: u8,
    _tap_relay: Option<Running>,
}

pub fn docker() -> Option<&'static Machine> {
    (!skip_without(&["root", "dockerd", "docker", "busybox", "go", "ip", "iptables", "wget"]))
        .then(|| &*DOCKER)
}

pub fn engines() -> impl Iterator<Item = &'static Machine> {
    let podman = || {
        (!skip_without(&["root", "podman", "runc", "busybox", "go", "ip", "iptables", "wget"]))
            .then(|| &*PODMAN)
    };
    docker().into_iter().chain(podman())
}

impl Machine {
    pub fn bare() -> Option<Self> {
        (!skip_without(&["root", "go", "ip", "nft", "setpriv", "socat"]))
            .then(|| Self::start("none"))
    }

    /// Starts a script as the engine's user, who for Docker is not root. `$ENGINE` is the engine's
    /// name.
    pub fn as_user(&self, lab: &Lab, script: &str) -> Running {
        lab.write_config();
        lab.start_with(
            &self.home.path().join("bin"),
            self.engine != "docker",
            &format!("ENGINE={}\n{script}", self.engine),
        )
    }

    #[track_caller]
    pub fn run(&self, lab: &Lab, script: &str) -> Output {
        self.as_user(lab, script).finish()
    }

    pub fn as_root(&self, lab: &Lab, script: &str) -> Running {
        lab.start_with(
            &self.home.path().join("bin"),
            true,
            &format!("ENGINE={}\n{script}", self.engine),
        )
    }

    /// Runs a setup script as root, and returns its output.
    #[track_caller]
    pub fn set_up(&self, lab: &Lab, script: &str) -> String {
        let output = self.as_root(lab, &format!("set -e\n{script}")).finish();
        assert!(output.status.success(), "{script}: {output:#?}");
        output.stdout.trim().to_owned()
    }

    /// Waits until the engine has no container whose name has `name` in it.
    #[track_caller]
    pub fn await_removal(&self, lab: &Lab, name: &str) {
        let listed = || {
            self.set_up(
                lab,
                &format!(
                    "$ENGINE ps --all --filter name={name} --format '{{{{.Names}}}}' || echo busy"
                ),
            )
        };
        eventually(|| listed().is_empty(), listed);
    }

    /// Makes a namespace that is linked to the machine by a veth pair.
    pub fn namespace(&self, lab: &Lab, number: u8) -> Namespace {
        let namespace = Namespace { process: self.spawn_namespace(lab), number, _tap_relay: None };
        let pid = namespace.process.pid();
        self.set_up(
            lab,
            &format!("nearby ip link add link{number} type veth peer eth0 netns {pid}"),
        );
        self.connect(lab, namespace)
    }

    /// Simulates a virtual machine, whose frames go to the machine's tap device `linkN`.
    pub fn guest(&self, lab: &Lab, number: u8) -> Namespace {
        let process = self.spawn_namespace(lab);
        let tap = |name: &str| format!("TUN,tun-type=tap,iff-no-pi,tun-name={name}");
        let tap_relay = self.as_root(
            lab,
            &format!(
                "exec nearby socat {} {}",
                tap(&format!("link{number}")),
                tap(&format!("guest{number}"))
            ),
        );
        let moved = format!("nearby ip link set guest{number} netns {} name eth0", process.pid());
        eventually(|| self.as_root(lab, &moved).finish().status.success(), || moved.clone());
        self.connect(lab, Namespace { process, number, _tap_relay: Some(tap_relay) })
    }

    fn start(engine: &'static str) -> Self {
        LazyLock::force(&PROBE);
        let home = TempDir::with_prefix_in(engine, ROOT).unwrap();
        crate::lab::chown_to_lab_user(home.path());
        let process =
            Running::start(Command::new(format!("{SCRIPTS}/start")).arg(engine).arg(home.path()));
        process.wait_for("ready");
        Self { engine, _process: process, home }
    }

    fn with_images(engine: &'static str) -> Self {
        let (machine, probe) = (Self::start(engine), PROBE.display());
        let script = format!(
            r#"for image in bare busybox debian git; do
                {SCRIPTS}/root-file-system $image $image {probe}
                tar -C $image -c . | $ENGINE import --change 'ENV PATH=/usr/bin:/bin' --change 'EXPOSE 80' - localhost/$image
            done"#
        );
        machine.set_up(&Lab::new(), &script);
        machine
    }

    fn spawn_namespace(&self, lab: &Lab) -> Running {
        lab.write("resolv.conf", "nameserver 192.0.2.1\n");
        let inside = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; ip link set lo up; mount --bind resolv.conf /etc/resolv.conf";
        let process = self.as_root(
            lab,
            &format!("exec unshare --net --mount sh -ec '{inside}; echo ready; exec cat'"),
        );
        process.wait_for("ready");
        process
    }

    fn connect(&self, lab: &Lab, namespace: Namespace) -> Namespace {
        let (number, inside) = (namespace.number, namespace.enter());
        let script = format!(
            "nearby ip link set link{number} up
            {inside} ip link set eth0 up
            for network in 10.9.{number}.:24 fd09:{number}:::64; do
                nearby ip address add ${{network%:*}}1/${{network##*:}} dev link{number}
                {inside} ip address add ${{network%:*}}2/${{network##*:}} dev eth0
                {inside} ip route add default via ${{network%:*}}1
            done"
        );
        self.set_up(lab, &script);
        namespace
    }
}

impl Namespace {
    /// Returns a command prefix that enters the namespace.
    pub fn enter(&self) -> String {
        format!("nsenter --target {} --net --mount --wd", self.process.pid())
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.process.pid())
    }

    /// Starts an unprivileged shell in the namespace, for use with [`ask`](Running::ask).
    pub fn shell(&self, machine: &Machine, lab: &Lab) -> Running {
        await_shell(
            machine.as_root(
                lab,
                &format!("exec {} {UNPRIVILEGED} bash -c '{EVAL_LOOP}'", self.enter()),
            ),
        )
    }

    /// Returns the namespace's nftables tables and routing rules, except the kernel's defaults.
    pub fn rules(&self, machine: &Machine, lab: &Lab) -> String {
        machine.set_up(lab, &rules_by(&self.enter()))
    }
}

/// Returns a script that prints the rules of the namespace that the prefix `enter` enters.
pub fn rules_by(enter: &str) -> String {
    format!("{enter} nft list tables; {enter} ip rule | grep -Ev '^(0|3276[67]):' || true")
}

/// Waits until a shell that runs [`EVAL_LOOP`] has started.
#[track_caller]
pub fn await_shell(mut shell: Running) -> Running {
    assert_eq!(shell.ask("echo ready"), "ready");
    shell
}

/// Waits until a sidecar prints `ready`.
#[track_caller]
pub fn ready(sidecar: Running) -> Running {
    sidecar.wait_for("ready\n");
    sidecar
}
