//! Peers and inbound connections of a workload that has its own network.

use serde_json::json;

use super::entries;
use super::machine::{BUSYBOX, Machine, await_shell, docker, engines, ready};
use crate::lab::running::EVAL_LOOP;
use crate::lab::{Lab, eventually};

#[test]
fn only_a_listed_peer_is_reachable_by_its_docker_name() {
    let Some(machine) = docker() else { return };
    let lab = Lab::new();
    let server = lab.serve();
    let listener = "for port in 81 82; do httpd -p $port -h /etc -vv -f & done; echo started; cat";
    let beside = machine.as_user(&lab, &format!("docker network create backend >/dev/null
        exec docker run -i --rm --init --name db --hostname beside --network backend {BUSYBOX} sh -c '{listener}'"));
    beside.wait_for("started");
    let flags = "--state-dir state --id box --peer db:81,absent:81 run -i --rm --name app --network backend --dns-search svc.test --dns-option ndots:5";
    let mut app = await_shell(
        machine
            .as_user(&lab, &format!("exec outbound docker {flags} {BUSYBOX} sh -c '{EVAL_LOOP}'")),
    );
    let mut get = |url: &str| app.ask(&format!("probe get {url} | head -n 1"));
    server.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(
        [
            get("http://db:81/hostname"),
            get("http://db:82/hostname?denied"),
            get("http://absent:81/")
        ],
        ["200 beside", "403", "failed"]
    );
    server.call("PUT /containers/box", json!({"policy": {"peers": ["db:82"]}}));
    assert_eq!(
        [get("http://db:81/hostname?denied"), get("http://db:82/hostname")],
        ["403", "200 beside"]
    );
    let recorded = entries(&server, "box", "peer").into_iter().map(|entry| {
        format!("{} {} {}", entry["host"], entry["port"], entry["state"]).replace('"', "")
    });
    assert_eq!(
        recorded.collect::<Vec<_>>(),
        ["db 81 succeeded", "absent 81 not-sent", "db 82 succeeded"]
    );

    server.call("PUT /containers/box/denied-hosts", json!(["0.0.0.0/1", "128.0.0.0/1"]));
    assert_eq!(app.ask("probe get http://db:82/hostname?denied"), "failed");

    app.ask("httpd -p 80 -h /etc; echo");
    machine.run(&lab, "can docker exec db wget -qO- http://app/hostname").prints(&["yes"]);
    assert_eq!(beside.finish().stderr.matches("url:").count(), 2);
    app.finish().reports("the peer absent:81 cannot be reached");
}

#[test]
fn a_peer_is_reachable_by_its_name_under_the_search_list_of_podman() {
    let Some(machine) = engines().find(|machine| machine.engine == "podman") else { return };
    let lab = Lab::new();
    let beside = machine.as_user(&lab, &format!("podman network create named >/dev/null
        exec podman run -i --rm --name db --hostname beside --network named {BUSYBOX} sh -c 'httpd -p 81 -h /etc; echo started; cat'"));
    beside.wait_for("started");
    // BusyBox and the probe resolve names with different libraries.
    let script = "grep -c search.*dns.podman /etc/resolv.conf; probe get http://db:81/hostname | head -n 1; wget -qO- http://db:81/hostname";
    machine
        .run(
            &lab,
            &format!(
                "outbound podman --peer db:81 run --rm --network named {BUSYBOX} sh -c '{script}'"
            ),
        )
        .prints(&["1", "200 beside", "beside"]);
    beside.finish();
}

#[test]
fn a_peer_connection_can_taint_and_ends_when_it_is_denied() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, server, namespace) =
        (lab.origin("a.test"), lab.serve(), machine.namespace(&lab, 1));
    let taint = json!({"handler": "taint", "params": {"sources": {"hosts": ["10.9.1.1"]}}});
    server.call("PUT /containers/box", json!({"policy": {"enableInternet": true, "peers": ["10.9.1.0/24:7000", "[fd09:1::1]:7000"], "guards": [taint]}}));
    let peer =
        machine.as_root(&lab, "exec nearby socat -d -d -v TCP6-LISTEN:7000,fork,ipv6only=0 PIPE");
    peer.wait_for_stderr("listening");
    let _sidecar = ready(machine.as_root(
        &lab,
        &format!("exec outbound sidecar --state-dir state --id box --netns {}", namespace.path()),
    ));
    let mut shell = namespace.shell(&machine, &lab);
    assert_eq!(shell.ask("exec 4<>/dev/tcp/fd09:1::1/7000; echo six >&4; head -n 1 <&4"), "six");
    assert_eq!(shell.ask("probe get http://a.test/clean"), "200 a.test");
    assert_eq!(shell.ask("exec 3<>/dev/tcp/10.9.1.1/7000; echo four >&3; head -n 1 <&3"), "four");
    assert_eq!(shell.ask("probe get http://a.test/tainted"), "403");
    assert_eq!(origin.targets(), ["/clean"]);

    server.call("PUT /containers/box/denied-hosts", json!(["10.9.1.1"]));
    assert_eq!(
        shell.ask("cat <&3 2>&-; (echo revoked >&3) 2>&-; echo kept >&4; head -n 1 <&4"),
        "kept"
    );
    assert!(!peer.wait_for_stderr("kept").contains("revoked"));
    let everything =
        server.try_call("PUT /containers/box", json!({"policy": {"peers": ["*:5432"]}}));
    assert!(
        everything.status == 400 && everything.body.contains("policy.peers[0]"),
        "{everything:?}"
    );
}

#[test]
fn inbound_connections_are_answered_and_recorded_but_cannot_use_the_proxy() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, server, namespace) =
        (lab.origin("a.test"), lab.serve(), machine.namespace(&lab, 1));
    server.call("PUT /containers/box", json!({"policy": {"enableInternet": true}}));
    let _sidecar = ready(machine.as_root(
        &lab,
        &format!("exec outbound sidecar --state-dir state --id box --netns {}", namespace.path()),
    ));
    let listener = machine.as_root(&lab, &format!("exec {} probe serve 80", namespace.enter()));
    let datagrams = machine
        .as_root(&lab, &format!("exec {} socat -d -d UDP-LISTEN:81 PIPE", namespace.enter()));
    listener.wait_for("listening");
    datagrams.wait_for_stderr("listening");
    let visit = "nearby probe get http://10.9.1.2/; nearby probe get 'http://[fd09:1::2]/'
        (echo echoed; sleep 1) | nearby socat - UDP:10.9.1.2:81
        nearby ip route add 198.18.0.0/15 via 10.9.1.2
        for address in 198.18.0.2:1 198.18.0.1:1 198.19.0.1:80; do can nearby curl -m 1 --connect-to ::$address http://a.test/stolen; done";
    machine.as_root(&lab, visit).finish().prints(&[
        "200 hello",
        "200 hello",
        "echoed",
        "no",
        "no",
        "no",
    ]);
    let mut shell = namespace.shell(&machine, &lab);
    assert_eq!(
        [shell.ask("probe get http://10.9.1.2/"), shell.ask("probe get http://a.test/own")],
        ["200 hello", "200 a.test"]
    );
    assert_eq!(origin.targets(), ["/own"]);

    let recorded = || {
        let from = |entry: &serde_json::Value| {
            entry["source"].as_str().unwrap().rsplit_once(':').unwrap().0.to_owned()
        };
        entries(&server, "box", "inbound")
            .iter()
            .map(|entry| {
                format!("{} {} {}", entry["scheme"].as_str().unwrap(), from(entry), entry["port"])
            })
            .collect::<Vec<_>>()
    };
    eventually(
        || recorded() == ["tcp 10.9.1.1 80", "tcp [fd09:1::1] 80", "udp 10.9.1.1 81"],
        || format!("{:?}", recorded()),
    );
}

#[test]
fn a_peer_needs_no_network_flag_and_may_be_named_in_the_hosts_file() {
    for (machine, gateway) in engines().zip(["172.17.0.1", "10.88.0.1"]) {
        let lab = Lab::new();
        let listener = machine.as_root(&lab, "exec nearby probe serve 7001");
        listener.wait_for("listening");
        let run = |flags: &str| {
            machine.run(&lab, &format!("outbound $ENGINE {flags} run --rm --add-host machine:{gateway} {BUSYBOX} probe get http://machine:7001/"))
        };
        run("--peer machine:7001").prints(&["200 hello"]);
        run("--peer machine:7002").prints(&["403"]);
    }
}
