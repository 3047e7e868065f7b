//! A server is killed, stopped or partitioned, or the database restarts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;

use super::{Fleet, GET, LIMITED, POST, StopOnDrop, approval, limit, names};
use crate::guards::fixture::{exchange, registration};
use crate::lab::eventually;
use crate::lab::server::connect;

const DELETE: &str = "DELETE http://a.test/?slow";

#[test]
fn a_killed_servers_requests_still_count_and_lost_history_is_marked_incomplete() {
    let Some(mut fleet) = Fleet::new(&[limit(3), approval()]) else { return };
    fleet.fixture.passes(POST);
    let id = fleet.fixture.approve(DELETE);
    let _running =
        ["POST http://a.test/?slow", DELETE].map(|line| fleet.fixture.start_at_origin(line));
    // This container has no guards, so its requests do not wait for the database.
    assert_eq!(
        fleet
            .fixture
            .server
            .register("loose", registration(&[]))
            .exchange(POST, "", b"")
            .unwrap()
            .status,
        200
    );
    fleet.swap();
    fleet.b.process.signal(Signal::KILL);

    fleet.fixture.passes(POST);
    fleet.fixture.denies(POST, LIMITED);
    assert_ne!(fleet.fixture.ask(DELETE), id);
    assert_eq!(
        fleet.c.get("/containers/box/history?state=unknown&kind=request")["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(names(&fleet.c, "hosts", "name"), ["b", "c"]);
    let before = fleet.fixture.arrived();
    let unsure =
        fleet.c.register("loose", registration(&[limit(100)])).exchange(POST, "", b"").unwrap();
    assert_eq!((&*unsure.outcome(), fleet.fixture.arrived()), ("403 incomplete", before));
    assert!(
        fleet.audit().iter().any(|entry| entry["container"] == "loose" && entry["kind"] == "gap")
    );
}

#[test]
fn a_partitioned_server_denies_before_another_takes_over_and_then_rejoins() {
    let Some(Fleet { fixture, b, c, links, .. }) = &Fleet::new(&[]) else { return };
    let mut open = fixture.connect();
    assert_eq!(open.get("http://a.test/").status, 200);
    links[0].cut(true);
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
    assert_eq!(
        (&*open.get("http://a.test/").outcome(), fixture.arrived()),
        ("503 lease-lapsed", 2)
    );
    assert_eq!(
        fixture
            .server
            .try_call("PUT /containers/box/outbound-handler", json!({"handler": "respond"}))
            .status,
        503
    );

    links[0].cut(false);
    eventually(
        || fixture.server.try_call("GET /containers/box", json!(null)).status == 200,
        || "the host to join".into(),
    );
    assert_eq!(names(&fixture.server, "secrets", "name"), ["NEW"]);
    fixture.denies(GET, "403 no-http");
    c.call("DELETE /containers/box/outbound-handler", json!(null));
    fixture.passes(GET);
}

#[test]
fn a_lockdown_that_could_not_be_stored_applies_when_its_server_rejoins() {
    let Some(Fleet { fixture, c, links, .. }) = &Fleet::new(&[]) else { return };
    fixture.passes(GET);
    links[0].cut(true);
    assert_eq!(fixture.server.try_call("PUT /containers/box/lockdown", json!(null)).status, 503);
    eventually(|| names(c, "hosts", "name") == ["b", "c"], || "its removal".into());
    links[0].cut(false);
    eventually(
        || fixture.server.try_call("GET /containers/box", json!(null)).status == 200,
        || "the host to join".into(),
    );
    fixture.denies(GET, "403 locked-down");
    c.call("DELETE /containers/box/lockdown", json!(null));
    fixture.passes(GET);
}

#[test]
fn a_server_that_resumes_after_its_lease_expired_forwards_and_writes_nothing() {
    let Some(mut fleet) = Fleet::new(&[limit(2)]) else { return };
    let mut stale = fleet.fixture.connect();
    assert_eq!(exchange(&mut stale, POST).unwrap().status, 200);
    fleet.swap();
    fleet.b.process.signal(Signal::STOP);
    stale.send_head(POST, "Content-Length: 0\r\n").unwrap();
    fleet.fixture.passes(POST);
    fleet.b.process.signal(Signal::CONT);
    assert!(!stale.receive().is_ok_and(|received| received.status == 200));
    fleet.fixture.denies(POST, LIMITED);
    assert_eq!(fleet.fixture.arrived(), 2);
}

#[test]
fn a_database_crash_under_load_loses_no_acknowledged_change_and_exceeds_no_limit() {
    let Some(mut fleet) = Fleet::new(&[limit(150)]) else { return };
    let (is_over, acknowledged) = (&AtomicBool::new(false), &Mutex::new(Vec::new()));
    let Fleet { fixture, b, c, postgres, .. } = &mut fleet;
    std::thread::scope(|scope| {
        for (name, server) in [("b", &*b), ("c", &*c)] {
            let (mut api, proxy, credential) =
                (server.api(), fixture.server.proxy, server.credential_of("box"));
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
        let _end = StopOnDrop(is_over);
        let await_more = || {
            let wanted = acknowledged.lock().len() + 10;
            eventually(|| acknowledged.lock().len() >= wanted, || "changes".into());
        };
        await_more();
        postgres.crash();
        postgres.start(&fixture.lab);
        await_more();
        postgres.crash();
        fixture.server.process.wait_for_stderr("the lease has expired");
        postgres.start(&fixture.lab);
        await_more();
    });
    eventually(|| fixture.send(POST).outcome() == LIMITED, || "the limit".into());
    assert!((140..=150).contains(&fixture.arrived()), "{}", fixture.arrived());

    // Restarts the server, so that it knows only what the database holds.
    fleet.fixture = fleet.fixture.crash();
    let own = fleet.fixture.server.get("/containers/box")["secrets"].to_string();
    let stored = own + &json!(names(&fleet.fixture.server, "secrets", "name")).to_string();
    assert_eq!(
        acknowledged.lock().iter().find(|key| !stored.contains(&format!("\"{key}\""))),
        None
    );
    fleet.fixture.denies(POST, LIMITED);
    assert!(!fleet.audit().is_empty());
}

#[test]
fn a_server_denies_requests_while_it_cannot_read_the_shared_state() {
    let Some(Fleet { fixture, postgres, .. }) = &Fleet::new(&[]) else { return };
    let credential = fixture.server.credential_of("box");
    let get = || {
        exchange(&mut connect(fixture.server.proxy, credential.clone()), GET)
            .map(|received| received.outcome())
            .unwrap_or_default()
    };
    for (fault, message, fix) in [
        (
            "UPDATE format SET version = version + 1",
            "from a newer release",
            "UPDATE format SET version = version - 1",
        ),
        (
            "WITH next AS (UPDATE fleet SET generation = generation + 1 RETURNING generation)
            INSERT INTO records SELECT 'tokens', 'odd', 'not JSON', generation FROM next",
            "cannot apply the changes of other servers",
            "DELETE FROM records WHERE key = 'odd'",
        ),
    ] {
        postgres.query(&fixture.lab, &format!("SET search_path = outbound; {fault}"));
        fixture.server.process.wait_for_stderr(message);
        eventually(|| get() == "503 lease-lapsed", || message.into());
        let before = fixture.arrived();
        assert_eq!((&*get(), fixture.arrived()), ("503 lease-lapsed", before));
        postgres.query(&fixture.lab, &format!("SET search_path = outbound; {fix}"));
        eventually(|| get() == "200", || fix.into());
    }
}
