//! Attempts to make a request do more than a rule accounts for.

use serde_json::json;

use super::{guarded, rate_limit};
use crate::lab::Lab;

#[test]
fn a_count_and_a_byte_budget_on_the_same_requests_both_hold() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let [bytes, count] =
        [json!({"limit": 130, "sum": "bytes"}), json!({"limit": 50})].map(rate_limit);
    for (id, guards) in [("a", json!([bytes, count])), ("b", json!([count, bytes]))] {
        let mut client = server.register(id, guarded(guards));
        let statuses =
            [(); 3].map(|()| client.exchange("POST http://a.test/", "", &[0; 60]).unwrap().status);
        assert_eq!(statuses, [200, 200, 429]);
    }
    assert_eq!(origin.seen().len(), 4);
}

#[test]
fn an_ambiguous_amount_is_refused() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut client = server
        .register("box", guarded(json!([rate_limit(json!({"limit": 9, "sum": "json:/amount"}))])));
    let mut pay = |query: &str, kind: &str| {
        let body = br#"{"amount":1,"x":"&amount=1000&"}"#;
        client
            .exchange(
                &format!("POST http://a.test/{query}"),
                &format!("Content-Type: {kind}\r\n"),
                body,
            )
            .unwrap()
            .outcome()
    };
    assert_eq!(pay("", "application/x-www-form-urlencoded"), "403 unmeasurable");
    assert_eq!(pay("?amount=1000", "application/json"), "403 unmeasurable");
    assert_eq!(
        (pay("", "application/json; charset=utf-8"), origin.seen().len()),
        ("200".into(), 1)
    );
}

#[test]
fn an_approval_does_not_cover_a_method_override_or_another_encoding() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut client = server.register("box", guarded(json!([{"handler": "requireApproval"}])));
    let mut send =
        |headers: &str| client.exchange("POST http://a.test/", headers, b"body").unwrap().status;
    assert_eq!(send(""), 403);
    let id = server.get("/approvals")["items"][0]["id"].take();
    server.call(&format!("POST /approvals/{}", id.as_str().unwrap()), json!({"decision": "grant"}));
    assert_eq!(
        ["X-HTTP-Method-Override: DELETE\r\n", "Content-Encoding: br\r\n", ""].map(send),
        [403, 403, 200]
    );
    assert!(server.get("/approvals").to_string().contains("POST (x-http-method-override: DELETE)"));
    assert_eq!(origin.seen().len(), 1);
}
