//! `wasi:http/proxy` components that were built without the SDK, by two toolchains.

use serde_json::json;

use crate::lab::flows::{Flows, recording};
use crate::lab::{ALL_PROTOCOLS, Lab, echo};

fn runs_unchanged(lab: &Lab) {
    let (origin, denied) = (lab.origin("a.test"), lab.origin("denied.test"));
    let _echo = lab.origin_with("echo.test", ALL_PROTOCOLS, echo);
    lab.configure("policy.deniedHosts = ['denied.test']\nlimits.handlerWaitSeconds = 2");
    let script = "
        get 'https://a.test:8443/url?x=%20'; get http://a.test/url
        get https://a.test/sent; get http://a.test/sent -d body
        (echo slow; sleep 3; echo upload) | curl -sS -T - https://a.test/echo | xargs
        head -c 2M /dev/zero | curl -sS --data-binary @- https://echo.test/ | wc -c
        status https://a.test/crash | cut -c1; status https://denied.test/; get https://unknown.test/";
    lab.run(&["--handler", "standard.wasm"], script).prints(&[
        "https://a.test:8443/url?x=%20",
        "http://a.test/url",
        "a.test",
        "a.test",
        "slow upload",
        "2097152",
        "5",
        "403 host-denied",
        "refused",
    ]);
    assert_eq!(
        (origin.targets(), origin.headers("x-added")),
        (vec!["/sent".into(); 2], vec!["yes".into(); 2])
    );
    assert_eq!(
        (origin.headers("transfer-encoding"), origin.headers("content-length")),
        (vec![String::new(); 2], vec![String::new(), "4".into()])
    );
    assert_eq!(denied.connections(), 0);
}

#[test]
fn a_rust_component_runs_unchanged() {
    let lab = Lab::new();
    lab.add_guest("standard");
    runs_unchanged(&lab);
    let script = "can curl https://a.test/url; for version in 1.1 2; do can curl -f --http$version https://a.test/cut; done";
    lab.run(&["--handler", "standard.wasm"], script).prints(&["yes", "no", "no"]);
}

#[test]
fn a_javascript_component_runs_unchanged() {
    let lab = Lab::new();
    lab.add_example("standard/js", "standard.wasm");
    runs_unchanged(&lab);
}

#[test]
fn a_standard_components_requests_are_checked_and_recorded_and_it_cannot_be_a_guard() {
    let lab = Lab::with_probe();
    lab.add_guest("standard");
    let ((_origin, uploaded), side) = (recording(&lab, "a.test"), lab.origin("side.test"));
    let server = lab.serve();
    let upload = |name: &str, file: &str| {
        server.send(&format!("PUT /handlers/{name}"), "", &std::fs::read(lab.path(file)).unwrap())
    };
    upload("standard", "standard.wasm");
    let mut client =
        server.register("box", json!({"policy": {"outbound": {"handler": "standard"}}}));
    let mut elsewhere =
        || client.exchange("GET http://a.test/", "x-elsewhere: side.test\r\n", b"").unwrap().body;
    assert_eq!((&*elsewhere(), side.connections()), ("refused", 0));
    server.call("PUT /handlers/standard/grants", json!({"fetch": ["side.test"]}));
    assert_eq!(elsewhere(), "side.test");
    let fetches = server.get("/containers/box/history?kind=fetch")["items"].take();
    assert_eq!(
        [&fetches[0]["state"], &fetches[1]["state"], &fetches[1]["host"]],
        ["denied", "succeeded", "side.test"]
    );
    Flows::open(|| server.connect_as("box"), "a.test", &uploaded).assert_alive(&uploaded);

    let as_guard = server.try_call("PUT /containers/box/guards", json!([{"handler": "standard"}]));
    assert!(as_guard.status == 400 && as_guard.body.contains("cannot be a guard"), "{as_guard:?}");
    upload("guard", "probe.wasm");
    server.call("PUT /containers/box/guards", json!([{"handler": "guard"}]));
    assert_eq!(upload("guard", "standard.wasm").status, 409);
}

#[test]
fn a_standard_component_forwards_an_approved_body_and_a_denial_that_it_catches_is_recorded() {
    let lab = Lab::new();
    lab.add_guest("standard");
    let (origin, server) = (lab.origin("a.test"), lab.serve());
    server.send("PUT /handlers/standard", "", &std::fs::read(lab.path("standard.wasm")).unwrap());
    let policy =
        json!({"outbound": {"handler": "standard"}, "guards": [{"handler": "requireApproval"}]});
    server.register("box", json!({"policy": policy}));
    let post =
        || server.connect_as("box").exchange("POST http://a.test/pay", "", b"seven").unwrap();
    assert_eq!((&*post().outcome(), origin.connections()), ("403 approval-required", 0));
    let id = server.get("/approvals")["items"][0]["id"].take();
    server.call(&format!("POST /approvals/{}", id.as_str().unwrap()), json!({"decision": "grant"}));
    assert_eq!((&*post().body, origin.seen().len()), ("a.test", 1));

    server.call("PUT /containers/box/guards", json!([]));
    assert_eq!(server.connect_as("box").get("http://unknown.test/").body, "refused");
    let entries = server.get("/containers/box/history?host=unknown.test");
    assert!(entries["items"][0]["code"].is_string(), "{entries}");
}
