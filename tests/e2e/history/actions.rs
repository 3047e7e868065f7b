//! What happens outside HTTP.

use serde_json::json;

use super::{guarded, logged, rate_limit};
use crate::lab::{Lab, eventually};

#[test]
fn actions_meet_the_guards_and_count_until_their_outcome_says_otherwise() {
    let lab = Lab::new();
    let host = lab.serve();
    let mut guard = rate_limit(json!({"limit": 2, "count": "successes"}));
    guard["match"] = json!({"actions": ["shell:*"]});
    host.register("box", guarded(json!([guard])));
    let ask = |name: &str, id: &str| {
        host.call(
            "POST /containers/box/actions",
            json!({"name": name, "id": id, "input": "rm -r unlogged"}),
        )["code"]
            .take()
    };
    let report = |id: &str, state: &str| {
        host.try_call(&format!("PUT /containers/box/outcomes/{id}"), json!({"state": state})).status
    };
    assert_eq!(
        json!(["a", "b", "c"].map(|id| ask("shell:exec", id))),
        json!([null, null, "rate-limited"])
    );
    assert!(ask("fs:read", "d").is_null());
    assert_eq!(
        [report("a", "failed"), report("a", "succeeded"), report("c", "failed")],
        [204, 404, 404]
    );
    assert_eq!(json!(["e", "f"].map(|id| ask("shell:exec", id))), json!([null, "rate-limited"]));
    assert!(!host.get("/audit").to_string().contains("unlogged"));

    host.call("POST /containers/box/actions", json!({"name": "slow", "timeoutSeconds": 1}));
    eventually(|| logged(&host, "state=unknown", &["action"]) == ["slow"], || "the timeout".into());
}

#[test]
fn a_workload_can_ask_but_cannot_report_facts_or_settle_what_others_began() {
    let lab = Lab::new();
    let host = lab.serve();
    let mut wire = host.register("box", guarded(json!([])));
    host.call(
        "POST /containers/box/events",
        json!({"name": "check", "state": "pending", "id": "ci"}),
    );
    let mut inside = |line: &str, body: serde_json::Value| {
        wire.exchange(
            &line.replace(' ', " http://outbound.internal"),
            "",
            body.to_string().as_bytes(),
        )
        .unwrap()
        .status
    };
    assert_eq!(inside("POST /events", json!({"name": "check"})), 400);
    assert_eq!(inside("PUT /outcomes/ci", json!({"state": "succeeded"})), 400);
    assert_eq!(inside("POST /actions", json!({"name": "fs:read", "id": "mine"})), 200);
    assert_eq!(inside("PUT /outcomes/mine", json!({"state": "succeeded"})), 204);
    assert_eq!(logged(&host, "state=succeeded&action=fs:read", &["source"]), ["workload"]);
    assert_eq!(logged(&host, "kind=event", &["state"]), ["pending"]);
    host.call("PUT /containers/box/outcomes/ci", json!({"state": "failed"}));
    assert_eq!(logged(&host, "kind=event", &["state"]), ["failed"]);
}

#[test]
fn bad_events_and_actions_are_refused_by_their_key_and_leave_no_entry() {
    let lab = Lab::new();
    let host = lab.serve();
    host.register("box", guarded(json!([])));
    for (route, body, key) in [
        ("events", json!({"name": "two words"}), "name"),
        ("events", json!({"name": "a", "state": "denied"}), "state"),
        ("events", json!({"name": "a", "amount": -1}), "amount"),
        ("events", json!({"name": "a", "key": "k".repeat(257)}), "key"),
        ("actions", json!({"name": ""}), "name"),
        ("actions", json!({"name": "a", "resorce": "/x"}), "resorce"),
    ] {
        let refusal = host.try_call(&format!("POST /containers/box/{route}"), body);
        assert!(
            refusal.status / 100 == 4 && refusal.json().to_string().contains(key),
            "{refusal:?}"
        );
    }
    assert!(logged(&host, "", &["action"]).iter().all(String::is_empty));
    assert_eq!(host.try_call("GET /containers/box/history?action=fs:*", json!(null)).status, 400);
}
