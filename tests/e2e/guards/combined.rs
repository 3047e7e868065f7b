//! `taint`, `requireCheck`, `rateLimit` and `requireApproval` as guards of one container.

use serde_json::{Value, json};

use super::fixture::{GuardFixture, tally};
use super::guard;
use crate::lab::client::Received;

const READ: &str = "GET http://crm.test/";
const CHECK: &str = "POST http://ci.test/v1";

fn publish(number: usize) -> String {
    format!("PUT http://registry.test/v1 build {number}")
}

fn all_four(limit: usize, wait_seconds: u32) -> [Value; 4] {
    let [crm, ci, registry] =
        ["crm.test", "ci.test", "registry.test"].map(|host| json!({"hosts": [host]}));
    let of_registry = |handler: &str, params: Value| json!({"handler": handler, "params": params, "match": registry});
    [
        guard("taint", json!({"sources": crm, "except": ci})),
        guard("requireCheck", json!({"checks": ci, "publishes": registry, "subject": "path:1"})),
        of_registry("rateLimit", json!({"limit": limit, "count": "successes"})),
        of_registry("requireApproval", json!({"waitSeconds": wait_seconds})),
    ]
}

fn published(fixture: &GuardFixture) -> usize {
    fixture.origin.seen().iter().filter(|seen| seen.0.method == "PUT").count()
}

#[test]
fn each_guard_applies_with_a_crash_after_every_step() {
    let fixture = GuardFixture::new(&all_four(1, 0));
    fixture.denies(&publish(1), "403 check-required");
    fixture.passes(CHECK);
    let fixture = fixture.crash();
    let [_, second] = [1, 2].map(|number| fixture.approve(&publish(number)));
    let fixture = fixture.crash();
    fixture.passes(&publish(1));
    let fixture = fixture.crash();
    fixture.denies(&publish(2), "429 rate-limited");
    fixture.bind(&all_four(2, 0));
    fixture.passes(READ);
    let fixture = fixture.crash();
    fixture.denies(&publish(2), "403 tainted");
    assert_eq!(fixture.state_of(&second), "granted");
    fixture.bind(&all_four(2, 0)[1..]);
    fixture.passes(&publish(2));
}

#[test]
fn in_either_order_a_race_spends_as_many_approvals_as_the_limit_lets_through() {
    let mut guards = all_four(10, 0);
    for _ in 0..2 {
        let fixture = GuardFixture::new(&guards);
        fixture.passes(CHECK);
        let lines: Vec<_> = (0..40).map(publish).collect();
        let ids: Vec<_> = lines.iter().map(|line| fixture.approve(line)).collect();
        let outcomes = tally(fixture.race_all(&lines).iter().map(Received::outcome));
        assert_eq!((&*outcomes, published(&fixture)), ("10 of 200, 30 of 429 rate-limited", 10));
        let fixture = fixture.crash();
        let states = ids.iter().map(|id| fixture.state_of(id).as_str().unwrap().to_owned());
        assert_eq!(tally(states), "30 of granted, 10 of spent");
        guards.reverse();
    }
}

#[test]
fn kills_under_load_neither_reuse_an_approval_nor_exceed_the_limit() {
    let mut fixture = GuardFixture::new(&all_four(20, 0));
    fixture.passes(CHECK);
    let lines: Vec<_> =
        (0..32).map(|number| format!("PUT http://registry.test/v1?{number}")).collect();
    lines.iter().for_each(|line| drop(fixture.approve(line)));
    for end in [4, 8, 12] {
        fixture = fixture.crash_under_load(&lines[..end], 2);
    }
    lines.iter().for_each(|line| drop(fixture.send(line)));
    fixture.denies(&lines[31], "429 rate-limited");
    let mut targets = fixture.origin.targets();
    targets.sort();
    assert!(targets.is_sorted_by(|one, next| one < next), "{targets:?}");
    assert!((8..=20).contains(&published(&fixture)), "{targets:?}");
}

#[test]
fn a_taint_or_failed_check_stops_a_publish_that_is_waiting_for_approval() {
    for (meanwhile, status) in
        [("GET http://web.test/", 200), (READ, 403), ("POST http://ci.test/v1?fail", 403)]
    {
        let fixture = GuardFixture::new(&all_four(1, 100));
        fixture.passes(CHECK);
        let (mut waiting, id) = (fixture.start(&publish(1)), fixture.pending());
        fixture.denies(&publish(2), "429 rate-limited");
        fixture.passes(meanwhile);
        fixture.decide(&id, "grant");
        assert_eq!(waiting.receive().unwrap().status, status, "{meanwhile}");
        if status == 403 {
            // The denied request has spent neither the approval nor the budget.
            assert_eq!((published(&fixture), fixture.state_of(&id)), (0, json!("granted")));
            fixture.bind(&all_four(1, 0)[2..]);
            fixture.passes(&publish(1));
        }
    }
}
