//! How a policy change affects requests in flight.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{allow_hosts, open_policy};
use crate::lab::client::RawClient;
use crate::lab::flows::{Flows, recording};
use crate::lab::origin::Gate;
use crate::lab::{ALL_PROTOCOLS, Lab, eventually};

#[test]
fn denying_a_host_ends_its_flows_and_no_others() {
    let lab = Lab::new();
    let [(_a, to_a), (_b, to_b)] = ["a.test", "b.test"].map(|name| recording(&lab, name));
    let server = lab.serve();
    for (id, line, body) in [
        ("denied", "PATCH denied-hosts", json!({"add": ["a.test"]})),
        ("unlisted", "PUT allowed-hosts", json!(["b.test"])),
        ("narrowed", "PUT outbound-handler", allow_hosts(&["b.test"])),
        (
            "locked",
            "PUT outbound-handler",
            json!({"handler": "noHttp", "except": {"hosts": ["b.test"]}}),
        ),
    ] {
        server.register(id, open_policy());
        let (a, b) = (
            Flows::open(|| server.connect_as(id), "a.test", &to_a),
            Flows::open(|| server.connect_as(id), "b.test", &to_b),
        );
        server.call(&line.replacen(' ', &format!(" /containers/{id}/"), 1), body);
        a.assert_ended(&to_a);
        b.assert_alive(&to_b);
    }
}

#[test]
fn a_swap_that_allows_a_flow_keeps_it_and_a_deletion_ends_it() {
    let lab = Lab::new();
    let (_origin, uploaded) = recording(&lab, "a.test");
    let server = lab.serve();
    server.register("box", open_policy());
    let flows = Flows::open(|| server.connect_as("box"), "a.test", &uploaded);
    server.call("PUT /containers/box/outbound-handler", allow_hosts(&["a.test"]));
    let limit = json!({"handler": "rateLimit", "params": {"limit": 5}});
    server.call("PUT /containers/box/guards", json!([limit]));
    flows.assert_alive(&uploaded);

    // Checking the flows again did not count against the limit.
    assert_eq!([1, 2].map(|_| server.connect_as("box").get("http://a.test/").status), [200, 429]);
    server.call("DELETE /containers/box/guards", Value::Null);
    let flows = Flows::open(|| server.connect_as("box"), "a.test", &uploaded);
    server.call("DELETE /containers/box", Value::Null);
    flows.assert_ended(&uploaded);
}

#[test]
fn a_download_finishes_after_a_swap() {
    let (lab, gate) = (Lab::new(), Gate::default());
    let origin = lab.origin_with("a.test", ALL_PROTOCOLS, gate.service());
    let server = lab.serve();
    let mut client = server.register("box", open_policy());
    client.send_head("GET http://a.test/", "").unwrap();
    eventually(|| !origin.seen().is_empty(), || "the request".into());
    server.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    gate.open();
    assert_eq!(client.receive().unwrap().body, "released");
    assert_eq!(
        (client.get("http://a.test/").outcome(), origin.seen().len()),
        ("403 no-http".to_owned(), 1)
    );
}

#[test]
fn a_flow_is_checked_again_by_a_new_handler_a_new_guard_and_new_code() {
    let lab = Lab::with_probe();
    lab.add_guest("audit");
    let ((_origin, uploaded), _crm) = (recording(&lab, "a.test"), lab.origin("crm.test"));
    let server = lab.serve();
    let upload = |file: &str| {
        assert!(
            server.send("PUT /handlers/mine", "", &std::fs::read(lab.path(file)).unwrap()).status
                < 300
        )
    };
    let open = |id: &str| {
        server.register(id, open_policy());
        Flows::open(|| server.connect_as(id), "a.test", &uploaded)
    };
    let denying = json!({"handler": "mine", "params": {"do": "deny"}});
    let taint = json!([{"handler": "taint", "params": {"sources": {"hosts": ["crm.test"]}}}]);
    upload("probe.wasm");

    let flows = open("handler");
    server.call("PUT /containers/handler/outbound-handler", denying);
    flows.assert_ended(&uploaded);
    assert_eq!(
        server.get("/containers/handler/history?state=denied")["items"][0]["code"],
        "probed"
    );

    let flows = open("tainted-before");
    assert_eq!(server.connect_as("tainted-before").get("http://crm.test/").status, 200);
    server.call("PUT /containers/tainted-before/guards", taint.clone());
    flows.assert_ended(&uploaded);

    let flows = open("tainted-after");
    server.call("PUT /containers/tainted-after/guards", taint);
    assert_eq!(server.connect_as("tainted-after").get("http://crm.test/").status, 200);
    flows.assert_ended(&uploaded);

    server.call("DELETE /containers/handler", Value::Null);
    upload("audit.wasm");
    server.register("code", json!({"policy": {"outbound": {"handler": "mine"}}}));
    let asking = || {
        let mut client = server.connect_as("code");
        client.headers += "x-do: deny\r\n";
        client
    };
    let flows = Flows::open(asking, "a.test", &uploaded);
    upload("probe.wasm");
    flows.assert_ended(&uploaded);
}

#[test]
fn a_flow_that_a_handler_sent_elsewhere_ends_with_that_handler() {
    let lab = Lab::with_probe();
    let (_origin, uploaded) = recording(&lab, "b.test");
    let server = lab.configure("handlers.probe.file = 'probe.wasm'").serve();
    let rewriting =
        json!({"handler": "probe", "params": {"do": "rewrite", "arg": "http://b.test/"}});
    server.register("box", json!({"policy": {"outbound": rewriting}}));
    let open = || Flows::open(|| server.connect_as("box"), "a.test", &uploaded);
    let flows = open();
    server.call(
        "PUT /containers/box/guards",
        json!([{"handler": "rateLimit", "params": {"limit": 9}}]),
    );
    flows.assert_alive(&uploaded);
    let flows = open();
    server.call("PUT /containers/box/outbound-handler", allow_hosts(&["a.test"]));
    flows.assert_ended(&uploaded);
}

#[test]
fn an_upload_that_a_guard_reads_to_its_end_is_checked_again() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let server = lab.configure("handlers.probe.file = 'probe.wasm'").serve();
    let policy = json!({"enableInternet": true, "guards": [{"handler": "mcpTools", "params": {"deny": ["x"]}}]});
    let mut client = server.register("box", json!({"policy": policy}));
    assert_eq!(client.exchange("POST http://a.test/before", "", b"{}").unwrap().status, 200);
    client
        .send_head("POST http://a.test/after", "Content-Length: 2\r\nExpect: 100-continue\r\n")
        .unwrap();
    assert_eq!(client.receive().unwrap().status, 100);
    server.call(
        "PUT /containers/box/outbound-handler",
        json!({"handler": "probe", "params": {"do": "deny"}}),
    );
    client.send(b"{}").unwrap();
    assert_eq!(client.receive().unwrap().outcome(), "403 revoked");
    assert_eq!(origin.targets(), ["/before"]);
}

#[test]
fn an_allowance_expires_while_the_server_drains() {
    let lab = Lab::new();
    let (_origin, _) = recording(&lab, "a.test");
    let server = lab.serve_with(&["--drain-seconds", "600"]);
    let mut socket = server.register("box", Value::Null);
    let is_open = |socket: &mut RawClient| {
        server.call("PUT /containers/box/allowances/a.test", json!({"forSeconds": 2}));
        socket
            .send_head("GET http://a.test/", "Connection: upgrade\r\nUpgrade: websocket\r\n")
            .unwrap();
        socket.receive().unwrap().status == 101
    };
    eventually(|| is_open(&mut socket), || "the WebSocket".into());
    server.process.signal(Signal::TERM);
    let end = (0..3).find_map(|_| socket.line().err()).unwrap();
    assert_ne!(end.kind(), std::io::ErrorKind::WouldBlock);
}
