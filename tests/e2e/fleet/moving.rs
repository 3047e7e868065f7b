//! A container goes where its traffic arrives, and takes its past along.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{Ending, Fleet, GET, LIMITED, POST, approval, limit, names};
use crate::lab::eventually;
use crate::lab::host::connect;
use crate::policies::guard;
use crate::policies::scene::exchange;

#[test]
fn its_ca_overrides_taint_budget_and_approvals_move_with_it() {
    let taint = guard("taint", json!({"sources": [{"hosts": ["crm.test"]}], "then": "deny"}));
    let Some(mut fleet) = Fleet::new(&[limit(3), approval(), taint]) else { return };
    fleet.c.call("PUT /containers/box/denied-hosts", json!(["shut.test"]));
    let before = fleet.c.get("/containers/box");
    fleet.scene.passes(POST);
    let [spent, unspent] = ["DELETE http://a.test/1", "DELETE http://a.test/2"];
    let first = fleet.scene.approve(spent);
    fleet.scene.approve(unspent);
    fleet.scene.passes(spent);
    let mut running = fleet.scene.start_at_origin("POST http://a.test/?slow");

    fleet.swap();
    fleet.scene.passes(POST);
    fleet.scene.gate.open();
    assert_eq!(running.receive().unwrap().outcome(), "503 moved");
    let after = fleet.c.get("/containers/box");
    assert_eq!((&after["host"], &after["caPem"]), (&json!("b"), &before["caPem"]));
    fleet.scene.denies(POST, LIMITED);
    fleet.scene.denies("GET http://shut.test/", "403 host-denied");
    assert_ne!(fleet.scene.ask(spent), first);
    fleet.scene.passes(unspent);
    fleet.scene.passes("GET http://crm.test/");
    assert_eq!(
        fleet.c.get("/containers/box/history?state=unknown&kind=request")["items"][0]["method"],
        "POST"
    );

    fleet.swap();
    fleet.scene.denies(GET, "403 tainted");
}

#[test]
fn under_load_on_all_hosts_no_limit_is_overspent_and_no_approval_used_twice() {
    let Some(fleet) = Fleet::new(&[limit(300), approval()]) else { return };
    let Fleet { scene, b, c, .. } = &fleet;
    let (credential, is_over) = (b.credential_of("box"), &AtomicBool::new(false));
    scene.approve("DELETE http://a.test/");
    let limited = [(); 3].map(|()| AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (host, limited) in [&scene.host, b, c].into_iter().zip(&limited) {
            for line in [POST, POST, "DELETE http://a.test/"] {
                let (proxy, credential) = (host.proxy, &credential);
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
        let _end = Ending(is_over);
        eventually(
            || limited.iter().all(|limited| limited.load(SeqCst)),
            || format!("every host to have had it: {limited:?}, {}", scene.arrived()),
        );
    });
    let count =
        |method: &str| scene.origin.seen().iter().filter(|seen| seen.0.method == method).count();
    // A move can waste the share of those that were on their way.
    assert!(
        (250..=300).contains(&count("POST")) && count("DELETE") <= 1,
        "{} and {}",
        count("POST"),
        count("DELETE")
    );
    scene.denies(POST, LIMITED);
    let admitted = fleet
        .audit()
        .into_iter()
        .filter(|entry| entry["method"] == "POST" && entry["state"] == "pending");
    assert!(admitted.count() >= count("POST"));
}

#[test]
fn a_host_that_is_stopped_frees_its_containers_and_loses_nothing() {
    let Some(mut fleet) = Fleet::new(&[]) else { return };
    fleet.scene.passes(POST);
    fleet.swap();
    fleet.b.process.signal(Signal::SIGTERM);
    assert!(fleet.b.process.finish().status.success());
    assert_eq!(names(&fleet.c, "hosts", "name"), ["b", "c"]);
    fleet.scene.bind(&[limit(2)]);
    fleet.scene.passes(POST);
    fleet.scene.denies(POST, LIMITED);
    assert_eq!(fleet.c.get("/containers/box/history?kind=gap")["items"], json!([]));
}
