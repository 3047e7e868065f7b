//! Logging is bounded, and a slow log reader delays no request.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::handlers::PROBE;
use crate::lab::{Lab, Running};

/// At 4 kB a line, this is more than a pipe holds and more than a container may log at once.
const LINES: usize = 600;

/// Starts `command`, and stops reading its standard error from the line `last` until the file
/// `read` exists.
fn with_unread_log(lab: &Lab, command: &Command, last: &str) -> Running {
    let wait = "for _ in {1..2400}; do [ -e read ] && break; sleep 0.05; done";
    let script = format!(r#"exec "$@" 2> >(sed -u '/{last}$/q' >&2; {wait}; cat >&2)"#);
    let mut shell = lab.command("bash");
    shell.args(["-c", &script, "bash"]).arg(command.get_program()).args(command.get_args());
    Running::start(&mut shell)
}

fn written_and_dropped(log: &str) -> (usize, usize) {
    let dropped = log.lines().filter_map(|line| line.strip_prefix("outbound: dropped "));
    (
        log.lines().filter(|line| line.ends_with("xxxx")).count(),
        dropped.map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).sum(),
    )
}

#[test]
fn a_server_works_while_its_log_is_unread_and_accounts_for_every_line() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    lab.configure("handlers.probe.file = 'probe.wasm'\npolicy.outbound.handler = 'probe'");
    lab.share_compiled_code("state");
    let server = lab.await_server("state", with_unread_log(&lab, &lab.serve_command(), "ready"));
    let [mut noisy, mut quiet] = ["noisy", "quiet"].map(|id| server.register(id, Value::Null));
    let long = format!("x-do: log\r\nx-arg: {}\r\n", "x".repeat(4000));
    for _ in 0..LINES {
        assert_eq!(noisy.exchange("GET http://a.test/", &long, b"").unwrap().status, 200);
    }
    quiet.exchange("GET http://a.test/", "x-do: log\r\nx-arg: hello\r\n", b"").unwrap();
    server.call("PUT /containers/noisy/outbound-handler", json!({"handler": "noHttp"}));
    assert_eq!((noisy.get("http://a.test/").status, origin.seen().len()), (403, LINES + 1));

    server.process.signal(Signal::TERM);
    lab.write("read", "");
    let output = server.process.finish();
    let (written, dropped) = written_and_dropped(&output.stderr);
    assert!(output.status.success() && written >= 250);
    assert_eq!(written + dropped, LINES);
    output.reports("quiet: probe: hello\n").reports("outbound: draining\n");
}

#[test]
fn a_run_works_while_its_log_is_unread_and_writes_it_before_it_exits() {
    let lab = Lab::with_probe();
    let _origin = lab.origin("a.test");
    let script = "echo started >&2
        curl -s -o /dev/null -w '%{http_code}\n' -H 'x-do: log' -H \"x-arg: $(printf x%.0s {1..4000})\" 'http://a.test/[1-100]' | grep -c 200";
    lab.write_config();
    let flags = [&PROBE[..], &["--config", "outbound.toml"]].concat();
    let run = with_unread_log(&lab, &lab.outbound(&flags, script), "started");
    run.wait_for("100\n");
    lab.write("read", "");
    assert_eq!(written_and_dropped(&run.finish().stderr), (100, 0));
}
