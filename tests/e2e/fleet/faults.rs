//! A host is killed, stopped or cut off, and the database restarts.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::json;

use super::{Ending, Fleet, GET, LIMITED, POST, approval, limit, names};
use crate::lab::eventually;
use crate::lab::host::connect;
use crate::policies::scene::{exchange, registration};

const DELETE: &str = "DELETE http://a.test/?slow";

#[test]
fn what_a_killed_host_admitted_counts_on_the_next_and_what_it_may_have_lost_is_incomplete() {
    let Some(mut fleet) = Fleet::new(&[limit(3), approval()]) else { return };
    fleet.scene.passes(POST);
    let id = fleet.scene.approve(DELETE);
    let _running =
        ["POST http://a.test/?slow", DELETE].map(|line| fleet.scene.start_at_origin(line));
    // Its requests do not wait for the database.
    assert_eq!(
        fleet
            .scene
            .host
            .register("loose", registration(&[]))
            .exchange(POST, "", b"")
            .unwrap()
            .status,
        200
    );
    fleet.swap();
    fleet.b.process.signal(Signal::SIGKILL);

    fleet.scene.passes(POST);
    fleet.scene.denies(POST, LIMITED);
    assert_ne!(fleet.scene.ask(DELETE), id);
    assert_eq!(
        fleet.c.get("/containers/box/history?state=unknown&kind=request")["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(names(&fleet.c, "hosts", "name"), ["b", "c"]);
    let before = fleet.scene.arrived();
    let unsure =
        fleet.c.register("loose", registration(&[limit(100)])).exchange(POST, "", b"").unwrap();
    assert_eq!((&*unsure.outcome(), fleet.scene.arrived()), ("403 incomplete", before));
    assert!(
        fleet.audit().iter().any(|entry| entry["container"] == "loose" && entry["kind"] == "gap")
    );
}

#[test]
fn a_host_that_is_cut_off_denies_before_another_takes_over_and_then_joins_again() {
    let Some(Fleet { scene, b, c, cables, .. }) = &Fleet::new(&[]) else { return };
    let mut open = scene.connect();
    assert_eq!(open.get("http://a.test/").status, 200);
    cables[0].cut(true);
    assert_eq!(open.get("http://a.test/").status, 200, "it needs no database");

    let secret = json!({"value": "long-enough", "hosts": ["a.test"]});
    std::thread::scope(|scope| {
        let mut api = c.api();
        scope.spawn(move || {
            assert_eq!(
                api.exchange("PUT /v1/secrets/NEW", "", secret.to_string().as_bytes())
                    .unwrap()
                    .status,
                200
            )
        });
        b.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    });
    assert_eq!((&*open.get("http://a.test/").outcome(), scene.arrived()), ("503 lease-lapsed", 2));
    assert_eq!(
        scene
            .host
            .try_call("PUT /containers/box/outbound-handler", json!({"handler": "respond"}))
            .status,
        503
    );

    cables[0].cut(false);
    eventually(
        || scene.host.try_call("GET /containers/box", json!(null)).status == 200,
        || "the host to join".into(),
    );
    assert_eq!(names(&scene.host, "secrets", "name"), ["NEW"]);
    scene.denies(GET, "403 no-http");
    c.call("DELETE /containers/box/outbound-handler", json!(null));
    scene.passes(GET);
}

#[test]
fn a_lockdown_that_could_not_be_stored_holds_when_its_host_joins_again() {
    let Some(Fleet { scene, c, cables, .. }) = &Fleet::new(&[]) else { return };
    scene.passes(GET);
    cables[0].cut(true);
    assert_eq!(scene.host.try_call("PUT /containers/box/lockdown", json!(null)).status, 503);
    eventually(|| names(c, "hosts", "name") == ["b", "c"], || "its removal".into());
    cables[0].cut(false);
    eventually(
        || scene.host.try_call("GET /containers/box", json!(null)).status == 200,
        || "the host to join".into(),
    );
    scene.denies(GET, "403 locked-down");
    c.call("DELETE /containers/box/lockdown", json!(null));
    scene.passes(GET);
}

#[test]
fn a_host_that_wakes_after_its_lease_lets_nothing_through_and_writes_nothing() {
    let Some(mut fleet) = Fleet::new(&[limit(2)]) else { return };
    let mut stale = fleet.scene.connect();
    assert_eq!(exchange(&mut stale, POST).unwrap().status, 200);
    fleet.swap();
    fleet.b.process.signal(Signal::SIGSTOP);
    stale.send_head(POST, "Content-Length: 0\r\n").unwrap();
    fleet.scene.passes(POST);
    fleet.b.process.signal(Signal::SIGCONT);
    assert!(!stale.receive().is_ok_and(|received| received.status == 200));
    fleet.scene.denies(POST, LIMITED);
    assert_eq!(fleet.scene.arrived(), 2);
}

#[test]
fn a_crash_of_the_database_under_load_loses_no_acknowledged_change_and_overspends_nothing() {
    let Some(mut fleet) = Fleet::new(&[limit(150)]) else { return };
    let (is_over, acknowledged) = (&AtomicBool::new(false), &Mutex::new(Vec::new()));
    let Fleet { scene, b, c, postgres, .. } = &mut fleet;
    std::thread::scope(|scope| {
        for (name, host) in [("b", &*b), ("c", &*c)] {
            let (mut api, proxy, credential) =
                (host.api(), scene.host.proxy, host.credential_of("box"));
            let rounds = move || {
                (0..3000)
                    .take_while(|_| !is_over.load(SeqCst))
                    .inspect(|_| std::thread::sleep(std::time::Duration::from_millis(30)))
            };
            scope.spawn(move || {
                rounds().for_each(|_| drop(exchange(&mut connect(proxy, credential.clone()), POST)))
            });
            scope.spawn(move || {
                for round in rounds() {
                    let (secret, key) = (
                        json!({"value": "long-enough", "hosts": ["a.test"]}).to_string(),
                        format!("{name}{round}"),
                    );
                    let owner = ["", "/containers/box"][round % 2];
                    if api
                        .exchange(&format!("PUT /v1{owner}/secrets/{key}"), "", secret.as_bytes())
                        .unwrap()
                        .status
                        < 300
                    {
                        acknowledged.lock().push(key);
                    }
                }
            });
        }
        let _end = Ending(is_over);
        let await_more = || {
            let wanted = acknowledged.lock().len() + 10;
            eventually(|| acknowledged.lock().len() >= wanted, || "changes".into());
        };
        await_more();
        postgres.crash();
        postgres.start(&scene.lab);
        await_more();
        postgres.crash();
        scene.host.process.wait_until_told("the lease has lapsed");
        postgres.start(&scene.lab);
        await_more();
    });
    eventually(|| scene.send(POST).outcome() == LIMITED, || "the limit".into());
    assert!((140..=150).contains(&scene.arrived()), "{}", scene.arrived());

    // By a host that has only the database to go by.
    fleet.scene = fleet.scene.crash();
    let own = fleet.scene.host.get("/containers/box")["secrets"].to_string();
    let stored = own + &json!(names(&fleet.scene.host, "secrets", "name")).to_string();
    assert_eq!(
        acknowledged.lock().iter().find(|key| !stored.contains(&format!("\"{key}\""))),
        None
    );
    fleet.scene.denies(POST, LIMITED);
    assert!(!fleet.audit().is_empty());
}

#[test]
fn a_host_that_cannot_read_what_is_shared_stops_deciding_until_it_can() {
    let Some(Fleet { scene, postgres, .. }) = &Fleet::new(&[]) else { return };
    let credential = scene.host.credential_of("box");
    let get = || {
        exchange(&mut connect(scene.host.proxy, credential.clone()), GET)
            .map(|received| received.outcome())
            .unwrap_or_default()
    };
    for (fault, told, mend) in [
        (
            "UPDATE format SET version = version + 1",
            "from a newer release",
            "UPDATE format SET version = version - 1",
        ),
        (
            "WITH next AS (UPDATE fleet SET generation = generation + 1 RETURNING generation)
            INSERT INTO records SELECT 'tokens', 'odd', 'not JSON', generation FROM next",
            "cannot apply what others have changed",
            "DELETE FROM records WHERE key = 'odd'",
        ),
    ] {
        postgres.query(&scene.lab, &format!("SET search_path = outbound; {fault}"));
        scene.host.process.wait_until_told(told);
        eventually(|| get() == "503 lease-lapsed", || told.into());
        let before = scene.arrived();
        assert_eq!((&*get(), scene.arrived()), ("503 lease-lapsed", before));
        postgres.query(&scene.lab, &format!("SET search_path = outbound; {mend}"));
        eventually(|| get() == "200", || mend.into());
    }
}
