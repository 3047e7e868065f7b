//! A job's requests, and how its result reports them.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{JobFixture, fixtures, outcome};
use crate::lab::{ALL_PROTOCOLS, Origin, Request, eventually, reply};

/// The last request is never answered.
const PAY: &str = "wget -qO- --post-data 1 http://a.test/first; probe get https://a.test/read; wget -qO- --post-data 2 'http://a.test/never?key=hush'";

fn payment_origin(fixture: &JobFixture) -> Origin {
    fixture.lab.origin_with("a.test", ALL_PROTOCOLS, |request: Request| async move {
        if request.uri().path() == "/never" {
            std::future::pending::<()>().await;
        }
        reply("paid")
    })
}

#[track_caller]
fn assert_reconciles(result: &Value, code: &str) {
    let urls = |list: &str| {
        result["requests"][list]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| format!("{} {}", request["method"], request["url"]).replace('"', ""))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (outcome(result), &result["requests"]["complete"]),
        (code, &json!(true)),
        "{result}"
    );
    assert_eq!(
        [urls("unknown"), urls("written")],
        [["POST http://a.test/never"], ["POST http://a.test/first"]]
    );
}

#[test]
fn a_job_needs_a_policy_to_send_and_never_sees_the_injected_secret() {
    for fixture in fixtures() {
        let [origin, other] = ["a.test", "b.test"].map(|host| fixture.lab.origin(host));
        fixture.lab.export("TOKEN", "real-secret");
        fixture.configure("[secrets]\nTOKEN = { fromEnv = 'TOKEN', hosts = ['a.test'] }");
        let script = "(probe get https://a.test/; probe get https://b.test/; env) >/output/result";
        let denied = fixture.run(&fixture.manifest("denied", script, json!({"network": "deny"})));
        assert!(!outcome(&denied).contains("200") && origin.seen().is_empty(), "{denied}");

        let network = json!({"outboundByHost": {"a.test": {"handler": "injectSecret", "params": {"secret": "TOKEN"}}}});
        let allowed =
            fixture.run(&fixture.manifest("allowed", script, json!({"network": network})));
        assert!(
            outcome(&allowed).starts_with("200 a.test\n403")
                && !outcome(&allowed).contains("real-secret"),
            "{allowed}"
        );
        assert_eq!(
            (origin.headers("authorization"), other.seen().len()),
            (vec!["real-secret".to_owned()], 0)
        );
    }
}

#[test]
fn after_a_timeout_the_result_lists_the_requests_to_reconcile() {
    for fixture in fixtures() {
        let _origin = payment_origin(&fixture);
        let manifest = fixture.manifest(
            "a",
            PAY,
            json!({"network": {"allowedHosts": ["a.test"]}, "limits": {"seconds": 5}}),
        );
        assert_reconciles(&fixture.run(&manifest), "timeout");
        fixture
            .start("show a")
            .finish()
            .reports("POST http://a.test/never may or may not have taken effect");
    }
}

#[test]
fn after_a_crash_the_result_lists_the_requests_and_the_job_never_runs_again() {
    for fixture in fixtures() {
        let origin = payment_origin(&fixture);
        for (round, (signal, code)) in
            (1..).zip([(Signal::KILL, "crashed"), (Signal::INT, "cancelled")])
        {
            let mark = format!("{code}-on-{}", fixture.machine.engine);
            let manifest = fixture.manifest(
                code,
                &format!("{PAY}; sleep 1000; : {mark}"),
                json!({"network": {"allowedHosts": ["a.test"]}}),
            );
            let running = fixture.start_job(&manifest);
            eventually(|| origin.seen().len() == 3 * round, || "the requests".into());
            fixture.await_command(&mark, true);
            running.signal(signal);
            running.finish();
            fixture.await_command(&mark, false);
            assert_reconciles(&fixture.run(&manifest), code);
            assert_eq!(origin.seen().len(), 3 * round);
        }
    }
}
