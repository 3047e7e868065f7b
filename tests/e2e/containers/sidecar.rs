//! `outbound sidecar`, on namespaces that the test makes.

use rustix::process::Signal;
use serde_json::json;

use super::machine::{Machine, UNPRIVILEGED, await_shell, ready};
use crate::lab::running::EVAL_LOOP;
use crate::lab::server::Server;
use crate::lab::{Lab, Running, eventually, skip_without};

const SERVE: [&str; 2] = ["--attach-socket", "attach.sock"];
const ATTACH: &str =
    "outbound sidecar --id box --socket attach.sock --token-file token --trust-dir trust";
const GET: &str = "SSL_CERT_FILE=trust/ca-bundle.pem probe get https://a.test";

fn serve(lab: &Lab) -> Server {
    let server = lab.serve_with(&SERVE);
    server.call("PUT /containers/box", json!({"policy": {"allowedHosts": ["a.test"]}}));
    lab.write(
        "token",
        token(&server, json!({"name": "own", "scope": "attach", "container": "box"})) + "\r\n",
    );
    server
}

fn token(server: &Server, spec: serde_json::Value) -> String {
    server.call("POST /tokens", spec)["token"].as_str().unwrap().to_owned()
}

fn descriptors(server: &Server) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", server.process.pid())).unwrap().count()
}

#[test]
fn a_namespace_is_attached_by_process_by_path_or_from_inside_and_again_after_a_restart() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, mut server) = (lab.origin("a.test"), serve(&lab));
    // Some VPN clients set this, and it makes the kernel validate source addresses by mark.
    let namespace = machine.namespace(&lab, 1);
    machine.set_up(
        &lab,
        &format!(
            "{} sysctl -qw net.ipv4.conf.all.src_valid_mark=1 net.ipv4.conf.all.rp_filter=1",
            namespace.enter()
        ),
    );
    let mut shell = namespace.shell(&machine, &lab);
    let is_served = "outbound sidecar --probe 2>&-; echo $?";
    let line = format!("exec {} {UNPRIVILEGED},-net_raw cat", namespace.enter());
    let mut workload = machine.as_root(&lab, &line);
    workload.ask("ready");
    for command in [
        format!("{ATTACH} --pid {}", workload.pid()),
        format!("{ATTACH} --netns {}", namespace.path()),
        format!("{} {ATTACH}", namespace.enter()),
    ] {
        assert_eq!(shell.ask(is_served), "1");
        let sidecar = ready(machine.as_root(&lab, &format!("exec {command}")));
        assert_eq!([shell.ask(&format!("{GET}/")), shell.ask(is_served)], ["200 a.test", "0"]);
        drop(server);
        server = lab.serve_with(&SERVE);
        sidecar.wait_for_stderr("the server is back");
        assert_eq!(shell.ask(&format!("{GET}/")), "200 a.test");
        assert_eq!(server.get("/containers/box")["attached"], true);

        sidecar.signal(Signal::TERM);
        assert!(sidecar.finish().status.success());
        eventually(
            || server.get("/containers/box")["attached"] == false,
            || "the detachment".into(),
        );
        assert_eq!(shell.ask(&format!("{GET}/detached")), "failed");
    }
    assert_eq!(origin.targets(), ["/"; 6]);
    assert!(lab.read("trust/env").contains("SSL_CERT_FILE=/etc/outbound/ca-bundle.pem\n"));
}

#[test]
fn a_rootless_namespace_is_attached_by_its_user_and_the_sidecar_ends_with_it() {
    if skip_without(&["unshare", "setpriv"]) {
        return;
    }
    let lab = Lab::new();
    let (origin, server) = (lab.origin("a.test"), serve(&lab));
    let start = |script: &str| Running::start(lab.command("bash").args(["-c", script]));
    let mut shell = await_shell(start(&format!(
        "exec unshare --user --map-root-user --net {} bash -c '{EVAL_LOOP}'",
        UNPRIVILEGED
    )));
    let sidecar = ready(start(&format!("exec {ATTACH} --pid {}", shell.pid())));
    assert_eq!(shell.ask("curl -sS --cacert trust/ca.pem https://a.test/; echo"), "a.test");
    drop(shell);
    assert!(sidecar.finish().reports("has ended").status.success());
    eventually(|| server.get("/containers/box")["attached"] == false, || "the detachment".into());
    assert_eq!(origin.seen().len(), 1);
}

#[test]
fn a_sidecar_needs_an_attach_token_for_its_container_and_ends_when_it_is_revoked() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, server, namespace) =
        (lab.origin("a.test"), serve(&lab), machine.namespace(&lab, 1));
    server.call("PUT /containers/other", json!({}));
    let attach = |token: &str| {
        machine.as_root(&lab, &format!("OUTBOUND_TOKEN={token} exec outbound sidecar --id box --socket attach.sock --netns {}", namespace.path()))
    };
    for (token, message) in [
        (String::new(), "missing or revoked"),
        (token(&server, json!({"name": "reader", "scope": "read"})), "may not attach box"),
        (
            token(&server, json!({"name": "others", "scope": "attach", "container": "other"})),
            "may not attach box",
        ),
    ] {
        attach(&token).finish().prints(&[]).reports(message);
    }
    assert_eq!(namespace.rules(&machine, &lab), "");

    let (sidecar, mut shell) = (
        ready(attach(&token(&server, json!({"name": "any", "scope": "attach"})))),
        namespace.shell(&machine, &lab),
    );
    assert_eq!(shell.ask("probe get http://a.test/"), "200 a.test");
    let on_one_connection = |path| {
        format!(
            r"(printf 'HEAD {path} HTTP/1.1\r\nhost: a.test\r\n\r\n' >&3; sed '/^\r$/q' <&3) 2>&- | grep -c ' 200 '"
        )
    };
    assert_eq!(shell.ask(&format!("exec 3<>/dev/tcp/a.test/80; {}", on_one_connection("/"))), "1");
    server.call("DELETE /tokens/any", json!(null));
    sidecar.finish().reports("missing or revoked");
    assert_eq!(shell.ask("probe get http://a.test/revoked"), "failed");
    assert_eq!(shell.ask(&on_one_connection("/kept-open")), "0");

    let own = lab.read("token");
    let sidecar = ready(attach(own.trim()));
    server.call("DELETE /containers/box", json!(null));
    sidecar.finish();
    server.call("PUT /containers/box", json!({}));
    attach(own.trim()).finish().reports("missing or revoked");
    assert!(!server.get("/tokens").to_string().contains("own"));
    assert_eq!(origin.targets(), ["/", "/"]);
}

#[test]
fn a_token_for_one_container_does_not_work_for_another() {
    let lab = Lab::new();
    let server = lab.serve_with(&["--listen", "127.0.0.1:0"]);
    let address = crate::lab::server::address_after(&server.startup_log, "API on http://");
    for id in ["box", "other"] {
        server.call(&format!("PUT /containers/{id}"), json!({}));
    }
    for (scope, line, body) in [
        ("attach", "GET /v1/containers/ID", ""),
        ("events", "POST /v1/containers/ID/events", r#"{"name": "a"}"#),
    ] {
        let header = format!(
            "Authorization: Bearer {}\r\n",
            token(&server, json!({"name": scope, "scope": scope, "container": "box"}))
        );
        let status = |id| {
            crate::lab::server::connect(address, header.clone())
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
        assert_eq!(server.try_call("POST /tokens", spec).status, status);
    }
}

#[test]
fn attaching_cuts_existing_connections_and_blocks_interfaces_added_later() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (_server, namespace) = (serve(&lab), machine.namespace(&lab, 1));
    let listener = machine.as_root(&lab, "exec nearby probe listen");
    let mut talker = machine.as_root(&lab, "exec nearby socat -d -d TCP-LISTEN:7000 -");
    listener.wait_for("listening");
    talker.wait_for_stderr("listening");
    let mut shell = namespace.shell(&machine, &lab);
    shell.ask("exec 3<>/dev/tcp/192.0.2.1/7000; echo before >&3; echo");
    talker.wait_for("before");

    let _sidecar =
        ready(machine.as_root(&lab, &format!("exec {ATTACH} --netns {}", namespace.path())));
    // The connection must not count as inbound just because the other side sends first.
    talker.send_line("hello");
    shell.ask("read -r -t 1 _ <&3; (echo after >&3); echo");
    let inside = namespace.enter();
    let add = format!("nearby ip link add later type veth peer eth1 netns {}; nearby ip link set later up
        nearby ip address add 10.7.0.1/24 dev later; {inside} ip address add 10.7.0.2/24 dev eth1; {inside} ip link set eth1 up", shell.pid());
    machine.set_up(&lab, &add);
    let chains = || machine.set_up(&lab, &format!("{inside} nft list table netdev outbound"));
    eventually(|| chains().contains("eth1"), chains);
    shell.ask("probe escape confined packet device udp");
    machine.set_up(&lab, &format!("{inside} nft flush ruleset"));
    shell.ask("probe escape free packet");
    listener.wait_for("leak-free-packet");
    assert!(!listener.printed().contains("confined") && !talker.printed().contains("after"));
}

#[test]
fn detached_sidecars_leak_no_file_descriptors_in_the_server() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (_origin, server) = (lab.origin("a.test"), serve(&lab));
    let round = |number: u8| {
        let namespace = machine.namespace(&lab, number);
        let sidecar =
            ready(machine.as_root(&lab, &format!("exec {ATTACH} --netns {}", namespace.path())));
        assert_eq!(namespace.shell(&machine, &lab).ask("probe get http://b.test/"), "403");
        if number.is_multiple_of(2) {
            drop(namespace);
            sidecar.finish().reports("has been removed");
        }
    };
    let before = descriptors(&server);
    (1..=6).for_each(round);
    eventually(
        || descriptors(&server) <= before,
        || format!("{before} descriptors, not {}", descriptors(&server)),
    );
    let links = || machine.set_up(&lab, "nearby ip -brief link show type veth");
    eventually(|| links().is_empty(), links);
}
