//! `rateLimit`.

use serde_json::{Value, json};

use super::fixture::{GuardFixture, exchange, registration};
use super::guard;
use crate::lab::Lab;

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
        let fixture =
            GuardFixture::new(&limit(json!({"limit": 10, "windowSeconds": 3600, "count": count})));
        assert_eq!(fixture.race(100, line), "10 of 200, 90 of 429 rate-limited", "{count}");
        assert_eq!(fixture.arrived(), 10);
        fixture.crash().denies(POST, LIMITED);
    }
}

#[test]
fn a_failure_is_refunded_only_when_counting_successes() {
    let lab = Lab::new();
    lab.route("down.test", ([127, 0, 0, 1], 1).into());
    let fixture = GuardFixture::in_lab(lab, &limit(json!({"limit": 10, "count": "successes"})));
    assert_eq!(
        fixture.race(30, "POST http://a.test/?slow&fail"),
        "20 of 429 rate-limited, 10 of 500"
    );
    assert_eq!(fixture.send("POST http://down.test/").status, 502);
    let fixture = fixture.crash();
    assert_eq!(fixture.race(30, POST), "10 of 200, 20 of 429 rate-limited");

    // Ten failed, one was not sent and ten succeeded. Denials do not count as attempts.
    fixture.bind(&limit(json!({"limit": 22})));
    fixture.passes(FAIL);
    fixture.denies(POST, LIMITED);
}

#[test]
fn a_request_whose_outcome_was_lost_still_counts() {
    let fixture = GuardFixture::new(&limit(json!({"limit": 3, "count": "successes"})));
    drop(fixture.start_at_origin(SLOW));
    let _running = fixture.start_at_origin(SLOW);
    let fixture = fixture.crash();
    fixture.passes(POST);
    fixture.denies(POST, LIMITED);
    let unknown = fixture.server.get("/containers/box/history?state=unknown&kind=request");
    assert_eq!(unknown["items"].as_array().unwrap().len(), 2, "{unknown}");
}

#[test]
fn kills_under_load_never_let_more_through_than_the_limit() {
    let mut fixture = GuardFixture::new(&limit(json!({"limit": 200, "count": "successes"})));
    for answers in [1, 10, 20, 30] {
        fixture = fixture.crash_under_load(&[POST; 8], answers);
    }
    fixture.race(100, POST);
    fixture.race(100, POST);
    fixture.denies(POST, LIMITED);
    // Each kill can lose eight requests in flight, which still count against the limit.
    assert!((200 - 4 * 8..=200).contains(&fixture.arrived()), "{}", fixture.arrived());
}

#[test]
fn a_new_or_changed_rule_counts_earlier_requests() {
    let fixture = GuardFixture::new(&[]);
    for line in [POST, POST, "GET http://a.test/", "POST http://b.test/"] {
        fixture.passes(line);
    }
    fixture.bind(&limit(json!({"limit": 4, "methods": ["POST"]})));
    fixture.passes(POST);
    fixture.denies(POST, LIMITED);
    fixture.passes("GET http://a.test/");

    let fixture = fixture.crash();
    fixture.bind(&[]);
    fixture.passes(POST);
    let [mut narrowed] = limit(json!({"limit": 7, "windowSeconds": 3600}));
    narrowed["match"] = json!({"hosts": ["a.test"]});
    fixture.bind(&[narrowed]);
    fixture.passes(POST);
    fixture.denies(POST, LIMITED);
    fixture.passes("POST http://b.test/");
}

#[test]
fn a_rule_that_is_bound_while_requests_run_counts_them() {
    let fixture = GuardFixture::new(&[]);
    let _running = [SLOW; 2].map(|line| fixture.start_at_origin(line));
    fixture.bind(&limit(json!({"limit": 3, "count": "successes"})));
    let fixture = fixture.crash();
    fixture.passes(POST);
    fixture.denies(POST, LIMITED);
}

#[test]
fn a_gap_in_the_history_denies_instead_of_undercounting() {
    let fixture = GuardFixture::new(&[]);
    fixture.passes(POST);
    let fixture = fixture.crash();
    fixture.bind(&limit(json!({"limit": 10})));
    let refused = fixture.send(POST);
    assert_eq!((&refused.json()["error"]["code"], fixture.arrived()), (&json!("incomplete"), 1));
    fixture.bind(&[]);
    fixture.passes(POST);
}

#[test]
fn a_budget_is_per_container_and_is_reset_only_by_deleting_it() {
    let guards = limit(json!({"limit": 1}));
    let fixture = GuardFixture::new(&guards);
    fixture.passes(POST);
    fixture.server.call("PUT /containers/box", registration(&guards));
    fixture.denies(POST, LIMITED);
    let mut other = fixture.server.register("other", registration(&guards));
    assert_eq!(exchange(&mut other, POST).unwrap().status, 200);
    fixture.server.call("DELETE /containers/box", Value::Null);
    fixture.server.call("PUT /containers/box", registration(&guards));
    fixture.crash().passes(POST);
}

#[test]
fn a_budget_of_bytes_holds_in_a_race_and_for_a_body_of_unknown_length() {
    let fixture = GuardFixture::new(&limit(json!({"limit": 1050, "sum": "bytes"})));
    let upload = |length: usize| format!("{POST} {}", "x".repeat(length));
    assert_eq!(fixture.race(40, &upload(100)), "10 of 200, 30 of 429 rate-limited");
    let fixture = fixture.crash();
    let chunked = |length: usize| {
        let mut client = fixture.connect();
        client.send_head(POST, "Transfer-Encoding: chunked\r\n").unwrap();
        client.send(format!("{}0\r\n\r\n", "1\r\nx\r\n".repeat(length)).as_bytes()).unwrap();
        (client.receive().unwrap().status, fixture.arrived())
    };
    assert_eq!([chunked(51), chunked(30)], [(429, 10), (200, 11)]);
    let fixture = fixture.crash();
    fixture.denies(&upload(21), LIMITED);
    fixture.passes(&upload(20));
    fixture.denies(&upload(1), LIMITED);
    fixture.denies("CONNECT db.test:5432", "403 unmeasurable");
}

#[test]
fn a_budget_of_a_field_rounds_up_and_refuses_what_it_cannot_read() {
    let budget = |most: u32| limit(json!({"limit": most, "sum": "json:/amount"}));
    let fixture = GuardFixture::new(&budget(100));
    let pay = |amount: &str| format!(r#"{POST} {{"amount": {amount}}}"#);
    assert_eq!(fixture.race(20, &pay("29.5")), "3 of 200, 17 of 429 rate-limited");
    for amount in ["-5", "null", "1e99", r#"1, "amount": 1000"#] {
        fixture.denies(&pay(amount), "403 unmeasurable");
    }
    let fixture = fixture.crash();
    fixture.bind(&budget(101));
    fixture.denies(&pay("12"), LIMITED);
    fixture.passes(&pay("11"));
}
