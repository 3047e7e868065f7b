//! The explicit proxy.

use serde_json::{Value, json};

use super::{open_policy, respond};
use crate::lab::host::{Host, connect};
use crate::lab::{Lab, Output};

/// Runs a script outside any sandbox, with the variables that make clients use the proxy.
fn through(lab: &Lab, host: &Host, id: &str, script: &str) -> Output {
    let container = host.get(&format!("/containers/{id}"));
    lab.write("ca.pem", container["caPem"].as_str().unwrap());
    lab.shell(&format!("export http_proxy={0} https_proxy={0} CURL_CA_BUNDLE=ca.pem GIT_SSL_CAINFO=$PWD/ca.pem; {script}", container["proxyUrl"]))
}

#[test]
fn connect_and_absolute_form_meet_the_same_policy_as_capture() {
    let lab = Lab::new();
    let origins = [lab.origin("a.test"), lab.origin("203.0.113.5")];
    let host = lab.serve();
    host.register("box", Value::Null);
    let script = r#"
        try() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
        try http://a.test/; try --proxytunnel http://a.test:8000/; try --http1.1 https://a.test/; try --http2 https://a.test/; try https://203.0.113.5/"#;
    through(&lab, &host, "box", script).prints(&["403 403 403 403 403 "]);
    assert!(origins.iter().all(|origin| origin.connections() == 0));
    host.call("PUT /containers/box/allowed-hosts", json!(["a.test", "203.0.113.0/24"]));
    through(&lab, &host, "box", script).prints(&["200 200 200 200 200 "]);
}

#[test]
fn git_pushes_through_it_with_an_injected_token() {
    if crate::lab::lacks(&["git"]) {
        return;
    }
    let lab = Lab::new();
    let _origin = crate::lab::git::serve(&lab, "git.test");
    let host = lab.serve();
    let inject = json!({"handler": "injectSecret", "params": {"secret": "GIT", "basicUser": "me"}});
    host.register("box", json!({"policy": {"outbound": inject}, "secrets": {"GIT": {"value": "real-git-token", "hosts": ["git.test"]}}}));
    let script = "git clone -q https://git.test/project.git work; cd work; git -c user.name=a -c user.email=a@a.test commit -qm one --allow-empty; can git push origin HEAD:main";
    through(&lab, &host, "box", script).prints(&["yes"]);
}

#[test]
fn a_connect_without_credentials_is_challenged_and_succeeds_on_the_same_socket() {
    let lab = Lab::new();
    let host = lab.serve();
    let mut wire = host.register("box", json!({"policy": {"outbound": respond("inside")}}));
    let credential = std::mem::take(&mut wire.headers);
    for wrong in ["", "Proxy-Authorization: Basic Ym94Og==\r\n", "Proxy-Authorization: Basic !\r\n"]
    {
        wire.send_head("CONNECT a.test:80", wrong).unwrap();
        let challenge = wire.receive().unwrap();
        assert_eq!(
            (&*challenge.outcome(), challenge.header("proxy-authenticate")),
            ("407 proxy-credentials", "Basic realm=\"outbound\"")
        );
    }
    // The first request shares a write with the CONNECT.
    wire.send(
        format!(
            "CONNECT a.test:80 HTTP/1.1\r\n{credential}\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
        )
        .as_bytes(),
    )
    .unwrap();
    assert_eq!((wire.receive().unwrap().status, &*wire.receive().unwrap().body), (200, "inside"));
    assert_eq!(wire.get("http://b.test/").outcome(), "421 misdirected-request");
}

#[test]
fn the_credential_is_the_identity_of_each_request_and_goes_no_further() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let host = lab
        .configure("handlers.probe.file = 'probe.wasm'\npolicy.outbound.handler = 'probe'")
        .serve();
    let [mut wire, other] = ["one", "two"].map(|id| host.register(id, Value::Null));
    for id in ["one", "two"] {
        let seen = wire.exchange("GET http://a.test/", "x-do: describe\r\n", b"").unwrap().body;
        assert!(seen.contains(&format!("container={id}")) && !seen.contains("proxy"), "{seen}");
        wire.headers.clone_from(&other.headers);
    }
    assert_eq!(wire.get("http://a.test/").status, 200);
    wire.headers.clear();
    assert_eq!(wire.get("http://a.test/").status, 407);
    assert_eq!(origin.headers("proxy-authorization"), [""]);
}

#[test]
fn a_tunnel_carries_no_other_protocol_and_no_other_name() {
    let lab = Lab::new();
    let (a, b) = (lab.origin("a.test"), lab.origin("b.test"));
    let host = lab.serve();
    let mut wire = host.register("box", open_policy());
    wire.send_head("CONNECT a.test:22", "").unwrap();
    assert_eq!(wire.receive().unwrap().status, 200);
    wire.send(b"SSH-2.0-OpenSSH_9.2 Debian\r\n").unwrap();
    assert!(wire.line().is_err());
    through(
        &lab,
        &host,
        "box",
        "status --suppress-connect-headers --connect-to b.test:443:a.test:443 https://b.test/",
    )
    .prints(&["421 misdirected-request"]);
    assert_eq!(a.connections() + b.connections(), 0);
    through(&lab, &host, "box", "get https://b.test/").prints(&["b.test"]);
    assert_eq!(connect(host.proxy, String::new()).get("/").outcome(), "400 bad-request");
}

#[test]
fn connections_count_against_their_own_container() {
    let lab = Lab::new();
    let host = lab.configure("limits.connections = 1\npolicy.outbound.handler = 'respond'").serve();
    let [mut first, mut neighbour] = ["box", "neighbour"].map(|id| host.register(id, Value::Null));
    let mut second = host.connect_as("box");
    // With the start of a second request, so that it is never idle.
    let request =
        format!("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n{}\r\nGET", first.headers);
    first.send(request.as_bytes()).unwrap();
    assert_eq!(first.receive().unwrap().status, 200);
    assert_eq!(
        [&mut second, &mut neighbour].map(|wire| wire.get("http://a.test/").status),
        [503, 200]
    );
    drop(first);
    crate::lab::eventually(|| second.get("http://a.test/").status == 200, || "a free place".into());
}

#[test]
fn strangers_take_no_place_of_a_containers_and_are_not_waited_for() {
    let lab = Lab::new();
    let host =
        lab.configure("limits.hostConnections = 2\npolicy.outbound.handler = 'respond'").serve();
    let strangers = [(); 8].map(|()| connect(host.proxy, String::new()));
    let mut known = host.register("box", Value::Null);
    assert_eq!(known.get("http://a.test/").status, 200);
    assert_eq!(lab.join("box", &[]).ask("status http://a.test/"), "200");
    for mut stranger in strangers {
        assert_eq!(stranger.line().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
    assert_eq!(known.get("http://a.test/").status, 200);
}
