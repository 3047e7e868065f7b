//! A container is cleaned up however it ends.

use rustix::process::Signal;

use super::machine::{BUSYBOX, Machine, await_shell, docker, engines};
use crate::lab::running::EVAL_LOOP;
use crate::lab::{Lab, Running, eventually};

fn start(machine: &Machine, lab: &Lab, flags: &str, name: &str) -> Running {
    await_shell(machine.as_user(
        lab,
        &format!(
            "exec outbound $ENGINE {flags} run -i --rm --name {name} {BUSYBOX} sh -c '{EVAL_LOOP}'"
        ),
    ))
}

/// Returns the PID of the supervisor, which is the first child.
fn supervisor_of(run: &Running) -> String {
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    children.split(' ').next().unwrap().to_owned()
}

fn await_exit(pid: &str) {
    let state = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    eventually(|| state().is_empty() || state().contains(") Z "), state);
}

#[test]
fn killing_any_one_process_cleans_up_the_rest() {
    for machine in engines() {
        let lab = Lab::new();
        for victim in ["client", "keeper", "container", "all"] {
            let name = format!("killed-{victim}");
            let run = start(machine, &lab, "", &name);
            let (first, supervisor) = (run.pid(), supervisor_of(&run));
            let script = match victim {
                "client" => format!("kill -9 {first}"),
                "keeper" => format!("kill -9 {supervisor}"),
                "container" => format!("$ENGINE kill {name}"),
                _ => format!(
                    "kill -STOP {first} {supervisor}; kill -9 {first} {supervisor}; sleep 2"
                ),
            };
            machine.set_up(&lab, &script);
            await_exit(&supervisor);
            if victim == "all" {
                machine.run(&lab, &format!("outbound $ENGINE run --rm {BUSYBOX} true"));
            }
            machine.await_removal(&lab, &name);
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
        let running = || machine.set_up(&lab, "$ENGINE ps --quiet --filter name=detached");
        eventually(|| running().is_empty(), running);
        // The container remains, because it had no --rm. It cannot restart, because it would have
        // no server.
        let again = || machine.run(&lab, "can $ENGINE start detached").stdout;
        eventually(|| again() == "no\n", again);
        machine.run(
            &lab,
            &format!("$ENGINE rm --force detached; outbound $ENGINE run --rm {BUSYBOX} true"),
        );
        machine.await_removal(&lab, "detached");
        assert_eq!(origin.seen().len(), 1);
    }
}

#[test]
fn a_joined_container_survives_a_server_restart_and_is_unregistered_when_it_ends() {
    let Some(machine) = docker() else { return };
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut run = start(machine, &lab, "--state-dir state --id box --allow a.test", "joined");
    assert_eq!(run.ask("probe get https://a.test/before"), "200 a.test");
    drop(server);
    let server = lab.serve();
    run.wait_for_stderr("the server is back");
    assert_eq!(run.ask("probe get https://a.test/after"), "200 a.test");
    server.call("PUT /containers/box/outbound-handler", serde_json::json!({"handler": "noHttp"}));
    assert_eq!(run.ask("probe get https://a.test/locked"), "403");
    assert_eq!(origin.targets(), ["/before", "/after"]);
    run.signal(Signal::KILL);
    machine.await_removal(&lab, "joined");
    eventually(
        || server.get("/containers")["items"] == serde_json::json!([]),
        || "the registration's end".into(),
    );
}
