//! Actions and events.

use serde_json::json;

use super::{guarded, logged, rate_limit};
use crate::lab::{Lab, eventually};

#[test]
fn actions_are_checked_by_guards_and_count_unless_they_fail() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut guard = rate_limit(json!({"limit": 2, "count": "successes"}));
    guard["match"] = json!({"actions": ["shell:*"]});
    server.register("box", guarded(json!([guard])));
    let ask = |name: &str, id: &str| {
        server.call(
            "POST /containers/box/actions",
            json!({"name": name, "id": id, "input": "rm -r unlogged"}),
        )["code"]
            .take()
    };
    let report = |id: &str, state: &str| {
        server
            .try_call(&format!("PUT /containers/box/outcomes/{id}"), json!({"state": state}))
            .status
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
    assert!(!server.get("/audit").to_string().contains("unlogged"));

    server.call("POST /containers/box/actions", json!({"name": "slow", "timeoutSeconds": 1}));
    eventually(
        || logged(&server, "state=unknown", &["action"]) == ["slow"],
        || "the timeout".into(),
    );
}

#[test]
fn a_workload_can_request_actions_but_not_report_events_or_others_outcomes() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = server.register("box", guarded(json!([])));
    server.call(
        "POST /containers/box/events",
        json!({"name": "check", "state": "pending", "id": "ci"}),
    );
    let mut inside = |line: &str, body: serde_json::Value| {
        client
            .exchange(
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
    assert_eq!(logged(&server, "state=succeeded&action=fs:read", &["source"]), ["workload"]);
    assert_eq!(logged(&server, "kind=event", &["state"]), ["pending"]);
    server.call("PUT /containers/box/outcomes/ci", json!({"state": "failed"}));
    assert_eq!(logged(&server, "kind=event", &["state"]), ["failed"]);
}

#[test]
fn invalid_events_and_actions_are_refused_with_the_field_name_and_not_recorded() {
    let lab = Lab::new();
    let server = lab.serve();
    server.register("box", guarded(json!([])));
    for (route, body, key) in [
        ("events", json!({"name": "two words"}), "name"),
        ("events", json!({"name": "a", "state": "denied"}), "state"),
        ("events", json!({"name": "a", "amount": -1}), "amount"),
        ("events", json!({"name": "a", "key": "k".repeat(257)}), "key"),
        ("actions", json!({"name": ""}), "name"),
        ("actions", json!({"name": "a", "resorce": "/x"}), "resorce"),
    ] {
        let refusal = server.try_call(&format!("POST /containers/box/{route}"), body);
        assert!(
            refusal.status / 100 == 4 && refusal.json().to_string().contains(key),
            "{refusal:?}"
        );
    }
    assert!(logged(&server, "", &["action"]).iter().all(String::is_empty));
    assert_eq!(server.try_call("GET /containers/box/history?action=fs:*", json!(null)).status, 400);
}
