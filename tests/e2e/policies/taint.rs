//! `taint`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::guard;
use super::scene::{Scene, exchange, registration};
use crate::lab::flows::{Flows, recording};
use crate::lab::{Lab, eventually};

const READ: &str = "GET http://crm.test/customers/1";
const GET: &str = "GET http://web.test/";
const POST: &str = "POST http://web.test/ text";
const TAINTED: &str = "403 tainted";

fn taint(then: &str) -> [Value; 1] {
    let sources = json!([
        {"hosts": ["crm.test"], "paths": ["/customers/*"]},
        {"actions": ["fs:read"], "paths": ["/data/*"]},
    ]);
    [guard("taint", json!({"sources": sources, "except": {"hosts": ["logs.test"]}, "then": then}))]
}

fn file_read(path: &str) -> Value {
    json!({"name": "fs:read", "resource": path})
}

#[test]
fn after_a_sensitive_read_nothing_leaves_but_for_the_exceptions() {
    let mut scene = Scene::new(&taint("deny"));
    for line in ["GET http://crm.test/help", GET, POST, READ] {
        scene.passes(line);
    }
    for _ in 0..2 {
        for line in [GET, POST, "POST http://crm.test/customers/1", "CONNECT db.test:5432"] {
            scene.denies(line, TAINTED);
        }
        scene.passes("POST http://logs.test/");
        scene = scene.crash();
    }
    scene.passes(READ);
    let mut other = scene.host.register("other", registration(&taint("deny")));
    assert_eq!(exchange(&mut other, POST).unwrap().status, 200);
}

#[test]
fn a_file_taints_once_a_trusted_source_has_reported_its_read() {
    let scene = Scene::new(&taint("deny"));
    let report = |scope: &str, path: &str| {
        let line = format!("POST /v1/containers/box/events {}", file_read(path));
        exchange(&mut scene.api_as(&format!("{scope}{}", path.len()), scope), &line).unwrap().status
    };
    assert_eq!([report("events", "/src/main.rs"), report("read", "/data/a")], [200, 403]);
    scene.passes(POST);
    assert_eq!(report("events", "/data/a"), 200);
    scene.crash().denies(POST, TAINTED);
}

#[test]
fn a_read_taints_however_it_ends_unless_it_was_denied() {
    let blocked = json!({"handler": "noHttp", "match": {"hosts": ["crm.test"]}});
    let scene = Scene::new(&[&taint("deny")[..], &[blocked]].concat());
    scene.denies(READ, "403 no-http");
    scene.passes(POST);
    scene.bind(&taint("deny"));
    scene.passes(&format!("{READ}?fail"));
    scene.denies(POST, TAINTED);

    let scene = Scene::new(&taint("deny"));
    let _running = scene.start_at_origin(&format!("{READ}?slow"));
    scene.denies(POST, TAINTED);
    scene.crash().denies(POST, TAINTED);
}

#[test]
fn another_spelling_of_a_source_taints_too() {
    let scene = Scene::new(&[]);
    for url in [
        "http://CRM.test./customers/1",
        "http://crm.test:8080/customers/1",
        "http://crm.test/%63ustomers/1",
        "http://crm.test/help/../customers/1",
        "http://crm.test//customers/1",
    ] {
        scene.host.call("DELETE /containers/box", Value::Null);
        scene.host.call("PUT /containers/box", registration(&taint("deny")));
        scene.passes(POST);
        scene.passes(&format!("GET {url}"));
        assert_eq!(scene.send(POST).outcome(), TAINTED, "{url}");
    }
}

#[test]
fn a_rule_that_is_bound_later_knows_of_the_read_or_that_it_cannot_know() {
    let scene = Scene::new(&[]);
    scene.passes(READ);
    scene.passes(POST);
    scene.bind(&taint("deny"));
    scene.denies(POST, TAINTED);

    let scene = Scene::new(&[]);
    scene.passes(POST);
    let scene = scene.crash();
    scene.bind(&taint("deny"));
    assert!(scene.denies(POST, TAINTED).body.contains("history is lost"));
}

#[test]
fn no_write_that_begins_once_the_source_has_the_read_gets_out() {
    let scene = Scene::new(&taint("deny"));
    let is_read = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for mut wire in [(); 16].map(|()| scene.connect()) {
            scope.spawn(move || {
                for _ in (0..10_000).take_while(|_| !is_read.load(SeqCst)) {
                    let outcome =
                        exchange(&mut wire, "POST http://web.test/before").unwrap().outcome();
                    assert!(["200", TAINTED, "403 revoked"].contains(&&*outcome), "{outcome}");
                }
                let late = exchange(&mut wire, "POST http://web.test/after").unwrap();
                assert_eq!(late.outcome(), TAINTED);
            });
        }
        eventually(|| scene.arrived() > 50, || "the load".into());
        let _running = scene.start(&format!("{READ}?slow"));
        let has_arrived = || scene.origin.targets().contains(&"/customers/1?slow".into());
        eventually(has_arrived, || "the read".into());
        is_read.store(true, SeqCst);
    });
    assert!(!scene.origin.targets().contains(&"/after".into()));
}

#[test]
fn with_then_reads_only_reads_go_on() {
    let scene = Scene::new(&taint("reads"));
    scene.passes(POST);
    scene.passes(READ);
    let scene = scene.crash();
    scene.passes(GET);
    for line in [
        POST,
        "DELETE http://web.test/",
        "GET http://web.test/?_method=PUT",
        "CONNECT db.test:5432",
    ] {
        scene.denies(line, TAINTED);
    }
    let mut wire = scene.connect();
    wire.send_head(GET, "Connection: upgrade\r\nUpgrade: websocket\r\n").unwrap();
    assert_eq!((&*wire.receive().unwrap().outcome(), scene.arrived()), (TAINTED, 3));
}

#[test]
fn with_then_approval_each_write_needs_one() {
    let scene = Scene::new(&taint("approval"));
    scene.passes(POST);
    scene.report(file_read("/data/a"));
    scene.passes(GET);
    let id = scene.approve(POST);
    let reason = scene.host.get(&format!("/approvals/{id}"))["reason"].take();
    assert_eq!(reason, "this container has read sensitive data");
    let scene = scene.crash();
    assert_eq!(scene.race(20, POST), "1 of 200, 19 of 403 approval-required");
    assert_eq!(scene.arrived(), 3);
}

#[test]
fn a_read_ends_open_uploads_websockets_and_tunnels_but_for_the_exceptions() {
    let by_request: fn(&Scene) = |scene| drop(scene.passes(READ));
    for read in [by_request, |scene| scene.report(file_read("/data/a"))] {
        let lab = Lab::new();
        let [(_web, to_web), (_logs, to_logs)] =
            ["web.test", "logs.test"].map(|name| recording(&lab, name));
        let database = lab.scripted("db.test", |peer| {
            peer.send("greeting\n");
            let count = peer.drain();
            peer.note(count);
        });
        let scene = Scene::in_lab(lab, &taint("deny"));
        let web = Flows::open(|| scene.connect(), "web.test", &to_web);
        let logs = Flows::open(|| scene.connect(), "logs.test", &to_logs);
        let mut tunnel = scene.start("CONNECT db.test:5432");
        assert_eq!(
            (tunnel.receive().unwrap().status, &*tunnel.line().unwrap()),
            (200, "greeting\n")
        );
        let mut download = scene.start_at_origin("GET http://files.test/?slow");

        read(&scene);
        let _ = tunnel.send(b"after");
        web.assert_ended(&to_web);
        assert!(tunnel.line().is_err());
        database.await_notes(&["0"]);
        logs.assert_alive(&to_logs);
        scene.gate.open();
        assert_eq!(download.receive().unwrap().status, 200);
    }
}

#[test]
fn a_source_that_names_no_host_is_no_way_to_other_hosts() {
    let sources = json!([{"paths": ["/customers"]}, {"hosts": ["docs.test"]}]);
    let scene = Scene::new(&[guard("taint", json!({"sources": sources}))]);
    scene.passes(READ);
    scene.denies("GET http://web.test/customers?data=secret", TAINTED);
    scene.passes("GET http://docs.test/");
}
