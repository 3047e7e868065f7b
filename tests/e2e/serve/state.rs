//! What outlives the host, and what state it refuses.

use std::time::Duration;

use crate::lab::disk::SmallDisk;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{open_policy, respond};
use crate::lab::host::Host;
use crate::lab::origin::Gate;
use crate::lab::{BOTH, Lab, Running, eventually};

const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

#[test]
fn a_kill_at_a_random_moment_loses_no_acknowledged_change_and_tears_none() {
    let lab = Lab::new();
    lab.serve().call("PUT /containers/box", Value::Null);
    let (mut seed, mut acknowledged) = (7_u64, Vec::new());
    for round in 0..=20 {
        let host = lab.serve();
        let denied = host.get("/containers/box")["deniedHosts"].take();
        let has = |name: String| denied.as_array().unwrap().contains(&name.into());
        for name in denied.as_array().unwrap() {
            assert!(
                has(format!("a.{}", &name.as_str().unwrap()[2..]))
                    && has(format!("b.{}", &name.as_str().unwrap()[2..])),
                "{name} is half of a change"
            );
        }
        for name in &acknowledged {
            assert!(has(format!("a.{name}")), "{name} was lost");
        }
        if let Some(last) = acknowledged.last() {
            assert_eq!(host.get(&format!("/containers/{last}"))["secrets"][0]["name"], "TOKEN");
        }

        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let mut api = host.api();
        let (made_one, first) = std::sync::mpsc::channel();
        let writer = std::thread::spawn(move || {
            let names = (0..10_000).map(|number| format!("n{round}-{number}.test"));
            let mut change = |line: &str, body: Value| {
                api.exchange(line, "", body.to_string().as_bytes())
                    .is_ok_and(|reply| reply.status < 300)
            };
            let made = names.take_while(|name| {
                change(
                    &format!("PUT /v1/containers/{name}"),
                    json!({"secrets": {"TOKEN": {"value": "v", "hosts": ["a.test"]}}}),
                ) && change(
                    "PATCH /v1/containers/box/denied-hosts",
                    json!({"add": [format!("a.{name}"), format!("b.{name}")]}),
                )
            });
            made.inspect(|_| _ = made_one.send(())).collect::<Vec<_>>()
        });
        first.recv().unwrap();
        std::thread::sleep(Duration::from_micros((seed >> 33) % 40_000));
        drop(host);
        acknowledged.extend(writer.join().unwrap());
    }
}

#[test]
fn a_running_container_has_no_network_while_the_host_is_down_and_then_carries_on() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    lab.export("TOKEN", "the-real-value");
    let mut host = lab.serve();
    host.send("PUT /handlers/probe", "", &std::fs::read(lab.path("probe.wasm")).unwrap());
    let mut run = lab.join("box", &["--secret", "TOKEN@a.test"]);
    host.call(
        "PUT /containers/box/guards",
        json!([{"handler": "probe", "params": {"do": "mark", "arg": "guarded"}}]),
    );
    run.ask("getent hosts first.test; ip=$(getent ahostsv4 a.test | head -n 1 | cut -d' ' -f1)");
    let send = r#"status -H "Authorization: $TOKEN" https://a.test/up"#;

    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        assert_eq!(run.ask(send), "200");
        host.process.signal(signal);
        assert_eq!(host.process.finish().status.success(), signal == Signal::SIGTERM);
        assert_eq!(run.ask(r#"can curl -H 'Host: a.test' "http://$ip/down""#), "no");
        host = lab.serve();
        eventually(
            || host.get("/containers/box")["attached"] == true,
            || "the launcher to come back".into(),
        );
        assert_eq!(run.ask(r#"get "http://$ip/by-address""#), "a.test");
    }
    assert_eq!(run.ask(send), "200");
    assert_eq!(origin.targets(), ["/up", "/by-address", "/up", "/by-address", "/up"]);
    assert_eq!(
        origin.headers("authorization"),
        ["the-real-value", "", "the-real-value", "", "the-real-value"]
    );
    assert_eq!(origin.headers("x-mark"), ["guarded"; 5]);
}

#[test]
fn an_override_outlives_a_restart_and_denies_if_its_handler_is_gone() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let host = lab.configure("handlers.probe.file = 'probe.wasm'").serve();
    host.register("box", open_policy());
    host.call(
        "PUT /containers/box/outbound-handler",
        json!({"handler": "probe", "params": {"do": "deny"}}),
    );
    drop(host);
    assert_eq!(lab.serve().connect_as("box").get("http://a.test/").outcome(), "403 probed");

    lab.shell("mv probe.wasm away.wasm");
    let host = lab.serve();
    assert!(host.greeting.contains("requests for the handler probe will fail"));
    assert_eq!(host.connect_as("box").get("http://a.test/").outcome(), "502 handler-missing");
    lab.shell("mv away.wasm probe.wasm");
    host.process.wait_until_told("probe is now at version");
    assert_eq!(host.connect_as("box").get("http://a.test/").outcome(), "403 probed");
    drop(host);

    let host = lab.configure("").serve();
    host.call("PATCH /containers/box/denied-hosts", json!({"add": ["b.test"]}));
    assert_eq!(
        (host.connect_as("box").get("http://a.test/").outcome(), origin.connections()),
        ("502 handler-missing".to_owned(), 0)
    );
    host.call("DELETE /containers/box/outbound-handler", Value::Null);
    assert_eq!(host.connect_as("box").get("http://a.test/").status, 200);
}

#[test]
fn sigterm_lets_a_running_request_finish_and_takes_no_new_one() {
    let (lab, gate) = (Lab::new(), Gate::default());
    let origin = lab.origin_with("a.test", BOTH, gate.service());
    let host = lab.serve();
    let (mut idle, mut run) = (host.register("box", open_policy()), lab.join("box", &[]));
    run.say("get https://a.test/");
    eventually(|| !origin.seen().is_empty(), || "the request".into());
    host.process.signal(Signal::SIGTERM);
    assert!(idle.line().is_err());
    eventually(
        || std::net::TcpStream::connect(host.proxy).is_err(),
        || "the proxy to close".into(),
    );
    assert_eq!(host.get("/health")["status"], "ok");
    gate.open();
    run.wait_for("released");
    let output = host.process.finish();
    assert!(output.status.success() && !output.stderr.contains("still running"), "{output:?}");
    assert!(!lab.path("state/control.sock").exists());
}

#[test]
fn a_drain_has_an_end() {
    let lab = Lab::new();
    let origin = lab.origin_with("a.test", BOTH, Gate::default().service());
    let host = lab.serve_with(&["--drain-seconds", "1"]);
    let mut wire = host.register("box", open_policy());
    wire.send_head("GET http://a.test/", "").unwrap();
    eventually(|| !origin.seen().is_empty(), || "the request".into());
    host.process.signal(Signal::SIGTERM);
    assert!(
        host.process.finish().tells("still running").status.success() && wire.receive().is_err()
    );
}

#[test]
fn a_second_host_a_wrong_key_and_a_newer_format_are_refused_with_the_state_untouched() {
    let lab = Lab::new();
    let refused = |key: Option<&str>, words: &str| {
        let contents = || {
            lab.shell("find state -printf '%p %s %T@\n' -type f -exec sha256sum {} ';' | sort")
                .stdout
        };
        let before = contents();
        let output =
            Running::start(lab.serve_command().envs(key.map(|key| ("OUTBOUND_KEY", key)))).finish();
        assert_eq!(output.tells(words).status.code(), Some(1));
        assert_eq!(contents(), before);
    };
    let host = lab.serve();
    host.register("box", json!({"policy": {"outbound": respond("kept")}}));
    refused(None, "another host is using it");
    assert_eq!(host.connect_as("box").get("http://a.test/").body, "kept");
    drop(host);

    refused(Some(KEY), "the key in OUTBOUND_KEY is not the one");
    refused(Some("too short"), "not 32 bytes in base64");
    lab.shell("mv state/key moved");
    refused(None, "its key is missing");
    assert_eq!(
        lab.serve_with(&["--key-file", "moved"]).connect_as("box").get("http://a.test/").body,
        "kept"
    );

    rusqlite::Connection::open(lab.path("state/state.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    refused(Some(lab.read("moved").trim()), "format 99, from a newer release");
    lab.write("state/state.db", "not a database, but long enough to be taken for the head of one");
    refused(None, "state.db: it is not a database; put the right file back");
}

#[test]
fn a_key_from_the_environment_is_never_written_down() {
    let lab = Lab::new();
    lab.export("OUTBOUND_KEY", KEY)
        .serve()
        .call("PUT /secrets/A", json!({"value": "v", "hosts": ["a.test"]}));
    assert_eq!(lab.serve().get("/secrets")["items"][0]["name"], "A");
    assert!(!lab.path("state/key").exists());
}

/// `format-1.sql` is a dump of a state with [`KEY`]. It stays as it is, whatever the format becomes.
#[test]
fn the_first_format_opens_whole() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    lab.write("state/state.db", "");
    let database = rusqlite::Connection::open(lab.path("state/state.db")).unwrap();
    database.execute_batch(include_str!("format-1.sql")).unwrap();
    database
        .execute(
            "INSERT INTO code VALUES ('probe', ?1)",
            [std::fs::read(lab.path("probe.wasm")).unwrap()],
        )
        .unwrap();
    drop(database);

    let host = lab.export("OUTBOUND_KEY", KEY).serve();
    let container = host.get("/containers/box");
    assert_eq!(
        (&container["labels"], &container["deniedHosts"]),
        (&json!({"team": "a"}), &json!(["denied.test"]))
    );
    assert_eq!(host.get("/tokens")["items"][0]["scope"], "read");
    assert_eq!(host.get("/handlers/probe")["grants"]["secrets"], json!(["SHARED"]));
    let mut run = lab.join("box", &[]);
    assert_eq!(run.ask(r#"status -H "Authorization: $OWN" -H 'x-do: inject' -H 'x-arg: SHARED' https://a.test/"#), "200");
    assert_eq!(run.ask("get http://198.19.0.1/"), "remembered");
    assert_eq!(
        [origin.headers("authorization"), origin.headers("x-token")],
        [["own-value"], ["shared-value"]]
    );
}

#[test]
fn a_change_that_cannot_be_stored_blocks_its_container_until_one_can() {
    let lab = Lab::new();
    let [origin, _other] = ["a.test", "b.test"].map(|host| lab.origin(host));
    let disk = SmallDisk::new(&lab);
    let host = lab.serve();
    let [mut wire, mut neighbour] = ["box", "neighbour"].map(|id| host.register(id, open_policy()));

    assert_eq!(neighbour.get("http://b.test/").status, 200);

    disk.fill();
    assert_eq!(
        host.try_call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}))
            .outcome(),
        "503 state-unwritable"
    );
    assert_eq!(host.try_call("PUT /containers/new", Value::Null).outcome(), "503 state-unwritable");
    assert_eq!(
        (wire.get("http://a.test/").outcome(), origin.connections()),
        ("503 state-unwritable".to_owned(), 0)
    );
    assert_eq!(neighbour.get("http://a.test/").status, 200);

    disk.free();
    // Only a change that is meant for it opens it again.
    assert_eq!(lab.join("box", &[]).ask("status http://a.test/"), "503 state-unwritable");
    lab.shell("outbound run --state-dir state --id box --allow a.test true")
        .tells("box is blocked");
    host.call("PUT /containers/box/denied-hosts", json!(["b.test"]));
    host.call("PUT /containers/box/allowances/a.test", Value::Null);
    assert_eq!(host.get("/containers/box")["blocked"], true);
    host.call("PUT /containers/box/outbound-handler", json!({"handler": "readOnly"}));
    assert_eq!(wire.get("http://a.test/").status, 200);
    assert_eq!(host.try_call("GET /containers/new", Value::Null).status, 404);
}

#[test]
fn a_host_that_has_containers_starts_without_a_handler_or_a_secret_that_has_broken() {
    let lab = Lab::with_probe();
    lab.add_guest("audit");
    let origin = lab.origin("a.test");
    lab.write("token", "value");
    lab.configure(
        "handlers.probe.file = 'probe.wasm'
        secrets.TOKEN = { fromFile = 'token', hosts = ['a.test'] }
        policy.outbound = { handler = 'injectSecret', params.secret = 'TOKEN' }
        policy.outboundByHost.'b.test' = { handler = 'probe', params.do = 'count' }",
    );
    let outcomes = |host: Host| {
        ["https://a.test/", "https://b.test/"]
            .map(|url| host.register("box", Value::Null).get(url).outcome())
    };
    assert_eq!(outcomes(lab.serve()), ["200"; 2]);
    lab.shell("rm token; cp audit.wasm probe.wasm");
    assert_eq!(
        (outcomes(lab.serve()), origin.seen().len()),
        (["502 secret-unavailable", "502 handler-missing"].map(String::from), 1)
    );
    lab.shell("rm -r state");
    Running::start(&mut lab.serve_command()).finish().tells("probe refuses these params");
}
