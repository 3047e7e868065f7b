//! `requireApproval`: what an approval lets through.

use serde_json::{Value, json};

use super::fixture::GuardFixture;
use super::guard;
use crate::lab::{Lab, eventually};

const POST: &str = "POST http://a.test/pay?to=ann ten";
const DENIED: &str = "403 approval-denied";

fn approval(params: Value) -> [Value; 1] {
    [guard("requireApproval", params)]
}

#[test]
fn an_approved_retry_passes_once_and_each_step_survives_a_crash() {
    let fixture = GuardFixture::new(&approval(json!({})));
    fixture.passes("GET http://a.test/");
    let id = fixture.ask(POST);
    let fixture = fixture.crash();
    assert_eq!(fixture.ask(POST), id);
    fixture.decide(&id, "grant");
    let fixture = fixture.crash();
    assert_eq!(fixture.passes(POST).body, "ten");
    let fixture = fixture.crash();
    assert_eq!(fixture.state_of(&id), "spent");
    assert_ne!(fixture.ask(POST), id);
    let again =
        fixture.server.try_call(&format!("POST /approvals/{id}"), json!({"decision": "grant"}));
    assert_eq!(again.status, 409);
}

#[test]
fn an_approval_is_spent_before_its_request_is_sent() {
    let (fixture, line) = (GuardFixture::new(&approval(json!({}))), "POST http://a.test/?slow");
    let id = fixture.approve(line);
    let _running = fixture.start_at_origin(line);
    assert_ne!(fixture.crash().ask(line), id);
}

#[test]
fn a_handler_cannot_send_something_else_with_an_approval() {
    let lab = Lab::with_probe();
    lab.configure("handlers.probe.file = 'probe.wasm'");
    let fixture = GuardFixture::in_lab(lab, &[]);
    let then = |task: &str, arg: &str| {
        let probe = guard("probe", json!({"do": task, "arg": arg}));
        fixture.bind(&[guard("requireApproval", json!({})), probe]);
    };
    then("rewrite", "http://a.test/pay?to=bob");
    fixture.approve(POST);
    fixture.denies(POST, "403 not-granted");
    then("shout-request", "");
    assert_ne!(fixture.send(POST).status, 200);
    assert_eq!(fixture.arrived(), 0);
    then("mark", "harmless");
    assert_eq!(fixture.passes(POST).body, "ten");
}

#[test]
fn a_grant_expires() {
    let fixture = GuardFixture::new(&approval(json!({"validSeconds": 3})));
    let id = fixture.approve(POST);
    let fixture = fixture.crash();
    eventually(|| fixture.state_of(&id) == "expired", || "the expiry".into());
    fixture.bind(&approval(json!({})));
    assert_ne!(fixture.approve(POST), id);
    fixture.passes(POST);
}

#[test]
fn a_grant_and_a_denial_can_be_revoked() {
    let fixture = GuardFixture::new(&approval(json!({})));
    let granted = fixture.approve(POST);
    fixture.decide(&granted, "revoke");
    let fixture = fixture.crash();
    let denied = fixture.ask(POST);
    fixture.decide(&denied, "deny");
    let fixture = fixture.crash();
    fixture.denies(POST, DENIED);
    assert_eq!([fixture.state_of(&granted), fixture.state_of(&denied)], ["revoked", "denied"]);
    fixture.decide(&denied, "revoke");
    fixture.approve(POST);
    fixture.passes(POST);
}

#[test]
fn an_action_whose_caller_disconnected_spends_no_approval() {
    let fixture = GuardFixture::new(&approval(json!({"waitSeconds": 100})));
    let action = json!({"name": "shell:exec"});
    let (mut caller, body) = (fixture.server.api(), action.to_string());
    caller
        .send_head(
            "POST /v1/containers/box/actions",
            &format!("Content-Length: {}\r\n", body.len()),
        )
        .unwrap();
    caller.send(body.as_bytes()).unwrap();
    let id = fixture.pending();
    drop(caller);
    let history = || fixture.server.get("/containers/box/history").to_string();
    eventually(|| history().contains("denied"), history);
    fixture.decide(&id, "grant");
    assert_eq!(fixture.state_of(&id), "granted");
    assert_eq!(fixture.server.call("POST /containers/box/actions", action)["allowed"], true);
    assert_eq!(fixture.state_of(&id), "spent");
}
