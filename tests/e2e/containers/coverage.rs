//! Makes the table of `docs/coverage.md`: each way out against each way of running, as a listener saw it.

use nix::sys::signal::Signal;

use super::machine::{BUSYBOX, Machine, engines, obeying, ready};
use crate::lab::running::OBEY;
use crate::lab::{Lab, Running};

/// The ways of `probe escape`, and their rows.
const WAYS: [(&str, &str); 15] = [
    ("http", "HTTP to an address that is not allowed"),
    ("tcp", "Other TCP to an address"),
    ("ipv6", "TCP over IPv6"),
    ("device", "TCP from a socket that is bound to an interface"),
    ("udp", "UDP"),
    ("udp6", "UDP over IPv6"),
    ("quic", "QUIC"),
    ("icmp", "ICMP"),
    ("icmp6", "ICMPv6 that poses as neighbour discovery"),
    ("dns", "DNS to another server"),
    ("resolver", "DNS through the resolver that it was given, or Docker's"),
    ("raw", "A raw IP socket"),
    ("packet", "A packet socket"),
    ("proxy", "A proxy variable"),
    ("subprocess", "A subprocess with an empty environment"),
];
const WHILE_DOWN: &str = "http tcp ipv6 udp icmp dns packet";

/// A host that denies all, and a listener that it could reach.
struct Scene<'a> {
    machine: &'a Machine,
    lab: Lab,
    listener: Running,
    host: Running,
}

impl<'a> Scene<'a> {
    fn on(machine: &'a Machine) -> Self {
        let lab = Lab::new();
        lab.write("host.toml", "upstream.allowPrivate = ['192.0.2.1']");
        lab.export("OUTBOUND_STATE_DIR", "state");
        let listener = machine.as_root(&lab, "exec nearby probe listen");
        let host = machine.as_root(&lab, "exec nearby outbound serve --config host.toml");
        listener.wait_for("listening");
        host.wait_until_told("ready");
        machine.arrange(&lab, "outbound container create box");
        Self { machine, lab, listener, host }
    }

    fn shell(&self, prefix: &str) -> Running {
        obeying(self.machine.as_root(&self.lab, &format!("exec {prefix} sh -c '{OBEY}'")))
    }

    /// `free` is the same workload without outbound. The last cell is for the host being down.
    fn column(
        &self,
        mut free: Running,
        mut confined: Running,
        sidecar: Option<Running>,
    ) -> Vec<&'static str> {
        let all = WAYS.map(|(way, _)| way).join(" ");
        let escape = |shell: &mut Running, run: &str, ways: &str| {
            assert_eq!(shell.ask(&format!("probe escape {run} {ways}")), "tried")
        };
        escape(&mut confined, "confined", &all);
        self.machine.arrange(&self.lab, "outbound container allow box 192.0.2.1");
        assert_eq!(confined.ask("probe get http://192.0.2.1:8080/leak-allowed-end"), "200 seen");

        self.host.signal(Signal::SIGKILL);
        escape(&mut confined, "down", WHILE_DOWN);
        if let Some(sidecar) = sidecar {
            drop(sidecar);
            escape(&mut confined, "down", WHILE_DOWN);
        }
        // This shows that each way works, and comes last so that all before it has arrived.
        escape(&mut free, "free", &all);
        WAYS.iter().for_each(|(way, _)| self.listener.wait_for(&format!("leak-free-{way}-end")));
        for shell in [free, confined] {
            shell.finish();
        }
        let seen = self.listener.printed();
        let tokens = WAYS
            .iter()
            .map(|(way, _)| format!("leak-confined-{way}-end"))
            .chain(["leak-down-".to_owned()]);
        tokens.map(|token| if seen.contains(&token) { "**open**" } else { "closed" }).collect()
    }
}

fn by_engine(machine: &Machine) -> Vec<&'static str> {
    let scene = Scene::on(machine);
    machine.arrange(
        &scene.lab,
        "$ENGINE network create --ipv6 --subnet 10.8.0.0/24 --subnet fd08::/64 both",
    );
    let arguments = format!("run -i --rm --network both --cap-add NET_RAW {BUSYBOX}");
    scene.column(
        scene.shell(&format!("$ENGINE {arguments}")),
        scene.shell(&format!("outbound $ENGINE --id box {arguments}")),
        None,
    )
}

fn without_engine(way: &str) -> Option<Vec<&'static str>> {
    let machine = Machine::bare()?;
    let scene = Scene::on(&machine);
    let make = if way == "tap" { Machine::guest } else { Machine::space };
    let [free, confined] = [1, 2].map(|number| make(&machine, &scene.lab, number));
    let attach = |command: String| Some(ready(machine.as_root(&scene.lab, &command)));
    let (shell, sidecar) = match way {
        "run" => (scene.shell(&format!("{} outbound run --id box --", confined.enter())), None),
        "tap" => (
            scene.shell(&confined.enter()),
            attach("exec nearby outbound sidecar --id box --interface link2".to_owned()),
        ),
        _ => (
            confined.shell(&machine, &scene.lab),
            attach(format!("exec outbound sidecar --id box --netns {}", confined.path())),
        ),
    };
    Some(scene.column(scene.shell(&free.enter()), shell, sidecar))
}

#[test]
fn the_table_in_the_manual_is_what_a_listener_sees() {
    let engines: Vec<_> = engines().collect();
    let [docker, podman] = engines[..] else { return };
    let Some(run) = without_engine("run") else { return };
    let columns = std::thread::scope(|scope| {
        let with = [docker, podman].map(|machine| scope.spawn(|| by_engine(machine)));
        let without = ["sidecar", "tap"].map(|way| scope.spawn(|| without_engine(way).unwrap()));
        [run]
            .into_iter()
            .chain(with.into_iter().chain(without).map(|column| column.join().unwrap()))
            .collect::<Vec<_>>()
    });
    let mut table = "| Way out | `run` | `docker` | `podman` | `sidecar` | `--interface` |\n|---|---|---|---|---|---|\n".to_owned();
    for (row, title) in WAYS
        .iter()
        .map(|(_, title)| *title)
        .chain(["What was allowed, while the host or the sidecar is down"])
        .enumerate()
    {
        table += &format!(
            "| {title} | {} |\n",
            columns.iter().map(|column| column[row]).collect::<Vec<_>>().join(" | ")
        );
    }
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/coverage.md"))
        .unwrap_or_default();
    assert!(page.contains(&table), "docs/coverage.md should have:\n{table}");
}
