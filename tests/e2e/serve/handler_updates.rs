//! Changing handlers' code and grants while requests run.

use serde_json::{Value, json};

use crate::lab::client::RawClient;
use crate::lab::origin::Gate;
use crate::lab::{ALL_PROTOCOLS, Lab, eventually};

/// The probe, which marks a response with `x-mark`, and another version, which uses `x-next`.
fn versions(lab: &Lab) -> [Vec<u8>; 2] {
    let first = std::fs::read(lab.path("probe.wasm")).unwrap();
    let mut second = first.clone();
    let at = first.windows(6).position(|window| window == b"x-mark").unwrap();
    second[at..at + 6].copy_from_slice(b"x-next");
    [first, second]
}

fn wrapping() -> Value {
    json!({"policy": {"outbound": {"handler": "probe", "params": {"do": "wrap", "arg": "yes"}}}})
}

fn is_second_version(client: &mut RawClient) -> bool {
    let received = client.get("http://a.test/");
    assert_eq!(received.status, 200);
    received.header("x-next") == "yes"
}

#[test]
fn an_upload_serves_the_next_request_while_a_running_one_finishes_on_the_old_code() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let (slow, _origin) =
        (lab.origin_with("slow.test", ALL_PROTOCOLS, gate.service()), lab.origin("a.test"));
    let (server, [first, second]) = (lab.serve(), versions(&lab));
    let created = server.send("PUT /handlers/probe", "", &first);
    assert_eq!(
        (created.status, created.json()["version"].as_str()),
        (201, lab.shell("sha256sum probe.wasm").stdout.split(' ').next())
    );
    let (mut running, mut next) = (server.register("box", wrapping()), server.connect_as("box"));
    assert!(!is_second_version(&mut next));
    running.send_head("GET http://slow.test/", "").unwrap();
    eventually(|| !slow.seen().is_empty(), || "the slow request".into());

    let replaced = server.send("PUT /handlers/probe", "", &second);
    assert!(replaced.status == 200 && replaced.json()["version"] != created.json()["version"]);
    assert!(is_second_version(&mut next));
    gate.open();
    assert_eq!(running.receive().unwrap().header("x-mark"), "yes");
    assert!(lab.path("state/compiled").read_dir().unwrap().any(|entry| {
        entry
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .starts_with(replaced.json()["version"].as_str().unwrap())
    }));
}

#[test]
fn a_bad_upload_leaves_the_old_version_serving() {
    let lab = Lab::with_probe();
    lab.add_guest("audit");
    let _origin = lab.origin("a.test");
    let (server, [first, _]) = (lab.serve(), versions(&lab));
    let before = server.send("PUT /handlers/probe", "", &first).json();
    let mut client = server.register("box", wrapping());
    for (wasm, outcome, words) in [
        (b"not wasm".to_vec(), "400 invalid-wasm", "not WebAssembly"),
        (first[..first.len() / 2].to_vec(), "400 invalid-wasm", "truncated"),
        (
            std::fs::read(lab.path("audit.wasm")).unwrap(),
            "409 conflict",
            "the params that the container box gives it",
        ),
        (vec![0; (64 << 20) + 1], "413 too-large", "64 MiB"),
    ] {
        let refused = server.send("PUT /handlers/probe", "", &wasm);
        assert!(refused.outcome() == outcome && refused.body.contains(words), "{refused:?}");
        assert_eq!(client.get("http://a.test/").header("x-mark"), "yes");
    }
    assert_eq!(server.get("/handlers/probe"), before);
    assert_eq!(server.send("PUT /handlers/noHttp", "", &first).outcome(), "409 conflict");
}

#[test]
fn a_changed_file_is_swapped_in_and_a_broken_one_is_not() {
    let lab = Lab::with_probe();
    let _origin = lab.origin("a.test");
    let (server, [first, second]) =
        (lab.configure("handlers.probe.file = 'probe.wasm'").serve(), versions(&lab));
    let mut client = server.register("box", wrapping());
    lab.write("probe.wasm", &second[..100]);
    server.process.wait_for_stderr("probe keeps its old version");
    assert!(!is_second_version(&mut client));
    lab.write("probe.wasm", second);
    server.process.wait_for_stderr("probe is now at version");
    assert!(is_second_version(&mut client));
    assert_eq!(server.send("PUT /handlers/probe", "", &first).outcome(), "409 conflict");
}

#[test]
fn grants_apply_from_the_next_request_and_a_handler_in_use_cannot_be_deleted() {
    let lab = Lab::with_probe();
    let side = lab.origin("side.test");
    let (server, [first, second]) = (lab.serve(), versions(&lab));
    server.send("PUT /handlers/probe", "", &first);
    let mut client = server.register("box", json!({"policy": {"outbound": {"handler": "probe", "params": {"do": "fetch", "arg": "https://side.test/"}}}}));
    assert_eq!(
        (client.get("http://a.test/").outcome(), side.connections()),
        ("403 not-granted".to_owned(), 0)
    );
    server.call("PUT /handlers/probe/grants", json!({"fetch": ["side.test"]}));
    server.send("PUT /handlers/probe", "", &second);
    assert_eq!(client.get("http://a.test/").body, "side.test");
    assert_eq!(
        server
            .try_call(
                "PUT /handlers/probe/grants",
                json!({"switchTo": [{"handler": "allowHosts"}]})
            )
            .outcome(),
        "400 invalid"
    );
    server.call("PUT /handlers/probe/grants", json!({}));
    assert_eq!(client.get("http://a.test/").outcome(), "403 not-granted");

    assert!(
        server
            .try_call("DELETE /handlers/probe", Value::Null)
            .body
            .contains("used by the container box")
    );
    server.call("DELETE /containers/box", Value::Null);
    server.call("DELETE /handlers/probe", Value::Null);
    assert_eq!(server.try_call("GET /handlers/probe", Value::Null).status, 404);
}

#[test]
fn the_install_then_lock_example_allows_a_registry_and_then_denies_permanently() {
    let lab = Lab::new();
    lab.add_guest("install-then-lock");
    let (registry, elsewhere) = (lab.origin("registry.test"), lab.origin("elsewhere.test"));
    lab.configure(
        "handlers.installThenLock = { file = 'install-then-lock.wasm', grants.switchTo = [{ handler = 'noHttp' }] }
        policy.outbound = { handler = 'installThenLock', params.registries = ['registry.test'] }",
    );
    let server = lab.serve();
    let mut clients = ["tidy", "curious", "busy"].map(|id| server.register(id, Value::Null));
    assert!(clients.iter_mut().all(|client| client.get("https://registry.test/").status == 200));
    assert_eq!(clients[0].get("http://install.done/").body, "locked down\n");
    assert_eq!(clients[1].get("https://elsewhere.test/").outcome(), "403 no-http");
    server.process.wait_for_stderr("outbound: tidy: installThenLock: locked down");

    drop(server);
    let server = lab.serve();
    let outcomes = ["tidy", "curious", "busy"]
        .map(|id| server.connect_as(id).get("https://registry.test/").outcome());
    assert_eq!(outcomes, ["403 no-http", "403 no-http", "200"]);
    assert_eq!((registry.seen().len(), elsewhere.connections()), (4, 0));
}

#[test]
fn a_binding_stays_exclusive_when_its_handler_changes_or_is_removed() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let policy = |handler| json!({"policy": {"outbound": {"handler": handler, "params": {"do": "deny"}}, "outboundByHost": {"a.test": {"handler": "readOnly"}}}});
    let (server, [wasm, _]) = (
        lab.configure("handlers.filed = { file = 'probe.wasm', exclusive = true }").serve(),
        versions(&lab),
    );
    server.send("PUT /handlers/uploaded?exclusive=true", "", &wasm);
    for handler in ["filed", "uploaded"] {
        assert_eq!(
            server.register(handler, policy(handler)).get("http://a.test/").outcome(),
            "403 probed"
        );
    }
    server.send("PUT /handlers/uploaded?exclusive=false", "", &wasm);
    drop(server);
    let server = lab.configure("").serve();
    assert_eq!(
        ["filed", "uploaded"].map(|id| server.connect_as(id).get("http://a.test/").outcome()),
        ["502 handler-missing", "403 probed"]
    );
    assert_eq!(origin.connections(), 0);
    assert_eq!(server.register("later", policy("uploaded")).get("http://a.test/").status, 200);
}

#[test]
fn a_guard_cannot_switch_away_from_an_exclusive_catch_all() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let server = lab.configure("handlers.probe = { file = 'probe.wasm', grants.switchTo = [{ handler = 'readOnly' }] }").serve();
    let mut client = server.register("box", json!({"policy": {"guards": [{"handler": "probe"}]}}));
    for (exclusive, switch, next) in
        [(true, "403 not-granted", "403 no-http"), (false, "403 no-http", "200")]
    {
        assert_eq!(origin.connections(), 0);
        server.call(
            "PUT /containers/box/outbound-handler",
            json!({"handler": "noHttp", "exclusive": exclusive}),
        );
        assert_eq!(
            client
                .exchange("GET http://a.test/", "x-do: switch\r\nx-arg: readOnly\r\n", b"")
                .unwrap()
                .outcome(),
            switch
        );
        assert_eq!(client.get("http://a.test/").outcome(), next);
    }
}
