//! All four as guards of one container.

use serde_json::{Value, json};

use super::guard;
use super::scene::{Scene, tally};
use crate::lab::wire::Received;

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

fn published(scene: &Scene) -> usize {
    scene.origin.seen().iter().filter(|seen| seen.0.method == "PUT").count()
}

#[test]
fn each_has_its_say_with_a_kill_after_every_step() {
    let scene = Scene::new(&all_four(1, 0));
    scene.denies(&publish(1), "403 check-required");
    scene.passes(CHECK);
    let scene = scene.crash();
    let [_, second] = [1, 2].map(|number| scene.approve(&publish(number)));
    let scene = scene.crash();
    scene.passes(&publish(1));
    let scene = scene.crash();
    scene.denies(&publish(2), "429 rate-limited");
    scene.bind(&all_four(2, 0));
    scene.passes(READ);
    let scene = scene.crash();
    scene.denies(&publish(2), "403 tainted");
    assert_eq!(scene.state_of(&second), "granted");
    scene.bind(&all_four(2, 0)[1..]);
    scene.passes(&publish(2));
}

#[test]
fn in_either_order_a_race_spends_as_many_approvals_as_the_limit_lets_through() {
    let mut guards = all_four(10, 0);
    for _ in 0..2 {
        let scene = Scene::new(&guards);
        scene.passes(CHECK);
        let lines: Vec<_> = (0..40).map(publish).collect();
        let ids: Vec<_> = lines.iter().map(|line| scene.approve(line)).collect();
        let outcomes = tally(scene.race_all(&lines).iter().map(Received::outcome));
        assert_eq!((&*outcomes, published(&scene)), ("10 of 200, 30 of 429 rate-limited", 10));
        let scene = scene.crash();
        let states = ids.iter().map(|id| scene.state_of(id).as_str().unwrap().to_owned());
        assert_eq!(tally(states), "30 of granted, 10 of spent");
        guards.reverse();
    }
}

#[test]
fn kills_under_load_let_no_approval_work_twice_and_no_more_through_than_the_limit() {
    let mut scene = Scene::new(&all_four(20, 0));
    scene.passes(CHECK);
    let lines: Vec<_> =
        (0..32).map(|number| format!("PUT http://registry.test/v1?{number}")).collect();
    lines.iter().for_each(|line| drop(scene.approve(line)));
    for end in [4, 8, 12] {
        scene = scene.crash_under_load(&lines[..end], 2);
    }
    lines.iter().for_each(|line| drop(scene.send(line)));
    scene.denies(&lines[31], "429 rate-limited");
    let mut targets = scene.origin.targets();
    targets.sort();
    assert!(targets.is_sorted_by(|one, next| one < next), "{targets:?}");
    assert!((8..=20).contains(&published(&scene)), "{targets:?}");
}

#[test]
fn what_happens_while_a_publish_waits_for_its_approval_still_stops_it() {
    for (meanwhile, status) in
        [("GET http://web.test/", 200), (READ, 403), ("POST http://ci.test/v1?fail", 403)]
    {
        let scene = Scene::new(&all_four(1, 100));
        scene.passes(CHECK);
        let (mut waiting, id) = (scene.start(&publish(1)), scene.pending());
        scene.denies(&publish(2), "429 rate-limited");
        scene.passes(meanwhile);
        scene.decide(&id, "grant");
        assert_eq!(waiting.receive().unwrap().status, status, "{meanwhile}");
        if status == 403 {
            // It has cost neither the approval nor the budget.
            assert_eq!((published(&scene), scene.state_of(&id)), (0, json!("granted")));
            scene.bind(&all_four(1, 0)[2..]);
            scene.passes(&publish(1));
        }
    }
}
