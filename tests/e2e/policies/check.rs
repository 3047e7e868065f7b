//! `requireCheck`.

use serde_json::{Value, json};

use super::guard;
use super::scene::Scene;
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
fn assert_refused(scene: &Scene, why: &str) {
    let refused = scene.denies(PUBLISH, "403 check-required");
    assert!(refused.body.contains(why), "{refused:?}");
}

#[test]
fn a_publish_needs_a_pass_of_its_subject_with_no_failure_since() {
    let scene = Scene::new(&check(json!({})));
    scene.passes("POST http://ci.test/v2");
    assert_refused(&scene, "there is none");
    scene.passes(PASS);
    scene.passes("POST http://ci.test/v2?fail");
    let scene = scene.crash();
    scene.passes(PUBLISH);
    scene.denies("PUT http://registry.test/", "403 no-subject");
    scene.passes(FAIL);
    let scene = scene.crash();
    assert_refused(&scene, "has failed");
    scene.passes(PASS);
    scene.passes(PUBLISH);
}

#[test]
fn a_check_that_is_running_holds_publishes_back_even_after_a_newer_pass() {
    let scene = Scene::new(&check(json!({})));
    scene.passes(PASS);
    let mut running = scene.start_at_origin(SLOW_PASS);
    assert_eq!(scene.race(30, PUBLISH), "30 of 403 check-required");
    scene.passes(PASS);
    assert_refused(&scene, "still running");
    scene.gate.open();
    assert_eq!(running.receive().unwrap().status, 200);
    assert_eq!((&*scene.race(30, PUBLISH), scene.arrived()), ("30 of 200", 33));
}

#[test]
fn a_slow_old_pass_does_not_hide_a_newer_failure_nor_a_quick_pass_a_slow_failure() {
    for (slow, quick, status) in
        [(SLOW_PASS, FAIL, 200), ("POST http://ci.test/v1?slow&fail", PASS, 500)]
    {
        let scene = Scene::new(&check(json!({})));
        let mut running = scene.start_at_origin(slow);
        scene.passes(quick);
        scene.gate.open();
        assert_eq!(running.receive().unwrap().status, status);
        assert_refused(&scene, "has failed");
        let scene = scene.crash();
        assert_refused(&scene, "has failed");
        scene.passes(PASS);
        scene.passes(PUBLISH);
    }
}

#[test]
fn a_check_that_a_kill_cut_short_has_not_passed() {
    let scene = Scene::new(&check(json!({})));
    scene.passes(PASS);
    let _running = scene.start_at_origin(SLOW_PASS);
    let scene = scene.crash();
    assert_refused(&scene, "been lost");
    scene.passes(PASS);
    scene.passes(PUBLISH);
}

#[test]
fn racing_checks_count_for_their_own_subjects() {
    let scene = Scene::new(&check(json!({})));
    let ending = |number: usize| ["", "?fail"][number % 2];
    let checks = (0..40).map(|number| format!("POST http://ci.test/v{number}{}", ending(number)));
    scene.race_all(&checks.collect::<Vec<_>>());
    let scene = scene.crash();
    let publishes = (0..40).map(|number| format!("PUT http://registry.test/v{number}"));
    let answers = scene.race_all(&publishes.collect::<Vec<_>>());
    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    assert_eq!((statuses, scene.arrived()), ([200, 403].repeat(20), 60));
}

#[test]
fn a_new_check_ends_a_publish_that_is_still_uploading() {
    let scene = Scene::new(&check(json!({})));
    scene.passes(PASS);
    let mut upload = scene.connect();
    upload.send_head(PUBLISH, "Content-Length: 11\r\n").unwrap();
    upload.send(b"before").unwrap();
    eventually(|| scene.arrived() == 2, || "the start of the upload".into());
    scene.passes(FAIL);
    let _ = upload.send(b"after");
    assert_eq!(upload.receive().unwrap().outcome(), "403 revoked");
}

#[test]
fn a_trusted_source_can_report_a_check_and_the_workload_cannot() {
    let scene = Scene::new(&check(json!({})));
    scene.claim(json!({"name": "shell:exec", "resource": "/v1"}));
    scene.claim(json!({"name": "check", "resource": "/v1"}));
    assert_refused(&scene, "there is none");
    scene.report(json!({"name": "check", "key": "v1", "state": "pending", "id": "old"}));
    scene.report(json!({"name": "check", "key": "v1", "state": "failed"}));
    scene.host.call("PUT /containers/box/outcomes/old", json!({"state": "succeeded"}));
    assert_refused(&scene, "has failed");
    scene.report(json!({"name": "check", "key": "v1"}));
    scene.crash().passes(PUBLISH);
}

#[test]
fn a_pass_can_depend_on_the_response_and_grow_too_old() {
    let passes = json!({"field": "json:/result", "equals": "green"});
    let scene = Scene::new(&check(json!({"passes": passes})));
    for body in [r#"{"result": "red"}"#, "not JSON"] {
        assert_eq!(scene.passes(&format!("{PASS} {body}")).body, body);
        assert_refused(&scene, "there is none");
    }
    scene.passes(&format!(r#"{PASS} {{"result": "green"}}"#));
    scene.bind(&check(json!({"maxAgeSeconds": 3600})));
    scene.passes(PUBLISH);
    scene.bind(&check(json!({"maxAgeSeconds": 1})));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_refused(&scene, "none that is recent");
}

#[test]
fn long_numbers_are_different_subjects() {
    let params = json!({"checks": {"hosts": ["ci.test"]}, "publishes": {"hosts": ["registry.test"]}, "subject": "json:/build"});
    let scene = Scene::new(&[guard("requireCheck", params)]);
    scene.passes(r#"POST http://ci.test/ {"build": 25000000000000000001}"#);
    scene.denies(
        r#"POST http://registry.test/ {"build": 25000000000000000002}"#,
        "403 check-required",
    );
    scene.passes(r#"POST http://registry.test/ {"build": 25000000000000000001}"#);
}
