//! Handler instances are bounded across the server, and a waiting instance blocks no other request.

use serde_json::{Value, json};

use crate::lab::client::RawClient;
use crate::lab::origin::Gate;
use crate::lab::server::Server;
use crate::lab::{ALL_PROTOCOLS, Lab, eventually};

const PROBE: &str = "handlers.probe.file = 'probe.wasm'\npolicy.outbound.handler = 'probe'";
/// Allows 32 MiB of instances. Each counts for about 1.2 MiB.
const SMALL: &str = "[limits]\nhandlerMemoryMb = 16\nhostHandlerMemoryMb = 32";

fn gauge(server: &Server, name: &str) -> usize {
    let (text, name) = (server.api().get("/metrics").body, format!("outbound_{name} "));
    text.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

fn start(server: &Server, id: &str, line: &str, headers: &str) -> RawClient {
    let mut client = server.connect_as(id);
    client.send_head(line, headers).unwrap();
    client
}

#[test]
fn idle_instances_are_evicted_for_other_containers() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let guards = "[{ handler = 'readOnly' }, { handler = 'requireApproval' }]";
    let policy = format!("policy = {{ enableInternet = true, guards = {guards} }}");
    let server = lab.configure(&format!("{policy}\n{SMALL}")).serve();
    let mut clients: Vec<_> =
        (0..40).map(|number| server.register(&format!("box-{number}"), Value::Null)).collect();
    for _ in 0..2 {
        assert!(clients.iter_mut().all(|client| client.get("http://a.test/").status == 200));
    }
    assert_eq!(origin.seen().len(), 80);
    assert!((8..16).contains(&gauge(&server, "idle_instances")));
}

#[test]
fn a_container_that_fills_handler_memory_waits_and_another_does_not() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let (slow, _other) =
        (lab.origin_with("slow.test", ALL_PROTOCOLS, gate.service()), lab.origin("a.test"));
    let server = lab.configure(&format!("{PROBE}\n{SMALL}\nhandlerWaitSeconds = 600")).serve();
    let [_, mut quiet] = ["greedy", "quiet"].map(|id| server.register(id, Value::Null));
    let waiting =
        [(); 50].map(|()| start(&server, "greedy", "GET http://slow.test/", "x-do: wrap\r\n"));
    eventually(|| slow.seen().len() >= 14, || "the memory to fill".into());

    assert_eq!(quiet.get("http://a.test/").status, 200);
    server.call("PUT /containers/quiet/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(quiet.get("http://a.test/").status, 403);
    assert!(slow.seen().len() < 25 && gauge(&server, "handler_memory_bytes") <= 32 << 20);
    gate.open();
    assert!(waiting.into_iter().all(|mut client| client.receive().unwrap().status == 200));
}

#[test]
fn a_handler_that_grows_past_its_containers_share_is_refused() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let slow = lab.origin_with("slow.test", ALL_PROTOCOLS, gate.service());
    let server = lab.configure(&format!("{PROBE}\n{SMALL}")).serve();
    let mut client = server.register("box", Value::Null);
    let mut allocate = || client.exchange("GET http://a.test/", "x-do: allocate\r\n", b"").unwrap();
    assert_eq!(allocate().outcome(), "502 handler-memory-limit");
    let _waiting =
        [(); 12].map(|()| start(&server, "box", "GET http://slow.test/", "x-do: wrap\r\n"));
    eventually(|| slow.seen().len() == 12, || "the slow requests".into());
    let refused = allocate();
    assert_eq!(refused.outcome(), "503 overloaded");
    assert!(refused.body.contains("limits.hostHandlerMemoryMb"), "{refused:?}");
}

#[test]
fn no_kind_of_long_wait_holds_a_slot() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let _origins =
        (lab.origin_with("slow.test", ALL_PROTOCOLS, gate.service()), lab.origin("a.test"));
    let limits = "[limits]\ninstances = 1\nhostInstances = 1\nhandlerWaitSeconds = 600";
    let server = lab.configure(&format!("{PROBE}\n{limits}")).serve();
    let mut client = server.register("box", Value::Null);
    let waits = [
        ("GET http://slow.test/", "x-do: wrap\r\n"),
        ("POST http://a.test/", "x-do: peek\r\nContent-Length: 5\r\n"),
        ("GET http://a.test/", "x-do: wasi-sleep\r\nx-arg: 500000\r\n"),
    ];
    let _waiting = waits.map(|(line, headers)| start(&server, "box", line, headers));
    eventually(|| gauge(&server, "busy_instances") == waits.len(), || "all to wait".into());
    assert_eq!(client.get("http://a.test/").status, 200);
}

#[test]
fn requests_that_wait_for_approval_are_bounded_and_block_no_other() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let guard = json!({"handler": "requireApproval", "params": {"waitSeconds": 600}});
    let mut client =
        server.register("box", json!({"policy": {"enableInternet": true, "guards": [guard]}}));
    let post = || start(&server, "box", "POST http://a.test/pay", "Content-Length: 0\r\n");
    let _waiting: Vec<_> = (0..256).map(|_| post()).collect();
    eventually(|| gauge(&server, "busy_instances") == 256, || "all to wait".into());
    assert_eq!(client.get("http://a.test/read").status, 200);
    assert_eq!(post().receive().unwrap().outcome(), "403 approval-required");
    assert_eq!(origin.targets(), ["/read"]);
}
