//! However a container ends, nothing of it stays.

use nix::sys::signal::Signal;

use super::machine::{BUSYBOX, Machine, docker, engines, obeying};
use crate::lab::running::OBEY;
use crate::lab::{Lab, Running, eventually};

fn start(machine: &Machine, lab: &Lab, flags: &str, name: &str) -> Running {
    obeying(machine.as_user(
        lab,
        &format!(
            "exec outbound $ENGINE {flags} run -i --rm --name {name} {BUSYBOX} sh -c '{OBEY}'"
        ),
    ))
}

/// The first child.
fn keeper_of(run: &Running) -> String {
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    children.split(' ').next().unwrap().to_owned()
}

fn ends(pid: &str) {
    let state = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    eventually(|| state().is_empty() || state().contains(") Z "), state);
}

#[test]
fn whichever_part_is_killed_the_rest_is_cleared_away() {
    for machine in engines() {
        let lab = Lab::new();
        for victim in ["client", "keeper", "container", "all"] {
            let name = format!("killed-{victim}");
            let run = start(machine, &lab, "", &name);
            let (first, keeper) = (run.pid(), keeper_of(&run));
            let script = match victim {
                "client" => format!("kill -9 {first}"),
                "keeper" => format!("kill -9 {keeper}"),
                "container" => format!("$ENGINE kill {name}"),
                _ => format!("kill -STOP {first} {keeper}; kill -9 {first} {keeper}; sleep 2"),
            };
            machine.arrange(&lab, &script);
            ends(&keeper);
            if victim == "all" {
                machine.run(&lab, &format!("outbound $ENGINE run --rm {BUSYBOX} true"));
            }
            machine.forgets(&lab, &name);
            assert!(!run.finish().status.success());
        }
    }
}

#[test]
fn a_detached_container_keeps_its_network_until_it_stops() {
    for machine in engines() {
        let lab = Lab::new();
        let origin = lab.origin("a.test");
        let script = format!(
            "id=$(outbound $ENGINE --config outbound.toml --allow a.test run -d --name detached {BUSYBOX} sleep 1000)
            $ENGINE exec $id probe get https://a.test/
            $ENGINE exec $id probe get https://b.test/
            $ENGINE kill $id >/dev/null"
        );
        machine.run(&lab, &script).prints(&["200 a.test", "403"]);
        let running = || machine.arrange(&lab, "$ENGINE ps --quiet --filter name=detached");
        eventually(|| running().is_empty(), running);
        // It is kept, as it had no --rm. It cannot start again, as that would be without its host.
        let again = || machine.run(&lab, "can $ENGINE start detached").stdout;
        eventually(|| again() == "no\n", again);
        machine.run(
            &lab,
            &format!("$ENGINE rm --force detached; outbound $ENGINE run --rm {BUSYBOX} true"),
        );
        machine.forgets(&lab, "detached");
        assert_eq!(origin.seen().len(), 1);
    }
}

#[test]
fn a_container_of_a_running_host_outlives_its_restart_and_is_registered_no_longer_than_it_runs() {
    let Some(machine) = docker() else { return };
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let host = lab.serve();
    let mut run = start(machine, &lab, "--state-dir state --id box --allow a.test", "joined");
    assert_eq!(run.ask("probe get https://a.test/before"), "200 a.test");
    drop(host);
    let host = lab.serve();
    run.wait_until_told("the host is back");
    assert_eq!(run.ask("probe get https://a.test/after"), "200 a.test");
    host.call("PUT /containers/box/outbound-handler", serde_json::json!({"handler": "noHttp"}));
    assert_eq!(run.ask("probe get https://a.test/locked"), "403");
    assert_eq!(origin.targets(), ["/before", "/after"]);
    run.signal(Signal::SIGKILL);
    machine.forgets(&lab, "joined");
    eventually(
        || host.get("/containers")["items"] == serde_json::json!([]),
        || "the registration's end".into(),
    );
}
