//! Any server in the fleet can handle any API call.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::{Fleet, GET, approval, names};
use crate::guards::fixture::registration;
use crate::lab::server::{Server, address_after, connect};

#[test]
fn a_change_through_another_server_applies_on_return_even_if_notifications_are_lost() {
    let Some(Fleet { fixture, b, c, links, .. }) = &Fleet::new(&[]) else { return };
    for (rounds, is_lossy) in [(10, false), (1, true)] {
        links.iter().for_each(|link| link.faults.drops_notifications.store(is_lossy, SeqCst));
        for round in 0..rounds {
            b.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
            fixture.denies(GET, "403 no-http");
            let value = format!("value-{is_lossy}-{round}");
            c.call(
                "PUT /secrets/TOKEN",
                json!({"value": value, "hosts": ["a.test"], "allowPlaintext": true}),
            );
            b.call(
                "PUT /containers/box/outbound-handler",
                json!({"handler": "injectSecret", "params": {"secret": "TOKEN"}}),
            );
            fixture.passes("GET http://a.test/");
            assert_eq!(fixture.origin.headers("authorization").pop(), Some(value));
        }
    }
    assert!(links[0].faults.dropped.load(SeqCst) > 0);
    assert_eq!(b.get("/containers/box")["host"], fixture.server.get("/containers/box")["host"]);
}

#[test]
fn all_servers_share_handlers_tokens_approvals_values_and_the_audit_log() {
    let Some(fleet) = Fleet::new(&[approval()]) else { return };
    let Fleet { fixture, b, c, .. } = &fleet;
    let wasm = std::fs::read(fixture.lab.path("probe.wasm")).unwrap();
    assert_eq!(b.send("PUT /handlers/probe", "", &wasm).status, 201);
    c.call("PUT /containers/box/outbound-handler", json!({"handler": "probe"}));
    fixture.passes(GET);
    assert_eq!(b.try_call("DELETE /handlers/probe", Value::Null).status, 409);

    let token =
        b.call("POST /tokens", json!({"name": "person", "scope": "approver"}))["token"].take();
    let mut person = connect(
        address_after(&c.startup_log, "API on http://"),
        format!("Authorization: Bearer {}\r\n", token.as_str().unwrap()),
    );
    let id = fixture.ask("DELETE http://a.test/");
    assert_eq!(person.get("/v1/approvals?state=pending").json()["items"][0]["id"], id);
    assert_eq!(
        person
            .exchange(&format!("POST /v1/approvals/{id}"), "", br#"{"decision": "grant"}"#)
            .unwrap()
            .status,
        200
    );
    fixture.passes("DELETE http://a.test/");
    fixture.server.call("DELETE /tokens/person", Value::Null);
    assert_eq!(person.get("/v1/approvals").status, 401);

    let mut client = b.register(
        "other",
        json!({"labels": {"team": "x"}, "policy": {"outbound": {"handler": "kv"}}}),
    );
    assert_eq!(client.exchange("PUT http://kv/key", "", b"kept").unwrap().status, 200);
    assert_eq!(c.connect_as("other").get("http://kv/key").body, "kept");
    assert_eq!(names(b, "containers", "id"), ["box", "other"]);
    assert_eq!(fixture.server.get("/containers?label=team=x")["items"][0]["host"], "c");
    assert_eq!(b.get("/containers/box/history?kind=request")["items"].as_array().unwrap().len(), 3);

    b.call("DELETE /containers/other", Value::Null);
    fixture.server.get("/audit");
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
    assert!(fixture.lab.shell("outbound hosts --state-dir b").stdout.contains("\nc "));
}

#[test]
fn only_one_of_three_servers_wins_a_conditional_change() {
    let Some(Fleet { fixture, b, c, .. }) = &Fleet::new(&[]) else { return };
    let race = |line: &str, headers: &str, body: Value| {
        let send = |server: &Server| {
            let (mut api, line, body) =
                (server.api(), line.replacen(' ', " /v1", 1), body.to_string());
            move || api.exchange(&line, headers, body.as_bytes()).unwrap().status
        };
        let mut statuses = std::thread::scope(|scope| {
            [&fixture.server, b, c]
                .map(|server| scope.spawn(send(server)))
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
fn an_attached_container_stays_on_its_server_and_can_be_changed_from_any() {
    let Some(Fleet { fixture, b, .. }) = &Fleet::new(&[]) else { return };
    b.call("PUT /containers/agent", registration(&[]));
    let mut run = fixture.lab.join("agent", &[]);
    assert_eq!(run.ask("status http://a.test/"), "200");
    assert_eq!(run.ask("echo \"[$OUTBOUND_DATABASE_URL]\""), "[]");
    let refused = b.connect_as("agent").get("http://a.test/");
    assert!(refused.status == 503 && refused.body.contains("attached there"), "{refused:?}");
    b.call("PUT /containers/agent/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!((&*run.ask("status http://a.test/"), fixture.arrived()), ("403 no-http", 1));
}

#[test]
fn a_lockdown_holds_on_every_server_and_after_its_owner_has_gone() {
    let Some(fleet) = Fleet::new(&[]) else { return };
    let get = |server: &Server| server.connect_as("box").get("http://a.test/").outcome();
    fleet.b.call("PUT /containers/box/lockdown", Value::Null);
    assert_eq!(fleet.c.get("/containers")["items"][0]["locked"], true);
    assert_eq!([&fleet.fixture.server, &fleet.c, &fleet.b].map(get), ["403 locked-down"; 3]);
    drop(fleet.b);
    assert_eq!(get(&fleet.c), "403 locked-down");
    fleet.fixture.server.call("DELETE /containers/box/lockdown", Value::Null);
    assert_eq!(get(&fleet.fixture.server), "200");
}

#[test]
fn a_flood_evicts_only_its_own_lines_from_the_fleets_audit_log() {
    let Some(lab) = super::lab() else { return };
    let postgres = super::Postgres::new(&lab, "");
    let server =
        lab.export("OUTBOUND_DATABASE_URL", &postgres.url()).configure("audit.keepMb = 1").serve();
    crate::history::audit::flood_beside_a_neighbour(&lab, &server);
}
