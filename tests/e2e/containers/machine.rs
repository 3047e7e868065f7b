//! A network namespace that plays a machine, with or without an engine, and workloads on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::lab::isolation::ROOT;
use crate::lab::running::OBEY;
use crate::lab::{Lab, Output, Running, eventually, lacks};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/engines");
pub const BUSYBOX: &str = "localhost/busybox";
pub const GIT: &str = "localhost/git";
/// Runs a command as a container would be: root, with NET_RAW, and with no power over the network.
pub const UNPRIVILEGED: &str = "setpriv --bounding-set=-net_admin,-sys_admin";

/// Each is started once for the suite, and ends with it.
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

/// A namespace with a real interface, whose gateway is its machine. It lasts as long as this does.
pub struct Space {
    holder: Running,
    /// The third part of its addresses, such as 10.9.N.2.
    pub number: u8,
    _cable: Option<Running>,
}

pub fn docker() -> Option<&'static Machine> {
    (!lacks(&["root", "dockerd", "docker", "busybox", "go", "ip", "iptables", "wget"]))
        .then(|| &*DOCKER)
}

pub fn engines() -> impl Iterator<Item = &'static Machine> {
    let podman = || {
        (!lacks(&["root", "podman", "runc", "busybox", "go", "ip", "iptables", "wget"]))
            .then(|| &*PODMAN)
    };
    docker().into_iter().chain(podman())
}

impl Machine {
    pub fn bare() -> Option<Self> {
        (!lacks(&["root", "go", "ip", "nft", "setpriv", "socat"])).then(|| Self::start("none"))
    }

    /// A script of the engine's user, who for Docker is not root. `$ENGINE` is its name.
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

    /// Returns what it printed.
    #[track_caller]
    pub fn arrange(&self, lab: &Lab, script: &str) -> String {
        let output = self.as_root(lab, &format!("set -e\n{script}")).finish();
        assert!(output.status.success(), "{script}: {output:#?}");
        output.stdout.trim().to_owned()
    }

    /// Waits until the engine has no container whose name has `name` in it.
    #[track_caller]
    pub fn forgets(&self, lab: &Lab, name: &str) {
        let listed = || {
            self.arrange(
                lab,
                &format!(
                    "$ENGINE ps --all --filter name={name} --format '{{{{.Names}}}}' || echo busy"
                ),
            )
        };
        eventually(|| listed().is_empty(), listed);
    }

    /// Linked to the machine by a pair of veth devices.
    pub fn space(&self, lab: &Lab, number: u8) -> Space {
        let space = Space { holder: self.hold(lab), number, _cable: None };
        let pid = space.holder.pid();
        self.arrange(
            lab,
            &format!("nearby ip link add link{number} type veth peer eth0 netns {pid}"),
        );
        self.connect(lab, space)
    }

    /// A stand-in for a virtual machine: its frames go to the machine's tap `linkN`, as a monitor's would.
    pub fn guest(&self, lab: &Lab, number: u8) -> Space {
        let holder = self.hold(lab);
        let tap = |name: &str| format!("TUN,tun-type=tap,iff-no-pi,tun-name={name}");
        let cable = self.as_root(
            lab,
            &format!(
                "exec nearby socat {} {}",
                tap(&format!("link{number}")),
                tap(&format!("guest{number}"))
            ),
        );
        let moved = format!("nearby ip link set guest{number} netns {} name eth0", holder.pid());
        eventually(|| self.as_root(lab, &moved).finish().status.success(), || moved.clone());
        self.connect(lab, Space { holder, number, _cable: Some(cable) })
    }

    fn start(engine: &'static str) -> Self {
        LazyLock::force(&PROBE);
        let home = TempDir::with_prefix_in(engine, ROOT).unwrap();
        crate::lab::hand_over(home.path());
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
        machine.arrange(&Lab::new(), &script);
        machine
    }

    fn hold(&self, lab: &Lab) -> Running {
        lab.write("resolv.conf", "nameserver 192.0.2.1\n");
        let inside = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; ip link set lo up; mount --bind resolv.conf /etc/resolv.conf";
        let holder = self.as_root(
            lab,
            &format!("exec unshare --net --mount sh -ec '{inside}; echo ready; exec cat'"),
        );
        holder.wait_for("ready");
        holder
    }

    fn connect(&self, lab: &Lab, space: Space) -> Space {
        let (number, inside) = (space.number, space.enter());
        let script = format!(
            "nearby ip link set link{number} up
            {inside} ip link set eth0 up
            for network in 10.9.{number}.:24 fd09:{number}:::64; do
                nearby ip address add ${{network%:*}}1/${{network##*:}} dev link{number}
                {inside} ip address add ${{network%:*}}2/${{network##*:}} dev eth0
                {inside} ip route add default via ${{network%:*}}1
            done"
        );
        self.arrange(lab, &script);
        space
    }
}

impl Space {
    /// The start of a command that runs inside.
    pub fn enter(&self) -> String {
        format!("nsenter --target {} --net --mount --wd", self.holder.pid())
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.holder.pid())
    }

    /// An unprivileged shell inside, to [`ask`](Running::ask).
    pub fn shell(&self, machine: &Machine, lab: &Lab) -> Running {
        obeying(
            machine.as_root(lab, &format!("exec {} {UNPRIVILEGED} bash -c '{OBEY}'", self.enter())),
        )
    }

    /// All that nftables and the routing rules have inside, apart from the kernel's own.
    pub fn rules(&self, machine: &Machine, lab: &Lab) -> String {
        machine.arrange(lab, &rules_by(&self.enter()))
    }
}

/// A script that prints the rules of the namespace that `enter` leads to.
pub fn rules_by(enter: &str) -> String {
    format!("{enter} nft list tables; {enter} ip rule | grep -Ev '^(0|3276[67]):' || true")
}

/// Waits until a shell that runs [`OBEY`] has started.
#[track_caller]
pub fn obeying(mut shell: Running) -> Running {
    assert_eq!(shell.ask("echo ready"), "ready");
    shell
}

/// Waits until a sidecar says so.
#[track_caller]
pub fn ready(sidecar: Running) -> Running {
    sidecar.wait_for("ready\n");
    sidecar
}
