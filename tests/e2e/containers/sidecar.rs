//! `outbound sidecar`, on namespaces that the test makes.

use nix::sys::signal::Signal;
use serde_json::json;

use super::machine::{Machine, UNPRIVILEGED, obeying, ready};
use crate::lab::host::Host;
use crate::lab::running::OBEY;
use crate::lab::{Lab, Running, eventually, lacks};

const SERVE: [&str; 2] = ["--attach-socket", "attach.sock"];
const ATTACH: &str =
    "outbound sidecar --id box --socket attach.sock --token-file token --trust-dir trust";
const GET: &str = "SSL_CERT_FILE=trust/ca-bundle.pem probe get https://a.test";

fn serve(lab: &Lab) -> Host {
    let host = lab.serve_with(&SERVE);
    host.call("PUT /containers/box", json!({"policy": {"allowedHosts": ["a.test"]}}));
    lab.write(
        "token",
        token(&host, json!({"name": "own", "scope": "attach", "container": "box"})) + "\r\n",
    );
    host
}

fn token(host: &Host, spec: serde_json::Value) -> String {
    host.call("POST /tokens", spec)["token"].as_str().unwrap().to_owned()
}

fn descriptors(host: &Host) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", host.process.pid())).unwrap().count()
}

#[test]
fn a_namespace_is_attached_by_process_by_path_or_from_inside_and_again_after_a_restart() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, mut host) = (lab.origin("a.test"), serve(&lab));
    // Some VPN clients set it, and it makes the kernel check sources by mark.
    let space = machine.space(&lab, 1);
    machine.arrange(
        &lab,
        &format!(
            "{} sysctl -qw net.ipv4.conf.all.src_valid_mark=1 net.ipv4.conf.all.rp_filter=1",
            space.enter()
        ),
    );
    let mut shell = space.shell(&machine, &lab);
    let is_served = "outbound sidecar --probe 2>&-; echo $?";
    let line = format!("exec {} {UNPRIVILEGED},-net_raw cat", space.enter());
    let mut workload = machine.as_root(&lab, &line);
    workload.ask("ready");
    for command in [
        format!("{ATTACH} --pid {}", workload.pid()),
        format!("{ATTACH} --netns {}", space.path()),
        format!("{} {ATTACH}", space.enter()),
    ] {
        assert_eq!(shell.ask(is_served), "1");
        let sidecar = ready(machine.as_root(&lab, &format!("exec {command}")));
        assert_eq!([shell.ask(&format!("{GET}/")), shell.ask(is_served)], ["200 a.test", "0"]);
        drop(host);
        host = lab.serve_with(&SERVE);
        sidecar.wait_until_told("the host is back");
        assert_eq!(shell.ask(&format!("{GET}/")), "200 a.test");
        assert_eq!(host.get("/containers/box")["attached"], true);

        sidecar.signal(Signal::SIGTERM);
        assert!(sidecar.finish().status.success());
        eventually(|| host.get("/containers/box")["attached"] == false, || "the detachment".into());
        assert_eq!(shell.ask(&format!("{GET}/detached")), "failed");
    }
    assert_eq!(origin.targets(), ["/"; 6]);
    assert!(lab.read("trust/env").contains("SSL_CERT_FILE=/etc/outbound/ca-bundle.pem\n"));
}

#[test]
fn a_rootless_namespace_is_attached_by_its_user_and_the_sidecar_ends_with_it() {
    if lacks(&["unshare", "setpriv"]) {
        return;
    }
    let lab = Lab::new();
    let (origin, host) = (lab.origin("a.test"), serve(&lab));
    let start = |script: &str| Running::start(lab.command("bash").args(["-c", script]));
    let mut shell = obeying(start(&format!(
        "exec unshare --user --map-root-user --net {} bash -c '{OBEY}'",
        UNPRIVILEGED
    )));
    let sidecar = ready(start(&format!("exec {ATTACH} --pid {}", shell.pid())));
    assert_eq!(shell.ask("curl -sS --cacert trust/ca.pem https://a.test/; echo"), "a.test");
    drop(shell);
    assert!(sidecar.finish().tells("has ended").status.success());
    eventually(|| host.get("/containers/box")["attached"] == false, || "the detachment".into());
    assert_eq!(origin.seen().len(), 1);
}

#[test]
fn only_a_token_for_attaching_that_container_lets_a_sidecar_in_and_keeps_it_there() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, host, space) = (lab.origin("a.test"), serve(&lab), machine.space(&lab, 1));
    host.call("PUT /containers/other", json!({}));
    let attach = |token: &str| {
        machine.as_root(&lab, &format!("OUTBOUND_TOKEN={token} exec outbound sidecar --id box --socket attach.sock --netns {}", space.path()))
    };
    for (token, told) in [
        (String::new(), "missing or revoked"),
        (token(&host, json!({"name": "reader", "scope": "read"})), "may not attach box"),
        (
            token(&host, json!({"name": "others", "scope": "attach", "container": "other"})),
            "may not attach box",
        ),
    ] {
        attach(&token).finish().prints(&[]).tells(told);
    }
    assert_eq!(space.rules(&machine, &lab), "");

    let (sidecar, mut shell) = (
        ready(attach(&token(&host, json!({"name": "any", "scope": "attach"})))),
        space.shell(&machine, &lab),
    );
    assert_eq!(shell.ask("probe get http://a.test/"), "200 a.test");
    let on_one_connection = |path| {
        format!(
            r"(printf 'HEAD {path} HTTP/1.1\r\nhost: a.test\r\n\r\n' >&3; sed '/^\r$/q' <&3) 2>&- | grep -c ' 200 '"
        )
    };
    assert_eq!(shell.ask(&format!("exec 3<>/dev/tcp/a.test/80; {}", on_one_connection("/"))), "1");
    host.call("DELETE /tokens/any", json!(null));
    sidecar.finish().tells("missing or revoked");
    assert_eq!(shell.ask("probe get http://a.test/revoked"), "failed");
    assert_eq!(shell.ask(&on_one_connection("/kept-open")), "0");

    let own = lab.read("token");
    let sidecar = ready(attach(own.trim()));
    host.call("DELETE /containers/box", json!(null));
    sidecar.finish();
    host.call("PUT /containers/box", json!({}));
    attach(own.trim()).finish().tells("missing or revoked");
    assert!(!host.get("/tokens").to_string().contains("own"));
    assert_eq!(origin.targets(), ["/", "/"]);
}

#[test]
fn a_token_for_one_container_reads_and_reports_on_no_other() {
    let lab = Lab::new();
    let host = lab.serve_with(&["--listen", "127.0.0.1:0"]);
    let address = crate::lab::host::address_after(&host.greeting, "API on http://");
    for id in ["box", "other"] {
        host.call(&format!("PUT /containers/{id}"), json!({}));
    }
    for (scope, line, body) in [
        ("attach", "GET /v1/containers/ID", ""),
        ("events", "POST /v1/containers/ID/events", r#"{"name": "a"}"#),
    ] {
        let header = format!(
            "Authorization: Bearer {}\r\n",
            token(&host, json!({"name": scope, "scope": scope, "container": "box"}))
        );
        let status = |id| {
            crate::lab::host::connect(address, header.clone())
                .exchange(&line.replace("ID", id), "", body.as_bytes())
                .unwrap()
                .status
        };
        assert_eq!(["box", "other"].map(status), [200, 403]);
    }
    for (spec, status) in [
        (json!({"name": "a", "scope": "admin", "container": "box"}), 400),
        (json!({"name": "a", "scope": "attach", "container": "absent"}), 404),
    ] {
        assert_eq!(host.try_call("POST /tokens", spec).status, status);
    }
}

#[test]
fn what_was_open_before_is_cut_and_an_interface_that_comes_later_is_closed() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (_host, space) = (serve(&lab), machine.space(&lab, 1));
    let listener = machine.as_root(&lab, "exec nearby probe listen");
    let mut talker = machine.as_root(&lab, "exec nearby socat -d -d TCP-LISTEN:7000 -");
    listener.wait_for("listening");
    talker.wait_until_told("listening");
    let mut shell = space.shell(&machine, &lab);
    shell.ask("exec 3<>/dev/tcp/192.0.2.1/7000; echo before >&3; echo");
    talker.wait_for("before");

    let _sidecar = ready(machine.as_root(&lab, &format!("exec {ATTACH} --netns {}", space.path())));
    // If the other side speaks first, that must not pass for an inbound connection.
    talker.say("hello");
    shell.ask("read -r -t 1 _ <&3; (echo after >&3); echo");
    let inside = space.enter();
    let add = format!("nearby ip link add later type veth peer eth1 netns {}; nearby ip link set later up
        nearby ip address add 10.7.0.1/24 dev later; {inside} ip address add 10.7.0.2/24 dev eth1; {inside} ip link set eth1 up", shell.pid());
    machine.arrange(&lab, &add);
    let chains = || machine.arrange(&lab, &format!("{inside} nft list table netdev outbound"));
    eventually(|| chains().contains("eth1"), chains);
    shell.ask("probe escape confined packet device udp");
    machine.arrange(&lab, &format!("{inside} nft flush ruleset"));
    shell.ask("probe escape free packet");
    listener.wait_for("leak-free-packet");
    assert!(!listener.printed().contains("confined") && !talker.printed().contains("after"));
}

#[test]
fn sidecars_that_come_and_go_leave_the_host_no_descriptor() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (_origin, host) = (lab.origin("a.test"), serve(&lab));
    let round = |number: u8| {
        let space = machine.space(&lab, number);
        let sidecar =
            ready(machine.as_root(&lab, &format!("exec {ATTACH} --netns {}", space.path())));
        assert_eq!(space.shell(&machine, &lab).ask("probe get http://b.test/"), "403");
        if number.is_multiple_of(2) {
            drop(space);
            sidecar.finish().tells("has been removed");
        }
    };
    let before = descriptors(&host);
    (1..=6).for_each(round);
    eventually(
        || descriptors(&host) <= before,
        || format!("{before} descriptors, not {}", descriptors(&host)),
    );
    let links = || machine.arrange(&lab, "nearby ip -brief link show type veth");
    eventually(|| links().is_empty(), links);
}
