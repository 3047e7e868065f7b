//! Each limit is named in its error, can be raised, and does not affect other containers.

use serde_json::{Value, json};

use crate::handlers::PROBE;
use crate::lab::{Lab, eventually};

#[test]
fn a_flood_is_throttled_only_while_another_container_is_active() {
    let lab = Lab::new();
    let (origin, _other) = (lab.origin("a.test"), lab.origin("b.test"));
    let server = lab.configure("limits.floodPerSecond = 2\npolicy.enableInternet = true").serve();
    let [mut noisy, mut quiet] = ["noisy", "quiet"].map(|id| server.register(id, Value::Null));
    assert!((0..20).all(|_| noisy.get("http://a.test/alone").status == 200));

    let (mut passed, mut refused) = (0, Vec::new());
    while refused.len() < 5 {
        assert!(passed < 10_000);
        if refused.is_empty() {
            quiet.get("http://b.test/");
        }
        match noisy.get("http://a.test/beside") {
            received if received.status == 200 => passed += 1,
            received => {
                refused.push((received.outcome(), received.header("retry-after").to_owned()))
            }
        }
    }
    assert_eq!(refused, vec![("429 flooding".to_owned(), "1".to_owned()); 5]);
    assert_eq!(origin.seen().len(), 20 + passed);
    assert_eq!(server.register("third", Value::Null).get("http://b.test/").status, 200);
    assert_eq!(
        server.get("/containers/noisy/history?state=denied")["items"][0]["code"],
        "flooding"
    );
    eventually(|| noisy.get("http://a.test/").status == 200, || "room again".into());
}

#[test]
fn a_connection_over_the_limit_gets_a_503_and_another_container_is_served() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let _server = lab.configure("limits.connections = 1\npolicy.enableInternet = true").serve();
    let [mut noisy, mut quiet] = ["noisy", "quiet"].map(|id| lab.join(id, &[]));
    assert_eq!(
        noisy.ask("exec 7<>/dev/tcp/a.test/80; printf 'GET / HTTP/1.1\\r\\n' >&7; status https://a.test/refused"),
        "503 overloaded"
    );
    assert_eq!(quiet.ask("status https://a.test/quiet"), "200");
    eventually(|| noisy.ask("exec 7>&-; status https://a.test/free") == "200", || "a place".into());
    assert_eq!(origin.targets(), ["/quiet", "/free"]);
}

#[test]
fn requests_behind_handlers_that_spin_are_refused_and_a_neighbour_is_served() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let limits = "[limits]\ninstances = 1\nhandlerCpuMs = 600000\nhandlerWaitSeconds = 600";
    let handler = "handlers.probe.file = 'probe.wasm'\npolicy.outbound.handler = 'probe'";
    let server = lab.configure(&format!("{handler}\n{limits}")).serve();
    let [mut spinning, mut quiet] = ["noisy", "quiet"].map(|id| server.register(id, Value::Null));
    spinning.send_head("GET http://a.test/spin", "x-do: spin\r\n").unwrap();
    let mut waiting = server.connect_as("noisy");
    let mut count = || waiting.exchange("GET http://a.test/", "x-do: count\r\n", b"").unwrap();
    eventually(|| count().outcome() == "503 overloaded", || "a refusal".into());
    assert_eq!(quiet.get("http://a.test/quiet").status, 200);
    drop(spinning);
    eventually(|| count().status == 200, || "a free instance".into());
    assert_eq!(origin.targets(), ["/quiet"]);
}

#[test]
fn a_head_that_is_too_large_or_too_slow_is_refused_with_a_code() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let script = r#"
        status --http1.1 -H "x-long: $(printf %03000d 0)" https://a.test/long
        status --http1.1 $(seq -f '-H x-%g:1' 12) https://a.test/many"#;
    lab.configure("limits = { headKb = 2, headerLines = 10, headSeconds = 1 }")
        .run(&PROBE, &format!("{script}\nraw a.test 80 'GET /slow HTTP/1.1\\r\\nHost: a'"))
        .prints(&["431 head-too-large", "431 head-too-large", "HTTP/1.1 408 Request Timeout"])
        .reports("limits.headKb");
    assert_eq!(origin.connections(), 0);
    lab.configure("").run(&PROBE, script).prints(&["200", "200"]);
}

#[test]
fn http2_requests_are_bounded_across_connections() {
    let lab = Lab::new();
    let gate = crate::lab::origin::Gate::default();
    let origin = lab.origin_with("a.test", crate::lab::ALL_PROTOCOLS, gate.service());
    let mut run = lab
        .configure("limits.requests = 1\npolicy.enableInternet = true")
        .start(&[], crate::lab::running::EVAL_LOOP);
    run.send_line("status --http2 https://a.test/first >first &");
    eventually(|| origin.seen().len() == 1, || "the first".into());
    assert_eq!(run.ask("status --http2 https://a.test/second"), "503 overloaded");
    gate.open();
    assert_eq!(run.ask("wait; cat first"), "200");
    eventually(|| run.ask("status --http2 https://a.test/third") == "200", || "a place".into());
    assert_eq!(origin.targets(), ["/first", "/third"]);
}

#[test]
fn an_oversized_api_call_is_refused_with_the_name_of_the_limit() {
    let lab = Lab::with_probe();
    let respond = |size| json!({"handler": "respond", "params": {"body": "x".repeat(size)}});
    let calls = [
        ("patterns", "PUT /containers/box/denied-hosts", json!(["a.test", "b.test", "c.test"])),
        (
            "guards",
            "PUT /containers/box/guards",
            json!([{"handler": "readOnly"}, {"handler": "readOnly"}]),
        ),
        ("paramsKb", "PUT /containers/box/outbound-handler", respond(2000)),
        ("paramsKb", "PUT /containers/new", json!({"policy": {"outbound": respond(2000)}})),
        ("apiBodyMb", "PUT /containers/box/allowed-hosts", json!(vec!["a.test"; 1 << 17])),
    ];
    let limits = "limits = { patterns = 2, guards = 1, paramsKb = 1, apiBodyMb = 1, wasmMb = 1 }";
    let server = lab.configure(limits).serve();
    let etag = server.call("PUT /containers/box", Value::Null)["etag"].clone();
    for (key, line, body) in &calls {
        let received = server.try_call(line, body.clone());
        assert!(
            received.status / 100 == 4 && received.body.contains(&format!("limits.{key}")),
            "{received:?}"
        );
    }
    assert!(
        server.send("PUT /handlers/large", "", &vec![0; 2 << 20]).body.contains("limits.wasmMb")
    );
    assert_eq!(server.get("/containers/box")["etag"], etag);
    drop(server);

    let server = lab.configure("").serve();
    calls.into_iter().for_each(|(_, line, body)| drop(server.call(line, body)));
    drop(server);
    let server = lab.configure(limits).serve();
    assert_eq!(
        server.get("/containers/box")["deniedHosts"].as_array().unwrap().len(),
        3,
        "it is kept"
    );
    server.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(
        server.try_call("PATCH /containers/box/denied-hosts", json!({"add": ["d.test"]})).status,
        400
    );
}

#[test]
fn a_content_length_too_large_to_buffer_is_refused_before_the_body_is_sent() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.configure("limits.heldBodiesMb = 1").serve();
    let policy = json!({"enableInternet": true, "guards": [{"handler": "requireApproval"}]});
    let mut client = server.register("box", json!({"policy": policy}));
    assert_eq!(
        client.exchange("POST http://a.test/", "", b"small").unwrap().outcome(),
        "403 approval-required"
    );
    client.send_head("POST http://a.test/", "Content-Length: 2000000\r\n").unwrap();
    assert_eq!(
        (&*client.receive().unwrap().outcome(), origin.connections()),
        ("413 body-too-large", 0)
    );
}
