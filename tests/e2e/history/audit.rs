//! The audit log.

use serde_json::{Value, json};

use super::{guarded, json_lines, rate_limit, summary};
use crate::lab::Lab;

/// It looks different in a path and in JSON.
const SECRET: &str = r#"hush "se\cret"#;

#[test]
fn it_outlives_the_container_and_the_host_and_holds_no_secret() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let host = lab.serve();
    let mut registration = guarded(json!([rate_limit(json!({"limit": 2}))]));
    registration["secrets"] = json!({"TOKEN": {"value": SECRET, "hosts": ["a.test"]}});
    registration["policy"]["outbound"] =
        json!({"handler": "injectSecret", "params": {"secret": "TOKEN"}});
    let mut wire = host.register("box", registration);
    let headers = "Cookie: session=hush-cookie\r\nX-Key: hush-header\r\n";
    for target in ["/a?key=hush-query", "/b?hush-bare-value", "/c?key=hush-query"] {
        wire.exchange(&format!("POST https://a.test{target}"), headers, b"hush-body").unwrap();
    }
    assert_eq!(origin.headers("authorization"), [SECRET; 2]);
    host.call(
        "POST /containers/box/events",
        json!({"name": "note", "resource": SECRET, "attributes": {"said": [SECRET]}}),
    );
    host.call(
        "POST /containers/box/actions",
        json!({"name": "web:fetch", "resource": "https://a.test/?key=hush-query"}),
    );
    host.call("POST /containers/box/events", json!({"name": "last"}));
    host.call("DELETE /containers/box", Value::Null);
    drop(host);

    let _host = lab.serve();
    let export = lab.shell("outbound audit export --state-dir state").stdout;
    assert!(!export.contains("hush"), "{export}");
    let lines = json_lines(&export);
    let requests =
        lines.iter().map(|line| &line["entry"]).filter(|entry| entry["kind"] == "request");
    let requests: Vec<_> = requests.filter(|entry| entry["state"] != "pending").collect();
    assert_eq!(
        requests
            .iter()
            .map(|entry| summary(entry, &["container", "method", "path", "decision", "state"]))
            .collect::<Vec<_>>(),
        [
            "box POST /a allowed succeeded",
            "box POST /b allowed succeeded",
            "box POST /c denied denied"
        ]
    );
    let turns = &requests[0]["handlers"];
    assert_eq!([&turns[0]["handler"], &turns[1]["handler"]], ["rateLimit", "injectSecret"]);
    assert!(
        turns[0]["version"].as_str().unwrap().len() > 8 && requests[0]["policy"].as_u64() > Some(0)
    );
    lab.shell("cat state/history.db* | grep -c hush").prints(&["0"]);
}

#[test]
fn verifying_finds_a_line_that_was_changed_removed_moved_or_cut_off() {
    let lab = Lab::new();
    let _origin = lab.origin("a.test");
    // The chain goes on across a crash.
    for _ in 0..2 {
        let host = lab.serve();
        let mut wire = host.register("box", guarded(json!([rate_limit(json!({"limit": 9}))])));
        assert_eq!([1, 2].map(|_| wire.get("http://a.test/path").status), [200; 2]);
    }
    let _host = lab.serve();
    lab.shell("outbound audit export --state-dir state >log");
    let head = json_lines(&lab.read("log")).pop().unwrap()["hash"].take();
    let verify = |edit: &str| {
        lab.shell(&format!("sed '{edit}' log | outbound audit verify - --head {head}"))
            .status
            .success()
    };
    assert!(verify("") && verify("s/$/\\r/"));
    assert!(
        lab.shell("outbound audit verify --state-dir state")
            .stdout
            .contains(head.as_str().unwrap())
    );
    for edit in ["0,/\\/path/s//\\/else/", "$s/box/fox/", "3d", "3{h;d};4G", "3p", "$d"] {
        assert!(!verify(edit), "{edit}");
    }
}

#[test]
fn it_keeps_what_the_working_history_has_dropped() {
    let lab = Lab::new();
    let host = lab.configure("history = { keepDenials = 100, keepEntries = 1000 }").serve();
    let mut wire = host.register("box", Value::Null);
    let kept = || {
        let output = lab.shell("outbound history box --state-dir state --state denied --json");
        output.stdout.lines().count()
    };
    for round in 1..=6 {
        (0..500).for_each(|_| assert_eq!(wire.get("http://a.test/").status, 403));
        assert!((100..=round * 500).contains(&kept()));
    }
    crate::lab::eventually(|| kept() < 3000, || "old denials to be dropped".into());
    lab.shell("outbound audit export --state-dir state | grep -c a.test").prints(&["3000"]);
}
