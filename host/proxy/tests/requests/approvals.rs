use std::time::Duration;

use outbound_proxy::approvals::DecisionKind;
use outbound_store::ApprovalState;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::harness::{Harness, outcomes};

const POST: &str = "POST http://a.test/pay?to=ann ten";
const REQUIRED: &str = "403 approval-required";
const DENIED: &str = "403 approval-denied";

fn policy(params: Value) -> Value {
    json!({"enableInternet": true, "guards": [{"handler": "requireApproval", "params": params}]})
}

async fn approve(harness: &Harness, line: &str) -> String {
    harness.denies(line, REQUIRED).await;
    harness.answer(DecisionKind::Grant).await
}

#[tokio::test(start_paused = true)]
async fn racing_requests_ask_for_one_approval_and_one_of_them_gets_it() {
    let harness = Harness::new(policy(json!({}))).await;
    let race = || outcomes([POST; 50].map(|line| harness.start(line)));
    assert_eq!(race().await, [REQUIRED; 50]);
    for round in 1..=3 {
        let id = harness.answer(DecisionKind::Grant).await;
        assert_eq!(race().await, [&["200"][..], &[REQUIRED; 49]].concat());
        assert_eq!((harness.arrived().len(), harness.state_of(&id)), (round, ApprovalState::Spent));
        harness.denies(POST, REQUIRED).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_the_answer_and_delays_no_other() {
    let harness = Harness::new(policy(json!({"waitSeconds": 100}))).await;
    for (ruling, outcome, arrived) in [
        (DecisionKind::Revoke, DENIED, 1),
        (DecisionKind::Grant, "200", 3),
        (DecisionKind::Deny, DENIED, 4),
    ] {
        let waiting = harness.start(POST);
        sleep(Duration::from_secs(99)).await;
        harness.passes("GET http://a.test/").await;
        harness.answer(ruling).await;
        assert_eq!((&*waiting.await.unwrap(), harness.arrived().len()), (outcome, arrived));
    }
    let start = Instant::now();
    harness.denies("POST http://a.test/unanswered", REQUIRED).await;
    assert_eq!(start.elapsed().as_secs(), 100);
}

#[tokio::test(start_paused = true)]
async fn each_grant_lets_one_waiting_request_go() {
    let harness = Harness::new(policy(json!({"waitSeconds": 100}))).await;
    let waiting = [POST; 4].map(|line| harness.start(line));
    for ruling in [DecisionKind::Grant, DecisionKind::Grant, DecisionKind::Deny] {
        harness.answer(ruling).await;
    }
    assert_eq!(outcomes(waiting).await, ["200", "200", DENIED, DENIED]);
    assert_eq!(harness.arrived().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_policy_stops_a_waiting_request_although_it_is_then_granted() {
    let harness = Harness::new(policy(json!({"waitSeconds": 100}))).await;
    let waiting = harness.start(POST);
    assert_eq!(harness.pending().await.len(), 1);
    harness
        .edit(|settings| settings.overrides.denied_hosts = Some(vec!["a.test".parse().unwrap()]))
        .await;
    harness.answer(DecisionKind::Grant).await;
    assert_eq!((&*waiting.await.unwrap(), harness.arrived().len()), ("403 revoked", 0));
    harness.edit(|settings| settings.overrides.denied_hosts = None).await;
    harness.passes(POST).await;
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_for_one_method_url_body_and_container() {
    let harness = Harness::new(policy(json!({}))).await;
    // More than the server keeps in memory, or shows.
    let line = format!("POST http://a.test/pay?to=ann {}1", "x".repeat(300_000));
    approve(&harness, &line).await;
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
        harness.denies(&line.replace(from, to), REQUIRED).await;
    }
    harness.neighbour("other", policy(json!({}))).await.denies(&line, REQUIRED).await;
    harness.passes(&line).await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_is_valid_from_when_it_is_given_until_it_expires() {
    let harness = Harness::new(policy(json!({"validSeconds": 600}))).await;
    harness.denies(POST, REQUIRED).await;
    sleep(Duration::from_secs(599)).await;
    harness.answer(DecisionKind::Grant).await;
    sleep(Duration::from_secs(599)).await;
    harness.passes(POST).await;

    let id = approve(&harness, POST).await;
    sleep(Duration::from_secs(600)).await;
    assert_eq!(harness.state_of(&id), ApprovalState::Expired);
    harness.denies(POST, REQUIRED).await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_with_its_container() {
    let harness = Harness::new(policy(json!({}))).await;
    let id = approve(&harness, POST).await;
    harness.container.erase(|_| Ok(())).await.unwrap();
    assert_eq!(harness.state_of(&id), ApprovalState::Expired);

    let same_id = harness.neighbour("box", policy(json!({}))).await;
    approve(&same_id, POST).await;
    same_id.passes(POST).await;
}
