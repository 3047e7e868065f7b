//! A change applies as soon as it is acknowledged.

use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use serde_json::{Value, json};

use super::{allow_hosts, respond};
use crate::lab::client::RawClient;
use crate::lab::{Lab, eventually, skip_without};

#[test]
fn a_thousand_swaps_under_load_each_apply_immediately_and_fail_no_request() {
    if skip_without(&["socat"]) {
        return;
    }
    let lab = Lab::new();
    let server = lab.serve();
    let proxied = server.register("box", json!({"policy": {"outbound": respond(0)}}));
    // Data written to this socket goes out on a captured connection.
    let mut run = lab.join("box", &[]);
    run.ask("socat UNIX-LISTEN:bridge,fork TCP:a.test:80 & until [ -S bridge ]; do sleep 0.02; done; echo listening");
    let captured =
        || RawClient::new(UnixStream::connect(lab.path("bridge")).unwrap(), String::new());

    let (acknowledged, is_done, answered) =
        (AtomicUsize::new(0), AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for mut client in [proxied, server.connect_as("box"), captured(), captured()] {
            let (acknowledged, is_done, answered) = (&acknowledged, &is_done, &answered);
            scope.spawn(move || {
                for _ in (0..1_000_000).take_while(|_| !is_done.load(SeqCst)) {
                    let applied = acknowledged.load(SeqCst);
                    let received = client.get("http://a.test/");
                    assert!(
                        received.status == 200
                            && received.body.parse::<usize>().unwrap() >= applied,
                        "after swap {applied}: {received:?}"
                    );
                    answered.fetch_add(1, SeqCst);
                }
                assert_eq!(client.get("http://a.test/").body, "1000");
            });
        }
        let mut api = server.api();
        for swap in 1..=1000 {
            let before = answered.load(SeqCst);
            let status = api
                .exchange(
                    "PUT /v1/containers/box/outbound-handler",
                    "",
                    respond(swap).to_string().as_bytes(),
                )
                .unwrap()
                .status;
            assert_eq!(status, 200);
            acknowledged.store(swap, SeqCst);
            eventually(|| answered.load(SeqCst) > before, || "a request between two swaps".into());
        }
        is_done.store(true, SeqCst);
    });
}

#[test]
fn swaps_between_handlers_that_forward_fail_no_request_in_flight() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut client =
        server.register("box", json!({"policy": {"outbound": {"handler": "readOnly"}}}));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            (0..500).for_each(|_| assert_eq!(client.get("http://a.test/").body, "a.test"))
        });
        for binding in [allow_hosts(&["*.test"]), json!({"handler": "readOnly"})]
            .iter()
            .cycle()
            .take(100_000)
            .take_while(|_| !load.is_finished())
        {
            server.call("PUT /containers/box/outbound-handler", binding.clone());
        }
    });
    assert_eq!(origin.seen().len(), 500);
}

#[test]
fn a_registry_can_be_allowed_and_then_denied_while_a_command_runs() {
    let lab = Lab::new();
    let origin = lab.origin("registry.test");
    let server = lab.serve();
    server.call("PUT /containers/box", Value::Null);
    let (mut run, fetch) = (lab.join("box", &[]), "status https://registry.test/");
    assert_eq!(run.ask(fetch), "403 host-not-allowed");
    server.call("PUT /containers/box/outbound-handler", allow_hosts(&["registry.test"]));
    assert_eq!(run.ask(fetch), "200");
    server.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(run.ask(fetch), "403 no-http");
    assert_eq!(origin.seen().len(), 1);
}

#[test]
fn each_tier_falls_back_to_the_next_and_the_response_lists_the_current_rules() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = server.register("box", json!({"policy": {"outbound": respond("configured"), "outboundByHost": {"own.test": respond("own")}}}));
    let mut step = |line: &str, body: Value, answers: [&str; 2], applied: &[&str]| {
        let rules = server.call(&line.replacen(' ', " /containers/box/", 1), body)["rules"].take();
        let rules: Vec<_> = rules
            .as_array()
            .unwrap()
            .iter()
            .map(|rule| format!("{} {}", rule["tier"], rule["role"]).replace('"', ""))
            .collect();
        assert_eq!(rules, applied, "{line}");
        let answer = |url| {
            Some(client.get(url))
                .map(
                    |received| {
                        if received.status == 200 { received.body } else { received.outcome() }
                    },
                )
                .unwrap()
        };
        assert_eq!(["http://own.test/", "http://other.test/"].map(answer), answers, "{line}");
    };
    step(
        "PUT outbound-handler",
        respond("runtime"),
        ["own", "runtime"],
        &["configured byHost", "runtime catchAll"],
    );
    step(
        "PUT outbound-by-host",
        json!({"*.Test.": respond("glob")}),
        ["glob"; 2],
        &["runtime byHost", "configured byHost", "runtime catchAll"],
    );
    step(
        "PUT outbound-handler",
        json!({"handler": "noHttp"}),
        ["403 no-http"; 2],
        &["runtime catchAll"],
    );
    step(
        "PUT outbound-handler",
        json!({"handler": "noHttp", "exclusive": false}),
        ["glob"; 2],
        &["runtime byHost", "configured byHost", "runtime catchAll"],
    );
    step(
        "PATCH outbound-by-host",
        json!({"*.TEST": null}),
        ["own", "403 no-http"],
        &["configured byHost", "runtime catchAll"],
    );
    step(
        "DELETE outbound-handler",
        Value::Null,
        ["own", "configured"],
        &["configured byHost", "configured catchAll"],
    );
    step(
        "PUT guards",
        json!([respond("guard")]),
        ["guard"; 2],
        &["runtime guard", "configured byHost", "configured catchAll"],
    );
    step(
        "DELETE guards",
        Value::Null,
        ["own", "configured"],
        &["configured byHost", "configured catchAll"],
    );
}

#[test]
fn the_lists_can_be_replaced_edited_and_reset() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = server
        .register("box", json!({"policy": {"outbound": respond(""), "deniedHosts": ["b.test"]}}));
    for (line, body, statuses) in [
        ("PATCH denied-hosts", json!({"add": ["c.test"]}), [200, 403, 403]),
        ("PATCH denied-hosts", json!({"remove": ["B.test."]}), [200, 200, 403]),
        ("PUT denied-hosts", json!([]), [200, 200, 200]),
        ("PATCH allowed-hosts", json!({"add": ["a.test", "b.test"]}), [200, 200, 403]),
        ("DELETE denied-hosts", Value::Null, [200, 403, 403]),
        ("PUT allowed-hosts", json!([]), [403, 403, 403]),
        ("DELETE allowed-hosts", Value::Null, [200, 403, 200]),
    ] {
        server.call(&line.replacen(' ', " /containers/box/", 1), body);
        assert_eq!(
            ["a", "b", "c"].map(|name| client.get(&format!("http://{name}.test/")).status),
            statuses,
            "{line}"
        );
    }
}

#[test]
fn a_container_inherits_the_servers_policy_and_a_second_put_keeps_its_state() {
    let lab = Lab::new();
    let server =
        lab.configure("policy.outbound = { handler = 'respond', params.body = 'host' }").serve();
    let mut client = server.register("box", json!({"labels": {"a": "b"}}));
    assert_eq!(client.get("http://a.test/").body, "host");
    server.call("PUT /containers/box/outbound-by-host", json!({"b.test": respond("override")}));
    let before = server.get("/containers/box");
    let again =
        server.try_call("PUT /containers/box", json!({"policy": {"outbound": respond("own")}}));
    assert_eq!(again.status, 200);
    assert!(
        ["caPem", "proxyUrl", "labels", "createdAt"]
            .iter()
            .all(|key| again.json()[key] == before[key])
    );
    assert_eq!(
        [client.get("http://a.test/").body, client.get("http://b.test/").body],
        ["own", "override"]
    );
}

#[test]
fn a_recreated_container_inherits_nothing() {
    let lab = Lab::new();
    let server = lab.serve();
    let secrets = json!({"TOKEN": {"value": "v", "hosts": ["a.test"], "placeholder": true}});
    let mut old = server.register("box", json!({"secrets": secrets}));
    server.call("PUT /containers/box/outbound-handler", respond("first"));
    let (before, mut run) = (server.get("/containers/box"), lab.join("box", &[]));
    assert_eq!(run.ask("get https://a.test/"), "first");

    server.call("DELETE /containers/box", Value::Null);
    assert_eq!(server.try_call("PUT /containers/box", json!({"secrets": secrets})).status, 201);
    let after = server.get("/containers/box");
    assert!(
        ["caPem", "proxyUrl", "env", "etag", "rules"].iter().all(|key| after[key] != before[key])
    );
    server.call("PUT /containers/box/outbound-handler", respond("second"));
    assert_eq!(old.get("http://a.test/").status, 407);
    run.wait_for_stderr("the container box has been deleted");
    assert_eq!(run.ask("can curl http://203.0.113.5/"), "no");
    assert_eq!(server.connect_as("box").get("http://203.0.113.5/").body, "second");
}
