use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16};

use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::column;
use crate::lab::server::Server;
use crate::lab::{ALL_PROTOCOLS, Lab, Origin, Request, eventually, reply, skip_without};

/// An OTLP collector that answers with `status`, or hangs while `status` is 0.
struct Collector {
    origin: Origin,
    status: Arc<AtomicU16>,
    bodies: Arc<Mutex<Vec<(String, bytes::Bytes)>>>,
}

impl Collector {
    /// Listens on loopback, which containers cannot reach.
    fn start(lab: &Lab, more: &str) -> Self {
        let (status, bodies) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<_>>>::default());
        let handles = (status.clone(), bodies.clone());
        let origin = Origin::start(
            ([127, 0, 0, 1], 0).into(),
            &["unused"],
            ALL_PROTOCOLS,
            move |request: Request| {
                let (status, bodies) = handles.clone();
                async move {
                    let signal = request.uri().path().replace("/v1/", "");
                    let body = request.into_body().collect().await.unwrap().to_bytes();
                    let mut response = reply("");
                    match status.load(SeqCst) {
                        0 => std::future::pending().await,
                        200 => bodies.lock().push((signal, body)),
                        other => *response.status_mut() = other.try_into().unwrap(),
                    }
                    response
                }
            },
        );
        let policy = "[policy]\ndeniedHosts = ['b.test']\noutbound.handler = 'respond'";
        lab.configure(&format!("{policy}\n[otlp]\nendpoint = 'http://{}'\n{more}", origin.address));
        Self { origin, status, bodies }
    }

    fn decoded(&self, lab: &Lab) -> Value {
        for (number, (signal, body)) in self.bodies.lock().iter().enumerate() {
            lab.write(&format!("otlp/{number:04}.{signal}"), body);
        }
        lab.write("otlp.py", include_str!("../clients/programs/otlp.py"));
        let output = lab.shell("python3.13 otlp.py otlp/*");
        serde_json::from_str(&output.stdout).expect(&output.stderr)
    }
}

fn metrics(server: &Server) -> String {
    server.api().get("/metrics").body
}

#[test]
fn metrics_pass_promtool_and_no_workload_adds_a_series() {
    if skip_without(&["promtool"]) {
        return;
    }
    let lab = Lab::new();
    let _collector = Collector::start(&lab, "");
    let server = lab.serve();
    let mut client = server.register("box", Value::Null);
    client.get("http://a.test/");
    client.get("http://b.test/");
    let before = metrics(&server).lines().count();
    let mut other = server.register("other", Value::Null);
    for number in 0..20 {
        other.exchange(&format!("M{number} http://n{number}.test/{number}"), "", b"").unwrap();
    }
    let text = metrics(&server);
    assert_eq!(text.lines().count(), before);
    for line in [
        r#"outbound_operations_total{kind="request",state="succeeded"} 21"#,
        r#"outbound_problems_total{code="host-denied"} 1"#,
        r#"outbound_handler_duration_seconds_count{handler="respond"} 21"#,
        r#"outbound_decision_duration_seconds_bucket{le="+Inf"} 22"#,
        "outbound_containers 2",
        "outbound_connections 2",
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
    }
    assert!(text.contains("process_open_fds"));
    let bucket = "outbound_decision_duration_seconds_bucket{le=\"";
    let bounds = text.lines().filter_map(|line| line.strip_prefix(bucket)?.split('"').next());
    assert_eq!(
        bounds.collect::<Vec<_>>().join(" "),
        "0.000025 0.0001 0.00025 0.001 0.0025 0.01 0.025 0.1 0.25 1 10 60 +Inf"
    );
    lab.write("metrics", text);
    lab.shell("promtool check metrics <metrics 2>&1; echo $?").prints(&["0"]);
}

#[test]
fn traces_and_decisions_follow_the_conventions_and_a_run_flushes_them_on_exit() {
    if skip_without(&["python3.13"]) {
        return;
    }
    let lab = Lab::new();
    let collector = Collector::start(&lab, "headersFromEnv = 'HEADERS'\nserviceName = 'egress'");
    let script = r#"echo "${HEADERS-hidden}"; status 'https://a.test/one?key=private'; status -X WIPE http://b.test:81/"#;
    lab.export("HEADERS", "x-key=a%20b, x-team=c").run(&["--id", "box"], script).prints(&[
        "hidden",
        "200",
        "403 host-denied",
    ]);
    assert_eq!(collector.origin.headers("x-key")[0], "a b");
    let all = collector.decoded(&lab);
    assert!(!all.to_string().contains("private"));
    let (spans, logs) = (&all["traces"], &all["logs"]);
    assert_eq!(column(spans, "name"), ["GET", "handler respond", "HTTP"]);
    for (key, expected) in [
        ("kind", ["SPAN_KIND_CLIENT"; 2]),
        ("service.name", ["egress"; 2]),
        ("container.id", ["box"; 2]),
        ("http.request.method", ["GET", "_OTHER"]),
        ("http.request.method_original", ["null", "WIPE"]),
        ("url.full", ["https://a.test/one", "http://b.test:81/"]),
        ("server.port", ["443", "81"]),
        ("http.response.status_code", ["200", "403"]),
        ("error.type", ["null", "host-denied"]),
        ("status", ["null", r#"{"code":"STATUS_CODE_ERROR"}"#]),
    ] {
        assert_eq!(column(&json!([spans[0], spans[2]]), key), expected, "{key}");
    }
    assert_eq!(
        [&spans[1]["traceId"], &spans[1]["parentSpanId"]],
        [&spans[0]["traceId"], &spans[0]["spanId"]]
    );
    assert!(column(spans, "startTimeUnixNano")[0] < column(spans, "endTimeUnixNano")[0]);
    assert_eq!(column(logs, "eventName"), ["outbound.decision"; 2]);
    assert_eq!(column(logs, "outbound.decision"), ["allowed", "denied"]);
    assert_eq!(logs[1]["spanId"], spans[2]["spanId"]);
}

#[test]
fn requests_continue_while_a_collector_hangs_or_fails_and_exports_are_retried() {
    if skip_without(&["python3.13"]) {
        return;
    }
    let lab = Lab::new();
    let collector = Collector::start(&lab, "signals = ['logs']\nsamplePercent = 0");
    collector.status.store(503, SeqCst);
    let server = lab.serve();
    let mut client = server.register("box", Value::Null);
    let mut both = |path: &str| {
        ["a", "b"].map(|name| client.get(&format!("http://{name}.test/{path}")).status)
    };
    assert_eq!(both("failing"), [200, 403]);
    server.process.wait_for_stderr("cannot export to otlp.endpoint");
    collector.status.store(200, SeqCst);
    eventually(|| metrics(&server).contains(r#"{outcome="sent"} 4"#), || metrics(&server));
    let logs = &collector.decoded(&lab)["logs"];
    assert_eq!(
        column(logs, "eventName"),
        ["outbound.admin", "outbound.admin", "outbound.decision"]
    );
    assert_eq!(logs[2]["url.full"], "http://b.test/failing");

    collector.status.store(0, SeqCst);
    let before = collector.origin.seen().len();
    both("first");
    eventually(|| collector.origin.seen().len() > before, || "an export".into());
    assert!((0..200).all(|_| both("hanging") == [200, 403]));
    assert!(metrics(&server).contains(r#"{outcome="sent"} 4"#));
}

#[test]
fn invalid_otlp_settings_are_refused_at_startup() {
    let lab = Lab::new();
    for (keys, message) in [
        ("endpoint = 'localhost:4318'", "otlp.endpoint"),
        ("endpoint = 'http://c.test/v1/traces'", "base URL"),
        ("endpoint = 'http://c.test', headersFromEnv = 'UNSET'", "is not set"),
        ("endpoint = 'http://c.test', samplePercent = 101", "from 0 to 100"),
        ("endpoint = 'http://c.test', signals = ['metrics']", "otlp.signals"),
    ] {
        lab.configure(&format!("otlp = {{ {keys} }}"))
            .run(&[], "echo ran")
            .prints(&[])
            .reports(message);
    }
}

#[test]
fn each_structured_log_line_is_json_without_terminal_control_characters() {
    let lab = Lab::with_probe();
    lab.configure("handlers.probe.file = 'probe.wasm'\npolicy.guards = [{ handler = 'probe' }]");
    let server = lab.serve_with(&["--log-format", "json", "--verbose"]);
    let headers = "x-do: log\r\nx-arg: \"}\u{9b}31m\u{202e}\r\n";
    let denial = server
        .register("box", Value::Null)
        .exchange("GET http://a.test/p?q=private", headers, b"")
        .unwrap();
    let message = server.process.wait_for_stderr("host-not-allowed");
    assert!(message.is_ascii() && !message.contains("private"), "{message}");
    let lines: Vec<Value> =
        message.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [.., logged, decided] = &lines[..] else { panic!("{message}") };
    assert_eq!(
        [&logged["handler"], &logged["level"], &logged["container"]],
        ["probe", "info", "box"]
    );
    assert_eq!(
        [&logged["requestId"], &decided["requestId"]],
        [&denial.json()["error"]["requestId"]; 2]
    );
    assert_eq!(
        json!([decided["url"], decided["status"], decided["code"]]),
        json!(["http://a.test/p", 403, "host-not-allowed"])
    );
}

#[test]
fn a_partial_success_is_counted_and_not_sent_again_when_another_signal_is_throttled() {
    let lab = Lab::new();
    let is_throttled = Arc::new(AtomicBool::new(true));
    let answer = move |request: Request| {
        let mut response = reply("");
        if request.uri().path() == "/v1/traces" {
            // `partial_success`, with one rejected span and a message.
            response = reply(&b"\x0a\x0b\x08\x01\x12\x07too old"[..]);
        } else if is_throttled.swap(false, SeqCst) {
            *response.status_mut() = http::StatusCode::TOO_MANY_REQUESTS;
            response.headers_mut().insert("retry-after", 2.into());
        }
        async { response }
    };
    let collector = Origin::start(([127, 0, 0, 1], 0).into(), &["unused"], ALL_PROTOCOLS, answer);
    lab.configure(&format!("otlp.endpoint = 'http://{}'", collector.address));
    let mut run = lab.start(&[], "status http://a.test/; read -r");
    eventually(|| collector.seen().len() >= 3, || format!("{:?}", collector.targets()));
    run.send_line("");
    run.finish().reports("rejected 1 items of traces: too old").reports("429");
    assert_eq!(collector.targets(), ["/v1/traces", "/v1/logs", "/v1/logs"]);
}

#[test]
fn nothing_is_exported_before_retry_after_has_passed_even_at_exit() {
    let lab = Lab::new();
    let answer = |_: Request| async {
        let mut response = reply("");
        *response.status_mut() = http::StatusCode::SERVICE_UNAVAILABLE;
        response.headers_mut().insert("retry-after", 1000.into());
        response
    };
    let collector = Origin::start(([127, 0, 0, 1], 0).into(), &["unused"], ALL_PROTOCOLS, answer);
    lab.configure(&format!("otlp.endpoint = 'http://{}'", collector.address));
    let run = lab.start(&[], "status http://a.test/; read -r");
    run.wait_for_stderr("it answered 503");
    run.finish();
    assert_eq!(collector.targets(), ["/v1/traces"]);
}
