//! A denial that only a handler sees is in the summary too.

use crate::handlers::PROBE_FUNCTIONS;
use crate::lab::Lab;

#[test]
fn a_denial_is_listed_once_whether_or_not_a_handler_passes_it_on() {
    let lab = Lab::with_probe();
    lab.add_guest("standard");
    let origin = lab.origin("a.test");
    lab.configure(
        "handlers.probe.file = 'probe.wasm'
        policy.guards = [{ handler = 'probe' }, { handler = 'readOnly' }]",
    );
    let script = format!(
        "{PROBE_FUNCTIONS}
        probed wrap x -d body https://a.test/
        probe wasi-fetch side.test https://a.test/
        get https://unknown.test/"
    );
    let output = lab.run(&["--handler", "standard.wasm"], &script);
    output
        .prints(&["405 read-only", "ErrorCode::HttpRequestDenied", "refused"])
        .reports("2 requests denied:\n  a.test:443 (read-only): ")
        .reports(" (not-granted): ")
        .reports("1 request failed:\n  unknown.test:443 (dns-error): ");
    assert_eq!(origin.connections(), 0);
}
