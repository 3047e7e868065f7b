//! Any host may be called about anything.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::{Fleet, GET, approval, names};
use crate::lab::host::{Host, address_after, connect};
use crate::policies::scene::registration;

#[test]
fn a_change_through_another_host_holds_once_it_returns_even_if_every_notification_is_lost() {
    let Some(Fleet { scene, b, c, cables, .. }) = &Fleet::new(&[]) else { return };
    for (rounds, is_deaf) in [(10, false), (1, true)] {
        cables.iter().for_each(|cable| cable.faults.drops_notifications.store(is_deaf, SeqCst));
        for round in 0..rounds {
            b.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
            scene.denies(GET, "403 no-http");
            let value = format!("value-{is_deaf}-{round}");
            c.call(
                "PUT /secrets/TOKEN",
                json!({"value": value, "hosts": ["a.test"], "allowPlaintext": true}),
            );
            b.call(
                "PUT /containers/box/outbound-handler",
                json!({"handler": "injectSecret", "params": {"secret": "TOKEN"}}),
            );
            scene.passes("GET http://a.test/");
            assert_eq!(scene.origin.headers("authorization").pop(), Some(value));
        }
    }
    assert!(cables[0].faults.dropped.load(SeqCst) > 0);
    assert_eq!(b.get("/containers/box")["host"], scene.host.get("/containers/box")["host"]);
}

#[test]
fn handlers_tokens_approvals_values_and_the_audit_log_are_every_hosts() {
    let Some(fleet) = Fleet::new(&[approval()]) else { return };
    let Fleet { scene, b, c, .. } = &fleet;
    let wasm = std::fs::read(scene.lab.path("probe.wasm")).unwrap();
    assert_eq!(b.send("PUT /handlers/probe", "", &wasm).status, 201);
    c.call("PUT /containers/box/outbound-handler", json!({"handler": "probe"}));
    scene.passes(GET);
    assert_eq!(b.try_call("DELETE /handlers/probe", Value::Null).status, 409);

    let token =
        b.call("POST /tokens", json!({"name": "person", "scope": "approver"}))["token"].take();
    let mut person = connect(
        address_after(&c.greeting, "API on http://"),
        format!("Authorization: Bearer {}\r\n", token.as_str().unwrap()),
    );
    let id = scene.ask("DELETE http://a.test/");
    assert_eq!(person.get("/v1/approvals?state=pending").json()["items"][0]["id"], id);
    assert_eq!(
        person
            .exchange(&format!("POST /v1/approvals/{id}"), "", br#"{"decision": "grant"}"#)
            .unwrap()
            .status,
        200
    );
    scene.passes("DELETE http://a.test/");
    scene.host.call("DELETE /tokens/person", Value::Null);
    assert_eq!(person.get("/v1/approvals").status, 401);

    let mut wire = b.register(
        "other",
        json!({"labels": {"team": "x"}, "policy": {"outbound": {"handler": "kv"}}}),
    );
    assert_eq!(wire.exchange("PUT http://kv/key", "", b"kept").unwrap().status, 200);
    assert_eq!(c.connect_as("other").get("http://kv/key").body, "kept");
    assert_eq!(names(b, "containers", "id"), ["box", "other"]);
    assert_eq!(scene.host.get("/containers?label=team=x")["items"][0]["host"], "c");
    assert_eq!(b.get("/containers/box/history?kind=request")["items"].as_array().unwrap().len(), 3);

    b.call("DELETE /containers/other", Value::Null);
    scene.host.get("/audit");
    let audit = fleet.audit();
    for (container, method) in [("box", "DELETE"), ("other", "PUT"), ("other", "GET")] {
        assert!(
            audit.iter().any(|entry| entry["container"] == container && entry["method"] == method),
            "{container} {method}"
        );
    }
    assert_eq!(
        c.register("other", json!({"policy": {"outbound": {"handler": "kv"}}}))
            .get("http://kv/key")
            .status,
        404
    );
    assert!(scene.lab.shell("outbound hosts --state-dir b").stdout.contains("\nc "));
}

#[test]
fn of_changes_that_race_on_three_hosts_each_condition_is_met_once() {
    let Some(Fleet { scene, b, c, .. }) = &Fleet::new(&[]) else { return };
    let race = |line: &str, headers: &str, body: Value| {
        let send = |host: &Host| {
            let (mut api, line, body) =
                (host.api(), line.replacen(' ', " /v1", 1), body.to_string());
            move || api.exchange(&line, headers, body.as_bytes()).unwrap().status
        };
        let mut statuses = std::thread::scope(|scope| {
            [&scene.host, b, c]
                .map(|host| scope.spawn(send(host)))
                .map(|racer| racer.join().unwrap())
        });
        statuses.sort_unstable();
        statuses
    };
    for round in 0..5 {
        let path = format!("/containers/c{round}");
        assert_eq!(
            race(&format!("PUT {path}"), "If-None-Match: *\r\n", registration(&[])),
            [201, 412, 412]
        );
        let etag = b.try_call(&format!("GET {path}"), Value::Null).header("etag").to_owned();
        assert_eq!(
            race(
                &format!("PUT {path}/outbound-handler"),
                &format!("If-Match: {etag}\r\n"),
                json!({"handler": "noHttp"})
            ),
            [200, 412, 412]
        );
        let secret = json!({"value": "long-enough", "hosts": ["a.test"]});
        assert_eq!(
            race(&format!("PUT /secrets/S{round}"), "If-None-Match: *\r\n", secret),
            [200, 412, 412]
        );
        assert_eq!(
            race("POST /tokens", "", json!({"name": format!("t{round}"), "scope": "read"})),
            [201, 409, 409]
        );
    }
}

#[test]
fn a_run_keeps_its_container_and_is_steered_from_anywhere() {
    let Some(Fleet { scene, b, .. }) = &Fleet::new(&[]) else { return };
    b.call("PUT /containers/agent", registration(&[]));
    let mut run = scene.lab.join("agent", &[]);
    assert_eq!(run.ask("status http://a.test/"), "200");
    assert_eq!(run.ask("echo \"[$OUTBOUND_DATABASE_URL]\""), "[]");
    let refused = b.connect_as("agent").get("http://a.test/");
    assert!(refused.status == 503 && refused.body.contains("attached there"), "{refused:?}");
    b.call("PUT /containers/agent/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!((&*run.ask("status http://a.test/"), scene.arrived()), ("403 no-http", 1));
}

#[test]
fn a_lockdown_holds_on_every_server_and_after_its_owner_has_gone() {
    let Some(fleet) = Fleet::new(&[]) else { return };
    let get = |host: &Host| host.connect_as("box").get("http://a.test/").outcome();
    fleet.b.call("PUT /containers/box/lockdown", Value::Null);
    assert_eq!(fleet.c.get("/containers")["items"][0]["locked"], true);
    assert_eq!([&fleet.scene.host, &fleet.c, &fleet.b].map(get), ["403 locked-down"; 3]);
    drop(fleet.b);
    assert_eq!(get(&fleet.c), "403 locked-down");
    fleet.scene.host.call("DELETE /containers/box/lockdown", Value::Null);
    assert_eq!(get(&fleet.scene.host), "200");
}

#[test]
fn a_flood_evicts_only_its_own_lines_from_the_fleets_audit_log() {
    let Some(lab) = super::lab() else { return };
    let postgres = super::Postgres::new(&lab, "");
    let host =
        lab.export("OUTBOUND_DATABASE_URL", &postgres.url()).configure("audit.keepMb = 1").serve();
    crate::history::audit::flood_beside_a_neighbour(&lab, &host);
}
