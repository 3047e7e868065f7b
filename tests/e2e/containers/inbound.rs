//! Inbound connections pass only while a server has the container, and has it open.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::machine::{BUSYBOX, Machine, Space, engines, obeying, ready};
use crate::lab::host::Host;
use crate::lab::running::OBEY;
use crate::lab::{Lab, Running, eventually};

/// `echoes FD WORD` prints what comes back, or `nothing`.
const ECHOES: &str = r#"echoes() { (echo $2 >&$1; timeout ${3:-60} head -n 1 <&$1) 2>&- | grep . || echo nothing; }"#;

/// A workload that echoes TCP and UDP, and a visitor on its machine.
struct Scene<'a> {
    machine: &'a Machine,
    lab: &'a Lab,
    space: Space,
    flags: String,
    servers: [Running; 2],
    visitor: Running,
}

impl<'a> Scene<'a> {
    fn new(machine: &'a Machine, lab: &'a Lab, is_tap: bool) -> Self {
        let space = if is_tap { machine.guest(lab, 1) } else { machine.space(lab, 1) };
        let flags =
            if is_tap { "--interface link1".into() } else { format!("--netns {}", space.path()) };
        let servers = ["TCP6-LISTEN:80,ipv6only=0", "UDP-RECVFROM:81"].map(|address| {
            let server = machine.as_root(
                lab,
                &format!("exec {} socat -d -d -v {address},fork PIPE", space.enter()),
            );
            server.wait_until_told(" on AF=");
            server
        });
        let mut visitor = obeying(machine.as_root(lab, &format!("exec nearby bash -c '{OBEY}'")));
        visitor.say(ECHOES);
        Self { machine, lab, space, flags, servers, visitor }
    }

    fn attach(&self) -> Running {
        let line =
            format!("exec nearby outbound sidecar --state-dir state --id box {}", self.flags);
        ready(self.machine.as_root(self.lab, &line))
    }

    /// Opens connections, has `close` and `reopen` do so, and checks what passed in between and afterwards.
    #[track_caller]
    fn check<T>(&mut self, close: impl FnOnce(&Self) -> T, reopen: impl FnOnce(&Self, T)) {
        let open = "exec 3<>/dev/tcp/10.9.1.2/80 4<>/dev/tcp/fd09:1::2/80 5<>/dev/udp/10.9.1.2/81";
        let talk = |word: &str, seconds| {
            format!("echo $(for fd in 3 4 5; do echoes $fd {word} {seconds}; done)")
        };
        assert_eq!(
            self.visitor.ask(&format!("{open}; {}", talk("before", 60))),
            "before before before"
        );
        let mut inside = self.machine.as_root(
            self.lab,
            &format!("exec {} socat -d -d - TCP-LISTEN:82,reuseaddr", self.space.enter()),
        );
        inside.wait_until_told("listening");
        let outside = self.machine.as_root(self.lab, "exec nearby socat -u TCP:10.9.1.2:82 -");
        inside.say("before");
        outside.wait_for("before");

        let closed = close(self);
        inside.say("leak");
        assert_eq!(self.visitor.ask(&talk("leak", 1)), "nothing nothing nothing");
        let anew = "timeout 1 bash -c \"exec 6<>/dev/tcp/10.9.1.2/80; echo leak >&6\" 2>&- || echo refused";
        assert_eq!(self.visitor.ask(anew), "refused");

        reopen(self, closed);
        assert_eq!(self.visitor.ask("echo $(echoes 3 leak 1) $(echoes 5 again)"), "nothing again");
        assert_eq!(
            self.visitor.ask(&format!("{open}; {}", talk("after", 60))),
            "after after after"
        );
        for server in &self.servers {
            assert!(!server.wait_until_told("after").contains("leak"));
        }
        assert_eq!(outside.printed(), "before\n");
    }

    /// Waits until the kernel has no rules that let a connection in.
    fn await_closing(&self) {
        let script = format!("nearby nft list tables; {} nft list tables", self.space.enter());
        let tables = || self.machine.arrange(self.lab, &script);
        eventually(|| !tables().contains("inbound"), tables);
    }
}

fn serve(lab: &Lab) -> Host {
    let host = lab.serve();
    host.call("PUT /containers/box", json!({}));
    host
}

#[test]
fn nothing_passes_an_interface_or_a_tap_while_the_server_or_the_sidecar_is_down() {
    for is_tap in [false, true] {
        let Some(machine) = Machine::bare() else { return };
        let lab = Lab::new();
        let (host, mut scene) = (serve(&lab), Scene::new(&machine, &lab, is_tap));
        let (sidecar, mut next) = (scene.attach(), None);
        scene.check(
            |scene| {
                drop(host);
                scene.await_closing();
            },
            |_, ()| {
                next = Some(lab.serve());
                sidecar.wait_until_told("the host is back");
            },
        );
        let mut again = None;
        scene.check(
            |scene| {
                drop(sidecar);
                scene.await_closing();
            },
            |scene, ()| again = Some(scene.attach()),
        );
    }
}

#[test]
fn a_lockdown_closes_an_interface_or_a_tap_with_no_help_from_the_sidecar() {
    for is_tap in [false, true] {
        let Some(machine) = Machine::bare() else { return };
        let lab = Lab::new();
        let (host, mut scene) = (serve(&lab), Scene::new(&machine, &lab, is_tap));
        let sidecar = scene.attach();
        scene.check(
            |_| {
                sidecar.signal(Signal::SIGSTOP);
                host.call("PUT /containers/box/lockdown", Value::Null);
            },
            |_, ()| {
                sidecar.signal(Signal::SIGCONT);
                host.call("DELETE /containers/box/lockdown", Value::Null);
            },
        );
    }
}

#[test]
fn a_lockdown_closes_the_ports_that_an_engine_or_outbound_publishes() {
    for (machine, port) in engines().zip([21006, 21007]) {
        let lab = Lab::new();
        let serving = "mkdir -p $XDG_CACHE_HOME/served; mkdir -m 700 state; ln -s $XDG_CACHE_HOME/served state/compiled
            exec outbound serve --state-dir state --proxy-listen 127.0.0.1:0";
        let host = lab.await_host("state", machine.as_user(&lab, serving));
        let flags = format!(
            "--state-dir state --id box --publish {port}:80 run --rm --name guarded -p {port}:80"
        );
        let server = machine
            .as_user(&lab, &format!("exec outbound $ENGINE {flags} {BUSYBOX} probe serve 80"));
        server.wait_for("listening");
        let visits = format!(
            "probe get http://127.0.0.1:{port}/; nearby probe get http://192.0.2.1:{port}/"
        );
        let visit = || machine.as_root(&lab, &visits).finish();
        visit().prints(&["200 hello"; 2]);
        host.call("PUT /containers/box/lockdown", Value::Null);
        visit().prints(&["failed"; 2]);
        host.call("DELETE /containers/box/lockdown", Value::Null);
        visit().prints(&["200 hello"; 2]);
        machine.arrange(&lab, "$ENGINE kill guarded");
        server.finish();
    }
}

#[test]
fn a_silent_tunnel_ends_when_its_launcher_detaches() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let origin = lab.scripted("db.test", |peer| {
        peer.send("greeting\n");
        peer.drain();
        peer.note("ended");
    });
    let (host, space) = (lab.serve(), machine.space(&lab, 1));
    host.call("PUT /containers/box", json!({"policy": {"tunnels": ["db.test:5432"]}}));
    let line = format!("exec outbound sidecar --state-dir state --id box --netns {}", space.path());
    let (sidecar, mut shell) = (ready(machine.as_root(&lab, &line)), space.shell(&machine, &lab));
    assert_eq!(shell.ask("exec 3<>/dev/tcp/db.test/5432; head -n 1 <&3"), "greeting");
    assert!(origin.notes().is_empty());
    drop(sidecar);
    origin.await_notes(&["ended"]);
    assert_eq!(shell.ask("cat <&3 2>&- || echo reset"), "reset");
}
