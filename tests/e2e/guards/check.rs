//! `requireCheck`.

use serde_json::{Value, json};

use super::fixture::GuardFixture;
use super::guard;
use crate::lab::eventually;

const PASS: &str = "POST http://ci.test/v1";
const FAIL: &str = "POST http://ci.test/v1?fail";
const SLOW_PASS: &str = "POST http://ci.test/v1?slow";
const PUBLISH: &str = "PUT http://registry.test/v1";

fn check(more: Value) -> [Value; 1] {
    let mut params = json!({
        "checks": [{"hosts": ["ci.test"]}, {"actions": ["shell:exec"]}],
        "publishes": {"hosts": ["registry.test"]},
        "subject": "path:1",
    });
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    [guard("requireCheck", params)]
}

#[track_caller]
fn assert_refused(fixture: &GuardFixture, why: &str) {
    let refused = fixture.denies(PUBLISH, "403 check-required");
    assert!(refused.body.contains(why), "{refused:?}");
}

#[test]
fn a_publish_needs_a_pass_of_its_subject_with_no_failure_since() {
    let fixture = GuardFixture::new(&check(json!({})));
    fixture.passes("POST http://ci.test/v2");
    assert_refused(&fixture, "has not passed");
    fixture.passes(PASS);
    fixture.passes("POST http://ci.test/v2?fail");
    let fixture = fixture.crash();
    fixture.passes(PUBLISH);
    fixture.denies("PUT http://registry.test/", "403 no-subject");
    fixture.passes(FAIL);
    let fixture = fixture.crash();
    assert_refused(&fixture, "has failed");
    fixture.passes(PASS);
    fixture.passes(PUBLISH);
}

#[test]
fn a_running_check_blocks_publishes_even_after_a_newer_pass() {
    let fixture = GuardFixture::new(&check(json!({})));
    fixture.passes(PASS);
    let mut running = fixture.start_at_origin(SLOW_PASS);
    assert_eq!(fixture.race(30, PUBLISH), "30 of 403 check-required");
    fixture.passes(PASS);
    assert_refused(&fixture, "still running");
    fixture.gate.open();
    assert_eq!(running.receive().unwrap().status, 200);
    assert_eq!((&*fixture.race(30, PUBLISH), fixture.arrived()), ("30 of 200", 33));
}

#[test]
fn a_slow_old_pass_does_not_hide_a_newer_failure_nor_a_quick_pass_a_slow_failure() {
    for (slow, quick, status) in
        [(SLOW_PASS, FAIL, 200), ("POST http://ci.test/v1?slow&fail", PASS, 500)]
    {
        let fixture = GuardFixture::new(&check(json!({})));
        let mut running = fixture.start_at_origin(slow);
        fixture.passes(quick);
        fixture.gate.open();
        assert_eq!(running.receive().unwrap().status, status);
        assert_refused(&fixture, "has failed");
        let fixture = fixture.crash();
        assert_refused(&fixture, "has failed");
        fixture.passes(PASS);
        fixture.passes(PUBLISH);
    }
}

#[test]
fn a_check_interrupted_by_a_crash_has_not_passed() {
    let fixture = GuardFixture::new(&check(json!({})));
    fixture.passes(PASS);
    let _running = fixture.start_at_origin(SLOW_PASS);
    let fixture = fixture.crash();
    assert_refused(&fixture, "been lost");
    fixture.passes(PASS);
    fixture.passes(PUBLISH);
}

#[test]
fn racing_checks_count_for_their_own_subjects() {
    let fixture = GuardFixture::new(&check(json!({})));
    let ending = |number: usize| ["", "?fail"][number % 2];
    let checks = (0..40).map(|number| format!("POST http://ci.test/v{number}{}", ending(number)));
    fixture.race_all(&checks.collect::<Vec<_>>());
    let fixture = fixture.crash();
    let publishes = (0..40).map(|number| format!("PUT http://registry.test/v{number}"));
    let answers = fixture.race_all(&publishes.collect::<Vec<_>>());
    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    assert_eq!((statuses, fixture.arrived()), ([200, 403].repeat(20), 60));
}

#[test]
fn a_new_check_ends_a_publish_that_is_still_uploading() {
    let fixture = GuardFixture::new(&check(json!({})));
    fixture.passes(PASS);
    let mut upload = fixture.connect();
    upload.send_head(PUBLISH, "Content-Length: 11\r\n").unwrap();
    upload.send(b"before").unwrap();
    eventually(|| fixture.arrived() == 2, || "the start of the upload".into());
    fixture.passes(FAIL);
    let _ = upload.send(b"after");
    assert_eq!(upload.receive().unwrap().outcome(), "403 revoked");
}

#[test]
fn a_trusted_source_can_report_a_check_and_the_workload_cannot() {
    let fixture = GuardFixture::new(&check(json!({})));
    fixture.report_as_workload(json!({"name": "shell:exec", "resource": "/v1"}));
    fixture.report_as_workload(json!({"name": "check", "resource": "/v1"}));
    assert_refused(&fixture, "has not passed");
    fixture.report(json!({"name": "check", "key": "v1", "state": "pending", "id": "old"}));
    fixture.report(json!({"name": "check", "key": "v1", "state": "failed"}));
    fixture.server.call("PUT /containers/box/outcomes/old", json!({"state": "succeeded"}));
    assert_refused(&fixture, "has failed");
    fixture.report(json!({"name": "check", "key": "v1"}));
    fixture.crash().passes(PUBLISH);
}

#[test]
fn a_pass_can_depend_on_the_response_and_can_expire() {
    let passes = json!({"field": "json:/result", "equals": "green"});
    let fixture = GuardFixture::new(&check(json!({"passes": passes})));
    for body in [r#"{"result": "red"}"#, "not JSON"] {
        assert_eq!(fixture.passes(&format!("{PASS} {body}")).body, body);
        assert_refused(&fixture, "has not passed");
    }
    fixture.passes(&format!(r#"{PASS} {{"result": "green"}}"#));
    fixture.bind(&check(json!({"maxAgeSeconds": 3600})));
    fixture.passes(PUBLISH);
    fixture.bind(&check(json!({"maxAgeSeconds": 1})));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_refused(&fixture, "has not passed in the last 1 s");
}

#[test]
fn long_numbers_are_different_subjects() {
    let params = json!({"checks": {"hosts": ["ci.test"]}, "publishes": {"hosts": ["registry.test"]}, "subject": "json:/build"});
    let fixture = GuardFixture::new(&[guard("requireCheck", params)]);
    fixture.passes(r#"POST http://ci.test/ {"build": 25000000000000000001}"#);
    fixture.denies(
        r#"POST http://registry.test/ {"build": 25000000000000000002}"#,
        "403 check-required",
    );
    fixture.passes(r#"POST http://registry.test/ {"build": 25000000000000000001}"#);
}
