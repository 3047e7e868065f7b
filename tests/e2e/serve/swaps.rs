//! A change holds once it is acknowledged.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::{allow_hosts, respond};
use crate::lab::wire::Wire;
use crate::lab::{Lab, eventually, lacks};

#[test]
fn a_thousand_swaps_under_load_fail_nothing_close_nothing_and_are_never_late() {
    if lacks(&["socat"]) {
        return;
    }
    let lab = Lab::new();
    let host = lab.serve();
    let proxied = host.register("box", json!({"policy": {"outbound": respond(0)}}));
    // What is written to this socket leaves the container on a captured connection.
    let mut run = lab.join("box", &[]);
    run.ask("socat UNIX-LISTEN:bridge,fork TCP:a.test:80 & until [ -S bridge ]; do sleep 0.02; done; echo listening");
    let captured = || Wire::new(UnixStream::connect(lab.path("bridge")).unwrap(), String::new());

    let (acknowledged, is_done, answered) =
        (AtomicUsize::new(0), AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for mut wire in [proxied, host.connect_as("box"), captured(), captured()] {
            let (acknowledged, is_done, answered) = (&acknowledged, &is_done, &answered);
            scope.spawn(move || {
                for _ in (0..1_000_000).take_while(|_| !is_done.load(SeqCst)) {
                    let in_force = acknowledged.load(SeqCst);
                    let received = wire.get("http://a.test/");
                    assert!(
                        received.status == 200
                            && received.body.parse::<usize>().unwrap() >= in_force,
                        "after swap {in_force}: {received:?}"
                    );
                    answered.fetch_add(1, SeqCst);
                }
                assert_eq!(wire.get("http://a.test/").body, "1000");
            });
        }
        let mut api = host.api();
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
    let host = lab.serve();
    let mut wire = host.register("box", json!({"policy": {"outbound": {"handler": "readOnly"}}}));
    std::thread::scope(|scope| {
        let load = scope
            .spawn(|| (0..500).for_each(|_| assert_eq!(wire.get("http://a.test/").body, "a.test")));
        for binding in [allow_hosts(&["*.test"]), json!({"handler": "readOnly"})]
            .iter()
            .cycle()
            .take(100_000)
            .take_while(|_| !load.is_finished())
        {
            host.call("PUT /containers/box/outbound-handler", binding.clone());
        }
    });
    assert_eq!(origin.seen().len(), 500);
}

#[test]
fn an_install_is_allowed_and_then_nothing_is() {
    let lab = Lab::new();
    let origin = lab.origin("registry.test");
    let host = lab.serve();
    host.call("PUT /containers/box", Value::Null);
    let (mut run, fetch) = (lab.join("box", &[]), "status https://registry.test/");
    assert_eq!(run.ask(fetch), "403 host-not-allowed");
    host.call("PUT /containers/box/outbound-handler", allow_hosts(&["registry.test"]));
    assert_eq!(run.ask(fetch), "200");
    host.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(run.ask(fetch), "403 no-http");
    assert_eq!(origin.seen().len(), 1);
}

#[test]
fn each_tier_hands_over_to_the_next_and_the_reply_lists_what_still_applies() {
    let lab = Lab::new();
    let host = lab.serve();
    let mut wire = host.register("box", json!({"policy": {"outbound": respond("configured"), "outboundByHost": {"own.test": respond("own")}}}));
    let mut step = |line: &str, body: Value, answers: [&str; 2], in_force: &[&str]| {
        let rules = host.call(&line.replacen(' ', " /containers/box/", 1), body)["rules"].take();
        let rules: Vec<_> = rules
            .as_array()
            .unwrap()
            .iter()
            .map(|rule| format!("{} {}", rule["tier"], rule["role"]).replace('"', ""))
            .collect();
        assert_eq!(rules, in_force, "{line}");
        let answer = |url| {
            Some(wire.get(url))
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
    let host = lab.serve();
    let mut wire = host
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
        host.call(&line.replacen(' ', " /containers/box/", 1), body);
        assert_eq!(
            ["a", "b", "c"].map(|name| wire.get(&format!("http://{name}.test/")).status),
            statuses,
            "{line}"
        );
    }
}

#[test]
fn a_container_follows_the_hosts_policy_and_a_second_put_keeps_what_it_has() {
    let lab = Lab::new();
    let host =
        lab.configure("policy.outbound = { handler = 'respond', params.body = 'host' }").serve();
    let mut wire = host.register("box", json!({"labels": {"a": "b"}}));
    assert_eq!(wire.get("http://a.test/").body, "host");
    host.call("PUT /containers/box/outbound-by-host", json!({"b.test": respond("override")}));
    let before = host.get("/containers/box");
    let again =
        host.try_call("PUT /containers/box", json!({"policy": {"outbound": respond("own")}}));
    assert_eq!(again.status, 200);
    assert!(
        ["caPem", "proxyUrl", "labels", "createdAt"]
            .iter()
            .all(|key| again.json()[key] == before[key])
    );
    assert_eq!(
        [wire.get("http://a.test/").body, wire.get("http://b.test/").body],
        ["own", "override"]
    );
}

#[test]
fn an_id_that_is_made_again_inherits_nothing() {
    let lab = Lab::new();
    let host = lab.serve();
    let secrets = json!({"TOKEN": {"value": "v", "hosts": ["a.test"], "placeholder": true}});
    let mut old = host.register("box", json!({"secrets": secrets}));
    host.call("PUT /containers/box/outbound-handler", respond("first"));
    let (before, mut run) = (host.get("/containers/box"), lab.join("box", &[]));
    assert_eq!(run.ask("get https://a.test/"), "first");

    host.call("DELETE /containers/box", Value::Null);
    assert_eq!(host.try_call("PUT /containers/box", json!({"secrets": secrets})).status, 201);
    let after = host.get("/containers/box");
    assert!(
        ["caPem", "proxyUrl", "env", "etag", "rules"].iter().all(|key| after[key] != before[key])
    );
    host.call("PUT /containers/box/outbound-handler", respond("second"));
    assert_eq!(old.get("http://a.test/").status, 407);
    run.wait_until_told("the container box has been deleted");
    assert_eq!(run.ask("can curl http://203.0.113.5/"), "no");
    assert_eq!(host.connect_as("box").get("http://203.0.113.5/").body, "second");
}
