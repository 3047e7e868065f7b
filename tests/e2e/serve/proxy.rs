//! The explicit proxy.

use serde_json::{Value, json};

use super::{open_policy, respond};
use crate::lab::server::{Server, connect};
use crate::lab::{Lab, Output};

/// Runs a script outside any sandbox, with the variables that make clients use the proxy.
fn through(lab: &Lab, server: &Server, id: &str, script: &str) -> Output {
    let container = server.get(&format!("/containers/{id}"));
    lab.write("ca.pem", container["caPem"].as_str().unwrap());
    lab.shell(&format!("export http_proxy={0} https_proxy={0} CURL_CA_BUNDLE=ca.pem GIT_SSL_CAINFO=$PWD/ca.pem; {script}", container["proxyUrl"]))
}

#[test]
fn connect_and_absolute_form_get_the_same_policy_as_captured_requests() {
    let lab = Lab::new();
    let origins = [lab.origin("a.test"), lab.origin("203.0.113.5")];
    let server = lab.serve();
    server.register("box", Value::Null);
    let script = r#"
        try() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
        try http://a.test/; try --proxytunnel http://a.test:8000/; try --http1.1 https://a.test/; try --http2 https://a.test/; try https://203.0.113.5/"#;
    through(&lab, &server, "box", script).prints(&["403 403 403 403 403 "]);
    assert!(origins.iter().all(|origin| origin.connections() == 0));
    server.call("PUT /containers/box/allowed-hosts", json!(["a.test", "203.0.113.0/24"]));
    through(&lab, &server, "box", script).prints(&["200 200 200 200 200 "]);
}

#[test]
fn git_pushes_through_the_proxy_with_an_injected_token() {
    if crate::lab::skip_without(&["git"]) {
        return;
    }
    let lab = Lab::new();
    let _origin = crate::lab::git::serve(&lab, "git.test");
    let server = lab.serve();
    let inject = json!({"handler": "injectSecret", "params": {"secret": "GIT", "basicUser": "me"}});
    server.register("box", json!({"policy": {"outbound": inject}, "secrets": {"GIT": {"value": "real-git-token", "hosts": ["git.test"]}}}));
    let script = "git clone -q https://git.test/project.git work; cd work; git -c user.name=a -c user.email=a@a.test commit -qm one --allow-empty; can git push origin HEAD:main";
    through(&lab, &server, "box", script).prints(&["yes"]);
}

#[test]
fn a_connect_without_credentials_is_challenged_and_succeeds_on_the_same_socket() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = server.register("box", json!({"policy": {"outbound": respond("inside")}}));
    let credential = std::mem::take(&mut client.headers);
    for wrong in ["", "Proxy-Authorization: Basic Ym94Og==\r\n", "Proxy-Authorization: Basic !\r\n"]
    {
        client.send_head("CONNECT a.test:80", wrong).unwrap();
        let challenge = client.receive().unwrap();
        assert_eq!(
            (&*challenge.outcome(), challenge.header("proxy-authenticate")),
            ("407 proxy-credentials", "Basic realm=\"outbound\"")
        );
    }
    // The first request is sent in the same write as the CONNECT.
    client.send(
        format!(
            "CONNECT a.test:80 HTTP/1.1\r\n{credential}\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
        )
        .as_bytes(),
    )
    .unwrap();
    assert_eq!(
        (client.receive().unwrap().status, &*client.receive().unwrap().body),
        (200, "inside")
    );
    assert_eq!(client.get("http://b.test/").outcome(), "421 misdirected-request");
}

#[test]
fn the_credential_identifies_each_request_and_is_not_forwarded() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let server = lab
        .configure("handlers.probe.file = 'probe.wasm'\npolicy.outbound.handler = 'probe'")
        .serve();
    let [mut client, other] = ["one", "two"].map(|id| server.register(id, Value::Null));
    for id in ["one", "two"] {
        let seen = client.exchange("GET http://a.test/", "x-do: describe\r\n", b"").unwrap().body;
        assert!(seen.contains(&format!("container={id}")) && !seen.contains("proxy"), "{seen}");
        client.headers.clone_from(&other.headers);
    }
    assert_eq!(client.get("http://a.test/").status, 200);
    client.headers.clear();
    assert_eq!(client.get("http://a.test/").status, 407);
    assert_eq!(origin.headers("proxy-authorization"), [""]);
}

#[test]
fn a_tunnel_carries_no_other_protocol_and_no_other_name() {
    let lab = Lab::new();
    let (a, b) = (lab.origin("a.test"), lab.origin("b.test"));
    let server = lab.serve();
    let mut client = server.register("box", open_policy());
    client.send_head("CONNECT a.test:22", "").unwrap();
    assert_eq!(client.receive().unwrap().status, 200);
    client.send(b"SSH-2.0-OpenSSH_9.2 Debian\r\n").unwrap();
    assert!(client.line().is_err());
    through(
        &lab,
        &server,
        "box",
        "status --suppress-connect-headers --connect-to b.test:443:a.test:443 https://b.test/",
    )
    .prints(&["421 misdirected-request"]);
    assert_eq!(a.connections() + b.connections(), 0);
    through(&lab, &server, "box", "get https://b.test/").prints(&["b.test"]);
    assert_eq!(connect(server.proxy, String::new()).get("/").outcome(), "400 bad-request");
}

#[test]
fn connections_count_against_their_own_container() {
    let lab = Lab::new();
    let server =
        lab.configure("limits.connections = 1\npolicy.outbound.handler = 'respond'").serve();
    let [mut first, mut neighbour] =
        ["box", "neighbour"].map(|id| server.register(id, Value::Null));
    let mut second = server.connect_as("box");
    // Also sends the start of a second request, so that the connection is never idle.
    let request =
        format!("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n{}\r\nGET", first.headers);
    first.send(request.as_bytes()).unwrap();
    assert_eq!(first.receive().unwrap().status, 200);
    assert_eq!(
        [&mut second, &mut neighbour].map(|client| client.get("http://a.test/").status),
        [503, 200]
    );
    drop(first);
    crate::lab::eventually(|| second.get("http://a.test/").status == 200, || "a free place".into());
}

#[test]
fn unauthenticated_connections_take_no_container_slots_and_are_closed() {
    let lab = Lab::new();
    let server =
        lab.configure("limits.hostConnections = 2\npolicy.outbound.handler = 'respond'").serve();
    let unauthenticated = [(); 8].map(|()| connect(server.proxy, String::new()));
    let mut known = server.register("box", Value::Null);
    assert_eq!(known.get("http://a.test/").status, 200);
    assert_eq!(lab.join("box", &[]).ask("status http://a.test/"), "200");
    for mut connection in unauthenticated {
        assert_eq!(connection.line().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
    assert_eq!(known.get("http://a.test/").status, 200);
}
