//! A full disk, a clock that jumps, and a handler that holds a history view too long.

use serde_json::json;

use super::{guarded, rate_limit};
use crate::handlers::{PROBE, PROBE_FUNCTIONS};
use crate::lab::disk::SmallDisk;
use crate::lab::{Lab, eventually, skip_without};

#[test]
fn a_full_disk_denies_requests_that_must_be_recorded_until_space_is_freed() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let disk = SmallDisk::new(&lab);
    let server = lab.serve();
    let mut client = server
        .register("box", guarded(json!([rate_limit(json!({"limit": 3, "count": "successes"}))])));
    assert_eq!(client.get("http://a.test/before").status, 200);

    disk.fill();
    for _ in 0..5 {
        assert_eq!(client.get("http://a.test/during").outcome(), "503 history-unwritable");
    }
    assert_eq!(server.try_call("POST /containers/box/events", json!({"name": "note"})).status, 503);

    disk.free();
    eventually(|| client.get("http://a.test/after").status == 200, || "recovery".into());
    drop(server);
    let server = lab.serve();
    let mut client = server.connect_as("box");
    assert_eq!([1, 2].map(|_| client.get("http://a.test/last").status), [200, 429]);
    assert_eq!(origin.targets(), ["/before", "/after", "/last"]);
    assert!(lab.shell("outbound audit verify --state-dir state").status.success());
}

#[test]
fn a_clock_jump_affects_neither_rate_windows_nor_approvals() {
    if skip_without(&["faketime"]) {
        return;
    }
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let library = lab.shell("faketime -m now printenv LD_PRELOAD").stdout;
    lab.write("offset", "+0");
    lab.export("LD_PRELOAD", library.trim())
        .export("FAKETIME_TIMESTAMP_FILE", lab.path("offset").to_str().unwrap())
        .export("FAKETIME_NO_CACHE", "1")
        .export("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let step = |offset: &str| {
        lab.write("next", offset);
        std::fs::rename(lab.path("next"), lab.path("offset")).unwrap();
    };
    let server = lab.serve();
    let window =
        |seconds| guarded(json!([rate_limit(json!({"limit": 1, "windowSeconds": seconds}))]));
    let mut long = server.register("long", window(3600));
    assert_eq!(long.get("http://a.test/first").status, 200);
    step("+10d");
    assert_eq!(long.get("http://a.test/early").status, 429);
    let log = server.get("/containers/long/history?kind=request");
    let day = |index: usize| log["items"][index]["time"].as_str().unwrap()[..10].to_owned();
    assert_ne!(day(0), day(1), "the host did not see the step");

    let mut short = server.register("short", window(1));
    let approval = json!({"handler": "requireApproval", "params": {"validSeconds": 2}});
    let mut asking = server.register("asking", guarded(json!([approval])));
    let mut write = || asking.exchange("POST http://a.test/write", "", b"").unwrap().outcome();
    assert_eq!(write(), "403 approval-required");
    let route =
        format!("/approvals/{}", server.get("/approvals")["items"][0]["id"].as_str().unwrap());
    server.call(&format!("POST {route}"), json!({"decision": "grant"}));
    assert_eq!(short.get("http://a.test/first").status, 200);
    step("-10d");
    eventually(|| short.get("http://a.test/second").status == 200, || "the window to pass".into());
    eventually(|| server.get(&route)["state"] == "expired", || "the approval to expire".into());
    assert_eq!(write(), "403 approval-required");

    step("+20d");
    drop(server);
    assert_eq!(lab.serve().connect_as("long").get("http://a.test/early").status, 429);
    assert_eq!(origin.targets(), ["/first", "/first", "/second"]);
}

#[test]
fn a_handler_that_holds_a_view_too_long_fails_and_the_next_request_is_served() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    lab.configure("limits.handlerCpuMs = 60000\npolicy.guards = [{ handler = 'rateLimit', params.limit = 9 }]");
    for (fault, outcome) in
        [("view-spin", "502 handler-trap"), ("view-wait", "502 invalid-argument")]
    {
        let script = format!(
            "{PROBE_FUNCTIONS}probed {fault} '' https://a.test/fault; status https://a.test/fine"
        );
        lab.run(&PROBE, &script).prints(&[outcome, "200"]).reports("view");
    }
    assert_eq!(origin.targets(), ["/fine"; 2]);
}

#[test]
fn losing_the_history_database_does_not_lift_any_rule() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let guards = [
        json!({"handler": "taint", "params": {"sources": {"hosts": ["b.test"]}}}),
        rate_limit(json!({"limit": 9})),
        rate_limit(json!({"limit": 9, "sum": "path:1"})),
    ];
    let server = lab.serve();
    for (index, guard) in guards.into_iter().enumerate() {
        server.register(&format!("box{index}"), guarded(json!([guard])));
    }
    drop(server);
    let outcomes = || {
        let server = lab.serve();
        [0, 1, 2]
            .map(|index| server.connect_as(&format!("box{index}")).get("http://a.test/1").outcome())
    };
    assert_eq!(outcomes(), ["200"; 3]);
    lab.shell("rm state/history.db*; outbound state recover --state-dir state");
    for _ in 0..2 {
        assert_eq!(outcomes(), ["403 tainted", "403 incomplete", "403 incomplete"]);
    }
    assert_eq!(origin.seen().len(), 3);
}
