//! A job's requests, and what its result says of them.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Shop, outcome, shops};
use crate::lab::{BOTH, Origin, Request, eventually, reply};

/// The second request is never answered.
const PAY: &str = "wget -qO- --post-data 1 http://a.test/first; probe get https://a.test/read; wget -qO- --post-data 2 'http://a.test/never?key=hush'";

fn bank(shop: &Shop) -> Origin {
    shop.lab.origin_with("a.test", BOTH, |request: Request| async move {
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
fn a_request_leaves_only_under_a_policy_and_gets_a_secret_that_the_job_never_holds() {
    for shop in shops() {
        let [origin, other] = ["a.test", "b.test"].map(|host| shop.lab.origin(host));
        shop.lab.export("TOKEN", "real-secret");
        shop.configure("[secrets]\nTOKEN = { fromEnv = 'TOKEN', hosts = ['a.test'] }");
        let script = "(probe get https://a.test/; probe get https://b.test/; env) >/output/result";
        let denied = shop.run(&shop.manifest("denied", script, json!({"network": "deny"})));
        assert!(!outcome(&denied).contains("200") && origin.seen().is_empty(), "{denied}");

        let network = json!({"outboundByHost": {"a.test": {"handler": "injectSecret", "params": {"secret": "TOKEN"}}}});
        let allowed = shop.run(&shop.manifest("allowed", script, json!({"network": network})));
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
    for shop in shops() {
        let _origin = bank(&shop);
        let manifest = shop.manifest(
            "a",
            PAY,
            json!({"network": {"allowedHosts": ["a.test"]}, "limits": {"seconds": 5}}),
        );
        assert_reconciles(&shop.run(&manifest), "timeout");
        shop.start("show a")
            .finish()
            .tells("POST http://a.test/never may or may not have taken effect");
    }
}

#[test]
fn after_a_crash_it_does_too_and_the_job_never_runs_again() {
    for shop in shops() {
        let origin = bank(&shop);
        for (round, (signal, code)) in
            (1..).zip([(Signal::SIGKILL, "crashed"), (Signal::SIGINT, "cancelled")])
        {
            let mark = format!("{code}-on-{}", shop.machine.engine);
            let manifest = shop.manifest(
                code,
                &format!("{PAY}; sleep 1000; : {mark}"),
                json!({"network": {"allowedHosts": ["a.test"]}}),
            );
            let running = shop.start_job(&manifest);
            eventually(|| origin.seen().len() == 3 * round, || "the requests".into());
            shop.awaits(&mark, true);
            running.signal(signal);
            running.finish();
            shop.awaits(&mark, false);
            assert_reconciles(&shop.run(&manifest), code);
            assert_eq!(origin.seen().len(), 3 * round);
        }
    }
}
