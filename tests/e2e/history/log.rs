//! A container's history, and `outbound history`.

use serde_json::{Value, json};

use super::{guarded, json_lines, logged, rate_limit, summary};
use crate::lab::origin::Gate;
use crate::lab::{ALL_PROTOCOLS, Lab, Running, eventually, reply};

#[test]
fn each_requests_state_shows_whether_it_took_effect() {
    let lab = Lab::new();
    let _fine = lab.origin("fine.test");
    let _refusing = lab.origin_with("refusing.test", ALL_PROTOCOLS, |_| async {
        let mut response = reply("");
        *response.status_mut() = http::StatusCode::CONFLICT;
        response
    });
    let stuck = lab.origin_with("stuck.test", ALL_PROTOCOLS, Gate::default().service());
    lab.route("closed.test", "127.0.0.1:1".parse().unwrap());
    let server = lab.serve();
    let mut policy = guarded(json!([rate_limit(json!({"limit": 100}))]));
    policy["policy"]["deniedHosts"] = json!(["denied.test"]);
    let mut client = server.register("box", policy);
    for name in ["fine", "refusing", "closed", "denied"] {
        client.get(&format!("http://{name}.test/"));
    }
    client.send_head("GET http://stuck.test/", "").unwrap();
    eventually(|| stuck.seen().len() == 1, || "the last request".into());
    drop(server);

    let server = lab.serve();
    let mut states = logged(&server, "kind=request", &["host", "state"]);
    states.retain(|line| !line.ends_with("pending"));
    assert_eq!(
        states,
        [
            "fine.test succeeded",
            "refusing.test failed",
            "closed.test not-sent",
            "denied.test denied",
            "stuck.test unknown"
        ]
    );
}

#[test]
fn the_command_filters_follows_and_prints_json() {
    let lab = Lab::new();
    let _origins = [lab.origin("a.test"), lab.origin("b.test")];
    let server = lab.serve();
    let mut client = server.register("box", json!({"policy": {"allowedHosts": ["a.test"]}}));
    server
        .register("other", json!({"policy": {"enableInternet": true}}))
        .get("http://b.test/theirs");
    client.get("http://a.test/first");
    client.get("http://b.test/second");
    let paths = |flags: &str| {
        let output = lab.shell(&format!("outbound history box --state-dir state --json {flags}"));
        json_lines(&output.stdout)
            .iter()
            .map(|entry| summary(entry, &["path", "state"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(paths("--kind request"), ["/first succeeded", "/second denied"]);
    assert_eq!(paths("--state denied"), ["/second denied"]);
    assert_eq!(paths("--host a.test"), ["/first succeeded"]);
    assert!(paths("--method POST").is_empty());
    lab.shell("outbound history nobody --state-dir state").reports("nobody");

    let follower = Running::start(
        lab.command("bash").args(["-c", "exec outbound history box --state-dir state --follow"]),
    );
    follower.wait_for("/second");
    client.get("http://a.test/third");
    follower.wait_for("/third");
}

#[test]
fn a_guard_that_observes_denies_nothing_and_its_verdict_is_recorded() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut guard = rate_limit(json!({"limit": 1}));
    guard["mode"] = "observe".into();
    let mut client = server.register("box", guarded(json!([guard])));
    assert_eq!([1, 2].map(|_| client.get("http://a.test/").status), [200; 2]);
    let page = server.get("/containers/box/history?state=succeeded&kind=request");
    let observed = |index: usize| page["items"][index]["handlers"][0]["observed"].clone();
    assert_eq!(
        (observed(0), observed(1), origin.seen().len()),
        (Value::Null, json!("rate-limited"), 2)
    );
}
