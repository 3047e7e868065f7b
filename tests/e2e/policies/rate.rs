//! `rateLimit`.

use std::time::Duration;

use serde_json::{Value, json};

use super::guard;
use super::scene::{Scene, exchange, registration};
use crate::lab::Lab;
use crate::lab::wire::Received;

const POST: &str = "POST http://a.test/";
const SLOW: &str = "POST http://a.test/?slow";
const FAIL: &str = "POST http://a.test/?fail";
const LIMITED: &str = "429 rate-limited";

fn limit(params: Value) -> [Value; 1] {
    [guard("rateLimit", params)]
}

#[test]
fn of_a_hundred_racing_requests_exactly_ten_reach_the_origin() {
    for (count, line) in [("attempts", POST), ("successes", SLOW)] {
        let scene = Scene::new(&limit(json!({"limit": 10, "windowSeconds": 3600, "count": count})));
        assert_eq!(scene.race(100, line), "10 of 200, 90 of 429 rate-limited", "{count}");
        assert_eq!(scene.arrived(), 10);
        scene.crash().denies(POST, LIMITED);
    }
}

#[test]
fn a_failure_gives_its_share_back_only_where_successes_are_counted() {
    let lab = Lab::new();
    lab.route("down.test", ([127, 0, 0, 1], 1).into());
    let scene = Scene::in_lab(lab, &limit(json!({"limit": 10, "count": "successes"})));
    assert_eq!(
        scene.race(30, "POST http://a.test/?slow&fail"),
        "20 of 429 rate-limited, 10 of 500"
    );
    assert_eq!(scene.send("POST http://down.test/").status, 502);
    let scene = scene.crash();
    assert_eq!(scene.race(30, POST), "10 of 200, 20 of 429 rate-limited");

    // Ten failed, one was not sent and ten succeeded. Denials are no attempts.
    scene.bind(&limit(json!({"limit": 22})));
    scene.passes(FAIL);
    scene.denies(POST, LIMITED);
}

#[test]
fn a_request_whose_outcome_was_lost_still_counts() {
    let scene = Scene::new(&limit(json!({"limit": 3, "count": "successes"})));
    drop(scene.start_at_origin(SLOW));
    let _running = scene.start_at_origin(SLOW);
    let scene = scene.crash();
    scene.passes(POST);
    scene.denies(POST, LIMITED);
    let unknown = scene.host.get("/containers/box/history?state=unknown&kind=request");
    assert_eq!(unknown["items"].as_array().unwrap().len(), 2, "{unknown}");
}

#[test]
fn kills_under_load_never_let_more_through_than_the_limit() {
    let mut scene = Scene::new(&limit(json!({"limit": 200, "count": "successes"})));
    for answers in [1, 10, 20, 30] {
        scene = scene.crash_under_load(&[POST; 8], answers);
    }
    scene.race(100, POST);
    scene.race(100, POST);
    scene.denies(POST, LIMITED);
    // Each kill can waste the share of the eight that were on their way.
    assert!((200 - 4 * 8..=200).contains(&scene.arrived()), "{}", scene.arrived());
}

#[test]
fn a_rule_that_is_new_or_changed_counts_what_came_before_it() {
    let scene = Scene::new(&[]);
    for line in [POST, POST, "GET http://a.test/", "POST http://b.test/"] {
        scene.passes(line);
    }
    scene.bind(&limit(json!({"limit": 4, "methods": ["POST"]})));
    scene.passes(POST);
    scene.denies(POST, LIMITED);
    scene.passes("GET http://a.test/");

    let scene = scene.crash();
    scene.bind(&[]);
    scene.passes(POST);
    let [mut narrowed] = limit(json!({"limit": 7, "windowSeconds": 3600}));
    narrowed["match"] = json!({"hosts": ["a.test"]});
    scene.bind(&[narrowed]);
    scene.passes(POST);
    scene.denies(POST, LIMITED);
    scene.passes("POST http://b.test/");
}

#[test]
fn a_rule_that_is_bound_while_requests_run_counts_them() {
    let scene = Scene::new(&[]);
    let _running = [SLOW; 2].map(|line| scene.start_at_origin(line));
    scene.bind(&limit(json!({"limit": 3, "count": "successes"})));
    let scene = scene.crash();
    scene.passes(POST);
    scene.denies(POST, LIMITED);
}

#[test]
fn a_history_with_a_gap_is_never_taken_for_a_low_count() {
    let scene = Scene::new(&[]);
    scene.passes(POST);
    let scene = scene.crash();
    scene.bind(&limit(json!({"limit": 10})));
    let refused = scene.send(POST);
    assert_eq!((&refused.json()["error"]["code"], scene.arrived()), (&json!("incomplete"), 1));
    scene.bind(&[]);
    scene.passes(POST);
}

#[test]
fn a_budget_belongs_to_one_container_and_outlives_its_registration() {
    let guards = limit(json!({"limit": 1}));
    let scene = Scene::new(&guards);
    scene.passes(POST);
    scene.host.call("PUT /containers/box", registration(&guards));
    scene.denies(POST, LIMITED);
    let mut other = scene.host.register("other", registration(&guards));
    assert_eq!(exchange(&mut other, POST).unwrap().status, 200);
    scene.host.call("DELETE /containers/box", Value::Null);
    scene.host.call("PUT /containers/box", registration(&guards));
    scene.crash().passes(POST);
}

#[test]
fn there_is_room_again_when_retry_after_says() {
    let scene = Scene::new(&limit(json!({"limit": 1, "windowSeconds": 3600})));
    scene.passes(POST);
    let retry_after =
        |received: Received| received.header("retry-after").parse::<u64>().unwrap_or_default();
    assert!((3400..=3601).contains(&retry_after(scene.denies(POST, LIMITED))));
    scene.bind(&limit(json!({"limit": 1, "windowSeconds": 2})));
    let refused = (0..10).map(|_| scene.send(POST)).find(|received| received.status == 429);
    std::thread::sleep(Duration::from_secs(retry_after(refused.unwrap())));
    scene.passes(POST);
}

#[test]
fn a_budget_of_bytes_holds_in_a_race_and_for_a_body_of_unknown_length() {
    let scene = Scene::new(&limit(json!({"limit": 1050, "sum": "bytes"})));
    let upload = |length: usize| format!("{POST} {}", "x".repeat(length));
    assert_eq!(scene.race(40, &upload(100)), "10 of 200, 30 of 429 rate-limited");
    let scene = scene.crash();
    let chunked = |length: usize| {
        let mut wire = scene.connect();
        wire.send_head(POST, "Transfer-Encoding: chunked\r\n").unwrap();
        wire.send(format!("{}0\r\n\r\n", "1\r\nx\r\n".repeat(length)).as_bytes()).unwrap();
        (wire.receive().unwrap().status, scene.arrived())
    };
    assert_eq!([chunked(51), chunked(30)], [(429, 10), (200, 11)]);
    let scene = scene.crash();
    scene.denies(&upload(21), LIMITED);
    scene.passes(&upload(20));
    scene.denies(&upload(1), LIMITED);
    scene.denies("CONNECT db.test:5432", "403 unmeasurable");
}

#[test]
fn a_budget_of_a_field_rounds_up_and_refuses_what_it_cannot_read() {
    let budget = |most: u32| limit(json!({"limit": most, "sum": "json:/amount"}));
    let scene = Scene::new(&budget(100));
    let pay = |amount: &str| format!(r#"{POST} {{"amount": {amount}}}"#);
    assert_eq!(scene.race(20, &pay("29.5")), "3 of 200, 17 of 429 rate-limited");
    for amount in ["-5", "null", "1e99", r#"1, "amount": 1000"#] {
        scene.denies(&pay(amount), "403 unmeasurable");
    }
    let scene = scene.crash();
    scene.bind(&budget(101));
    scene.denies(&pay("12"), LIMITED);
    scene.passes(&pay("11"));
}
