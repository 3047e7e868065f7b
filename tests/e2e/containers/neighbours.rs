//! A workload with a network of its own: its peers, and whoever connects to it.

use serde_json::json;

use super::entries;
use super::machine::{BUSYBOX, Machine, docker, engines, obeying, ready};
use crate::lab::running::OBEY;
use crate::lab::{Lab, eventually};

#[test]
fn a_peer_is_reached_by_dockers_name_for_it_and_nothing_else_beside_it_is() {
    let Some(machine) = docker() else { return };
    let lab = Lab::new();
    let host = lab.serve();
    let server = "for port in 81 82; do httpd -p $port -h /etc -vv -f & done; echo started; cat";
    let beside = machine.as_user(&lab, &format!("docker network create backend >/dev/null
        exec docker run -i --rm --init --name db --hostname beside --network backend {BUSYBOX} sh -c '{server}'"));
    beside.wait_for("started");
    let flags = "--state-dir state --id box --peer db:81,absent:81 run -i --rm --name app --network backend";
    let mut app = obeying(
        machine.as_user(&lab, &format!("exec outbound docker {flags} {BUSYBOX} sh -c '{OBEY}'")),
    );
    let mut get = |url: &str| app.ask(&format!("probe get {url} | head -n 1"));
    host.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(
        [
            get("http://db:81/hostname"),
            get("http://db:82/hostname?denied"),
            get("http://absent:81/")
        ],
        ["200 beside", "403", "failed"]
    );
    host.call("PUT /containers/box", json!({"policy": {"peers": ["db:82"]}}));
    assert_eq!(
        [get("http://db:81/hostname?denied"), get("http://db:82/hostname")],
        ["403", "200 beside"]
    );
    let recorded = entries(&host, "box", "peer").into_iter().map(|entry| {
        format!("{} {} {}", entry["host"], entry["port"], entry["state"]).replace('"', "")
    });
    assert_eq!(
        recorded.collect::<Vec<_>>(),
        ["db 81 succeeded", "absent 81 not-sent", "db 82 succeeded"]
    );

    host.call("PUT /containers/box/denied-hosts", json!(["0.0.0.0/1", "128.0.0.0/1"]));
    assert_eq!(app.ask("probe get http://db:82/hostname?denied"), "failed");

    app.ask("httpd -p 80 -h /etc; echo");
    machine.run(&lab, "can docker exec db wget -qO- http://app/hostname").prints(&["yes"]);
    assert_eq!(beside.finish().stderr.matches("url:").count(), 2);
    app.finish().tells("the peer absent:81 cannot be reached");
}

#[test]
fn a_peers_connection_ends_with_its_permission_and_can_taint() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, host, space) = (lab.origin("a.test"), lab.serve(), machine.space(&lab, 1));
    let taint = json!({"handler": "taint", "params": {"sources": {"hosts": ["10.9.1.1"]}}});
    host.call("PUT /containers/box", json!({"policy": {"enableInternet": true, "peers": ["10.9.1.0/24:7000", "[fd09:1::1]:7000"], "guards": [taint]}}));
    let peer =
        machine.as_root(&lab, "exec nearby socat -d -d -v TCP6-LISTEN:7000,fork,ipv6only=0 PIPE");
    peer.wait_until_told("listening");
    let _sidecar = ready(machine.as_root(
        &lab,
        &format!("exec outbound sidecar --state-dir state --id box --netns {}", space.path()),
    ));
    let mut shell = space.shell(&machine, &lab);
    assert_eq!(shell.ask("exec 4<>/dev/tcp/fd09:1::1/7000; echo six >&4; head -n 1 <&4"), "six");
    assert_eq!(shell.ask("probe get http://a.test/clean"), "200 a.test");
    assert_eq!(shell.ask("exec 3<>/dev/tcp/10.9.1.1/7000; echo four >&3; head -n 1 <&3"), "four");
    assert_eq!(shell.ask("probe get http://a.test/tainted"), "403");
    assert_eq!(origin.targets(), ["/clean"]);

    host.call("PUT /containers/box/denied-hosts", json!(["10.9.1.1"]));
    assert_eq!(
        shell.ask("cat <&3 2>&-; (echo revoked >&3) 2>&-; echo kept >&4; head -n 1 <&4"),
        "kept"
    );
    assert!(!peer.wait_until_told("kept").contains("revoked"));
    let everything = host.try_call("PUT /containers/box", json!({"policy": {"peers": ["*:5432"]}}));
    assert!(
        everything.status == 400 && everything.body.contains("policy.peers[0]"),
        "{everything:?}"
    );
}

#[test]
fn inbound_connections_are_answered_and_recorded_but_get_no_use_of_the_host() {
    let Some(machine) = Machine::bare() else { return };
    let lab = Lab::new();
    let (origin, host, space) = (lab.origin("a.test"), lab.serve(), machine.space(&lab, 1));
    host.call("PUT /containers/box", json!({"policy": {"enableInternet": true}}));
    let _sidecar = ready(machine.as_root(
        &lab,
        &format!("exec outbound sidecar --state-dir state --id box --netns {}", space.path()),
    ));
    let server = machine.as_root(&lab, &format!("exec {} probe serve 80", space.enter()));
    let datagrams =
        machine.as_root(&lab, &format!("exec {} socat -d -d UDP-LISTEN:81 PIPE", space.enter()));
    server.wait_for("listening");
    datagrams.wait_until_told("listening");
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
    let mut shell = space.shell(&machine, &lab);
    assert_eq!(
        [shell.ask("probe get http://10.9.1.2/"), shell.ask("probe get http://a.test/own")],
        ["200 hello", "200 a.test"]
    );
    assert_eq!(origin.targets(), ["/own"]);

    let recorded = || {
        let from = |entry: &serde_json::Value| {
            entry["source"].as_str().unwrap().rsplit_once(':').unwrap().0.to_owned()
        };
        entries(&host, "box", "inbound")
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
        let server = machine.as_root(&lab, "exec nearby probe serve 7001");
        server.wait_for("listening");
        let run = |flags: &str| {
            machine.run(&lab, &format!("outbound $ENGINE {flags} run --rm --add-host machine:{gateway} {BUSYBOX} probe get http://machine:7001/"))
        };
        run("--peer machine:7001").prints(&["200 hello"]);
        run("--peer machine:7002").prints(&["403"]);
    }
}
