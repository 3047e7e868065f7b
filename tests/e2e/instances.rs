//! Handlers' instances are bounded for the process, and one that waits holds up no other request.

use serde_json::{Value, json};

use crate::lab::host::Host;
use crate::lab::origin::Gate;
use crate::lab::wire::Wire;
use crate::lab::{BOTH, Lab, eventually};

const PROBE: &str = "handlers.probe.file = 'probe.wasm'\npolicy.outbound.handler = 'probe'";
/// Room for 32 MiB of instances, each of which counts for some 1.2.
const SMALL: &str = "[limits]\nhandlerMemoryMb = 16\nhostHandlerMemoryMb = 32";

fn gauge(host: &Host, name: &str) -> usize {
    let (text, name) = (host.api().get("/metrics").body, format!("outbound_{name} "));
    text.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

fn start(host: &Host, id: &str, line: &str, headers: &str) -> Wire {
    let mut wire = host.connect_as(id);
    wire.send_head(line, headers).unwrap();
    wire
}

#[test]
fn idle_instances_make_way_for_those_of_other_containers() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let guards = "[{ handler = 'readOnly' }, { handler = 'requireApproval' }]";
    let policy = format!("policy = {{ enableInternet = true, guards = {guards} }}");
    let host = lab.configure(&format!("{policy}\n{SMALL}")).serve();
    let mut wires: Vec<_> =
        (0..40).map(|number| host.register(&format!("box-{number}"), Value::Null)).collect();
    for _ in 0..2 {
        assert!(wires.iter_mut().all(|wire| wire.get("http://a.test/").status == 200));
    }
    assert_eq!(origin.seen().len(), 80);
    assert!((8..16).contains(&gauge(&host, "idle_instances")));
}

#[test]
fn a_container_that_fills_the_memory_for_handlers_waits_and_a_neighbour_does_not() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let (slow, _other) = (lab.origin_with("slow.test", BOTH, gate.service()), lab.origin("a.test"));
    let host = lab.configure(&format!("{PROBE}\n{SMALL}\nhandlerWaitSeconds = 600")).serve();
    let [_, mut quiet] = ["greedy", "quiet"].map(|id| host.register(id, Value::Null));
    let waiting =
        [(); 50].map(|()| start(&host, "greedy", "GET http://slow.test/", "x-do: wrap\r\n"));
    eventually(|| slow.seen().len() >= 14, || "the memory to fill".into());

    assert_eq!(quiet.get("http://a.test/").status, 200);
    host.call("PUT /containers/quiet/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!(quiet.get("http://a.test/").status, 403);
    assert!(slow.seen().len() < 25 && gauge(&host, "handler_memory_bytes") <= 32 << 20);
    gate.open();
    assert!(waiting.into_iter().all(|mut wire| wire.receive().unwrap().status == 200));
}

#[test]
fn a_handler_that_grows_past_its_containers_share_is_refused() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let slow = lab.origin_with("slow.test", BOTH, gate.service());
    let host = lab.configure(&format!("{PROBE}\n{SMALL}")).serve();
    let mut wire = host.register("box", Value::Null);
    let mut allocate = || wire.exchange("GET http://a.test/", "x-do: allocate\r\n", b"").unwrap();
    assert_eq!(allocate().outcome(), "502 handler-memory-limit");
    let _waiting =
        [(); 12].map(|()| start(&host, "box", "GET http://slow.test/", "x-do: wrap\r\n"));
    eventually(|| slow.seen().len() == 12, || "the slow requests".into());
    let refused = allocate();
    assert_eq!(refused.outcome(), "503 overloaded");
    assert!(refused.body.contains("limits.hostHandlerMemoryMb"), "{refused:?}");
}

#[test]
fn no_kind_of_long_wait_holds_a_slot() {
    let (lab, gate) = (Lab::with_probe(), Gate::default());
    let _origins = (lab.origin_with("slow.test", BOTH, gate.service()), lab.origin("a.test"));
    let limits = "[limits]\ninstances = 1\nhostInstances = 1\nhandlerWaitSeconds = 600";
    let host = lab.configure(&format!("{PROBE}\n{limits}")).serve();
    let mut wire = host.register("box", Value::Null);
    let waits = [
        ("GET http://slow.test/", "x-do: wrap\r\n"),
        ("POST http://a.test/", "x-do: peek\r\nContent-Length: 5\r\n"),
        ("GET http://a.test/", "x-do: wasi-sleep\r\nx-arg: 500000\r\n"),
    ];
    let _waiting = waits.map(|(line, headers)| start(&host, "box", line, headers));
    eventually(|| gauge(&host, "busy_instances") == waits.len(), || "all to wait".into());
    assert_eq!(wire.get("http://a.test/").status, 200);
}

#[test]
fn requests_that_wait_for_approval_are_bounded_and_hold_up_no_other() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let host = lab.serve();
    let guard = json!({"handler": "requireApproval", "params": {"waitSeconds": 600}});
    let mut wire =
        host.register("box", json!({"policy": {"enableInternet": true, "guards": [guard]}}));
    let post = || start(&host, "box", "POST http://a.test/pay", "Content-Length: 0\r\n");
    let _waiting: Vec<_> = (0..256).map(|_| post()).collect();
    eventually(|| gauge(&host, "busy_instances") == 256, || "all to wait".into());
    assert_eq!(wire.get("http://a.test/read").status, 200);
    assert_eq!(post().receive().unwrap().outcome(), "403 approval-required");
    assert_eq!(origin.targets(), ["/read"]);
}
