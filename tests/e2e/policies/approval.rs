//! `requireApproval`: what an approval lets through.

use serde_json::{Value, json};

use super::guard;
use super::scene::{Scene, exchange, registration, tally};
use crate::lab::{Lab, eventually};

const POST: &str = "POST http://a.test/pay?to=ann ten";
const DENIED: &str = "403 approval-denied";

fn approval(params: Value) -> [Value; 1] {
    [guard("requireApproval", params)]
}

#[test]
fn a_retry_passes_once_and_each_step_outlives_a_kill() {
    let scene = Scene::new(&approval(json!({})));
    scene.passes("GET http://a.test/");
    let id = scene.ask(POST);
    let scene = scene.crash();
    assert_eq!(scene.ask(POST), id);
    scene.decide(&id, "grant");
    let scene = scene.crash();
    assert_eq!(scene.passes(POST).body, "ten");
    let scene = scene.crash();
    assert_eq!(scene.state_of(&id), "spent");
    assert_ne!(scene.ask(POST), id);
    let again = scene.host.try_call(&format!("POST /approvals/{id}"), json!({"decision": "grant"}));
    assert_eq!(again.status, 409);
}

#[test]
fn racing_requests_ask_for_one_approval_and_one_of_them_gets_it() {
    let scene = Scene::new(&approval(json!({})));
    assert_eq!(scene.race(50, POST), "50 of 403 approval-required");
    for round in 1..=3 {
        scene.decide(&scene.pending(), "grant");
        assert_eq!(scene.race(50, POST), "1 of 200, 49 of 403 approval-required");
        assert_eq!(scene.arrived(), round);
        scene.ask(POST);
    }
}

#[test]
fn an_approval_is_spent_before_its_request_leaves() {
    let (scene, line) = (Scene::new(&approval(json!({}))), "POST http://a.test/?slow");
    let id = scene.approve(line);
    let _running = scene.start_at_origin(line);
    assert_ne!(scene.crash().ask(line), id);
}

#[test]
fn a_request_waits_for_the_decision_and_holds_up_no_other() {
    let scene = Scene::new(&approval(json!({"waitSeconds": 100})));
    for (decision, outcome, arrived) in
        [("revoke", DENIED, 1), ("grant", "200", 3), ("deny", DENIED, 4)]
    {
        let mut waiting = scene.start(POST);
        let id = scene.pending();
        scene.passes("GET http://a.test/");
        scene.decide(&id, decision);
        assert_eq!((&*waiting.receive().unwrap().outcome(), scene.arrived()), (outcome, arrived));
    }
    scene.bind(&approval(json!({"waitSeconds": 1})));
    scene.ask("POST http://a.test/unanswered");
}

#[test]
fn of_the_requests_that_wait_each_grant_lets_one_go() {
    let scene = Scene::new(&approval(json!({"waitSeconds": 100})));
    let waiting = [POST; 4].map(|line| scene.start(line));
    for granted in 1..=2 {
        scene.decide(&scene.pending(), "grant");
        eventually(|| scene.arrived() >= granted, || "the request".into());
    }
    scene.decide(&scene.pending(), "deny");
    let outcomes = waiting.map(|mut wire| wire.receive().unwrap().outcome());
    assert_eq!(tally(outcomes), "2 of 200, 2 of 403 approval-denied");
    assert_eq!(scene.arrived(), 2);
}

#[test]
fn a_lockdown_stops_a_request_that_waits_although_it_is_then_granted() {
    let scene = Scene::new(&approval(json!({"waitSeconds": 100})));
    let (mut waiting, id) = (scene.start(POST), scene.pending());
    scene.host.call("PUT /containers/box/denied-hosts", json!(["a.test"]));
    scene.decide(&id, "grant");
    assert_eq!((waiting.receive().unwrap().status, scene.arrived()), (403, 0));
    scene.host.call("DELETE /containers/box/denied-hosts", Value::Null);
    scene.passes(POST);
}

#[test]
fn an_approval_is_for_one_method_url_whole_body_and_container() {
    let guards = approval(json!({}));
    let scene = Scene::new(&guards);
    // More than the host keeps in memory, or shows.
    let body = "x".repeat(300_000);
    let line = format!("POST http://a.test/pay?to=ann {body}1");
    let id = scene.approve(&line);
    for (from, to) in [
        ("POST", "PUT"),
        ("http:", "https:"),
        ("a.test", "b.test"),
        ("a.test", "a.test:81"),
        ("/pay", "/pay/"),
        ("ann", "bob"),
        ("x1", "x2"),
        ("x1", "x11"),
    ] {
        assert_ne!(scene.ask(&line.replace(from, to)), id, "{to}");
    }
    let mut other = scene.host.register("other", registration(&guards));
    assert_eq!(exchange(&mut other, &line).unwrap().outcome(), "403 approval-required");
    assert!(scene.passes(&line).body == body + "1");

    scene.approve(POST);
    scene.host.call("DELETE /containers/box", Value::Null);
    scene.host.call("PUT /containers/box", registration(&guards));
    scene.ask(POST);
}

#[test]
fn a_handler_cannot_send_something_else_with_an_approval() {
    let lab = Lab::with_probe();
    lab.configure("handlers.probe.file = 'probe.wasm'");
    let scene = Scene::in_lab(lab, &[]);
    let then = |task: &str, arg: &str| {
        let probe = guard("probe", json!({"do": task, "arg": arg}));
        scene.bind(&[guard("requireApproval", json!({})), probe]);
    };
    then("rewrite", "http://a.test/pay?to=bob");
    scene.approve(POST);
    scene.denies(POST, "403 not-granted");
    then("shout-request", "");
    assert_ne!(scene.send(POST).status, 200);
    assert_eq!(scene.arrived(), 0);
    then("mark", "harmless");
    assert_eq!(scene.passes(POST).body, "ten");
}

#[test]
fn a_grant_expires() {
    let scene = Scene::new(&approval(json!({"validSeconds": 3})));
    let id = scene.approve(POST);
    let scene = scene.crash();
    eventually(|| scene.state_of(&id) == "expired", || "the expiry".into());
    scene.bind(&approval(json!({})));
    assert_ne!(scene.approve(POST), id);
    scene.passes(POST);
}

#[test]
fn a_grant_and_a_denial_can_be_taken_back() {
    let scene = Scene::new(&approval(json!({})));
    let granted = scene.approve(POST);
    scene.decide(&granted, "revoke");
    let scene = scene.crash();
    let denied = scene.ask(POST);
    scene.decide(&denied, "deny");
    let scene = scene.crash();
    scene.denies(POST, DENIED);
    assert_eq!([scene.state_of(&granted), scene.state_of(&denied)], ["revoked", "denied"]);
    scene.decide(&denied, "revoke");
    scene.approve(POST);
    scene.passes(POST);
}

#[test]
fn an_action_whose_caller_has_left_spends_no_approval() {
    let scene = Scene::new(&approval(json!({"waitSeconds": 100})));
    let action = json!({"name": "shell:exec"});
    let (mut caller, body) = (scene.host.api(), action.to_string());
    caller
        .send_head(
            "POST /v1/containers/box/actions",
            &format!("Content-Length: {}\r\n", body.len()),
        )
        .unwrap();
    caller.send(body.as_bytes()).unwrap();
    let id = scene.pending();
    drop(caller);
    let history = || scene.host.get("/containers/box/history").to_string();
    eventually(|| history().contains("denied"), history);
    scene.decide(&id, "grant");
    assert_eq!(scene.state_of(&id), "granted");
    assert_eq!(scene.host.call("POST /containers/box/actions", action)["allowed"], true);
    assert_eq!(scene.state_of(&id), "spent");
}
