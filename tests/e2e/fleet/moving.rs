//! A container moves, with its history, to the server that receives its traffic.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use serde_json::json;

use super::{Fleet, GET, LIMITED, POST, StopOnDrop, approval, limit, names};
use crate::guards::fixture::exchange;
use crate::guards::guard;
use crate::lab::eventually;
use crate::lab::server::connect;

#[test]
fn the_ca_overrides_taint_budget_and_approvals_move_with_the_container() {
    let taint = guard("taint", json!({"sources": [{"hosts": ["crm.test"]}], "then": "deny"}));
    let Some(mut fleet) = Fleet::new(&[limit(3), approval(), taint]) else { return };
    fleet.c.call("PUT /containers/box/denied-hosts", json!(["shut.test"]));
    let before = fleet.c.get("/containers/box");
    fleet.fixture.passes(POST);
    let [spent, unspent] = ["DELETE http://a.test/1", "DELETE http://a.test/2"];
    let first = fleet.fixture.approve(spent);
    fleet.fixture.approve(unspent);
    fleet.fixture.passes(spent);
    let mut running = fleet.fixture.start_at_origin("POST http://a.test/?slow");

    fleet.swap();
    fleet.fixture.passes(POST);
    fleet.fixture.gate.open();
    assert_eq!(running.receive().unwrap().outcome(), "503 moved");
    let after = fleet.c.get("/containers/box");
    assert_eq!((&after["host"], &after["caPem"]), (&json!("b"), &before["caPem"]));
    fleet.fixture.denies(POST, LIMITED);
    fleet.fixture.denies("GET http://shut.test/", "403 host-denied");
    assert_ne!(fleet.fixture.ask(spent), first);
    fleet.fixture.passes(unspent);
    fleet.fixture.passes("GET http://crm.test/");
    assert_eq!(
        fleet.c.get("/containers/box/history?state=unknown&kind=request")["items"][0]["method"],
        "POST"
    );

    fleet.swap();
    fleet.fixture.denies(GET, "403 tainted");
}

#[test]
fn under_load_on_all_servers_no_limit_is_exceeded_and_no_approval_is_used_twice() {
    let Some(fleet) = Fleet::new(&[limit(300), approval()]) else { return };
    let Fleet { fixture, b, c, .. } = &fleet;
    let (credential, is_over) = (b.credential_of("box"), &AtomicBool::new(false));
    fixture.approve("DELETE http://a.test/");
    let limited = [(); 3].map(|()| AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (server, limited) in [&fixture.server, b, c].into_iter().zip(&limited) {
            for line in [POST, POST, "DELETE http://a.test/"] {
                let (proxy, credential) = (server.proxy, &credential);
                scope.spawn(move || {
                    for _ in (0..5000).take_while(|_| !is_over.load(SeqCst)) {
                        let answer = exchange(&mut connect(proxy, credential.clone()), line);
                        limited.fetch_or(
                            answer.is_ok_and(|received| received.outcome() == LIMITED),
                            SeqCst,
                        );
                        std::thread::sleep(std::time::Duration::from_millis(20));
                    }
                });
            }
        }
        let _end = StopOnDrop(is_over);
        eventually(
            || limited.iter().all(|limited| limited.load(SeqCst)),
            || format!("every host to have had it: {limited:?}, {}", fixture.arrived()),
        );
    });
    let count =
        |method: &str| fixture.origin.seen().iter().filter(|seen| seen.0.method == method).count();
    // Requests in flight during a move can count against the limit without arriving.
    assert!(
        (250..=300).contains(&count("POST")) && count("DELETE") <= 1,
        "{} and {}",
        count("POST"),
        count("DELETE")
    );
    fixture.denies(POST, LIMITED);
    let admitted = fleet
        .audit()
        .into_iter()
        .filter(|entry| entry["method"] == "POST" && entry["state"] == "pending");
    assert!(admitted.count() >= count("POST"));
}

#[test]
fn a_stopped_server_releases_its_containers_and_loses_nothing() {
    let Some(mut fleet) = Fleet::new(&[]) else { return };
    fleet.fixture.passes(POST);
    fleet.swap();
    fleet.b.process.signal(Signal::TERM);
    assert!(fleet.b.process.finish().status.success());
    assert_eq!(names(&fleet.c, "hosts", "name"), ["b", "c"]);
    fleet.fixture.bind(&[limit(2)]);
    fleet.fixture.passes(POST);
    fleet.fixture.denies(POST, LIMITED);
    assert_eq!(fleet.c.get("/containers/box/history?kind=gap")["items"], json!([]));
}
