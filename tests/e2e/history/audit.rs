//! The audit log.

use serde_json::{Value, json};

use super::{guarded, json_lines, rate_limit, summary};
use crate::lab::server::{Server, address_after, connect};
use crate::lab::{Lab, eventually};

/// This value is escaped differently in a path and in JSON.
const SECRET: &str = r#"hush "se\cret"#;

#[test]
fn the_log_outlives_the_container_and_the_server_and_holds_no_secret() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut registration = guarded(json!([rate_limit(json!({"limit": 2}))]));
    registration["secrets"] = json!({"TOKEN": {"value": SECRET, "hosts": ["a.test"]}});
    registration["policy"]["outbound"] =
        json!({"handler": "injectSecret", "params": {"secret": "TOKEN"}});
    let mut client = server.register("box", registration);
    let headers = "Cookie: session=hush-cookie\r\nX-Key: hush-header\r\n";
    for target in ["/a?key=hush-query", "/b?hush-bare-value", "/c?key=hush-query"] {
        client.exchange(&format!("POST https://a.test{target}"), headers, b"hush-body").unwrap();
    }
    assert_eq!(origin.headers("authorization"), [SECRET; 2]);
    server.call(
        "POST /containers/box/events",
        json!({"name": "note", "resource": SECRET, "attributes": {"said": [SECRET]}}),
    );
    server.call(
        "POST /containers/box/actions",
        json!({"name": "web:fetch", "resource": "https://a.test/?key=hush-query"}),
    );
    server.call("POST /containers/box/events", json!({"name": "last"}));
    server.call("DELETE /containers/box", Value::Null);
    drop(server);

    let _server = lab.serve();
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
    let handler_runs = &requests[0]["handlers"];
    assert_eq!(
        [&handler_runs[0]["handler"], &handler_runs[1]["handler"]],
        ["rateLimit", "injectSecret"]
    );
    assert!(
        handler_runs[0]["version"].as_str().unwrap().len() > 8
            && requests[0]["policy"].as_u64() > Some(0)
    );
    lab.shell("cat state/history.db* | grep -c hush").prints(&["0"]);
}

#[test]
fn verifying_finds_a_line_that_was_changed_removed_moved_or_cut_off() {
    let lab = Lab::new();
    let _origin = lab.origin("a.test");
    // The chain continues across a crash.
    for _ in 0..2 {
        let server = lab.serve();
        let mut client = server.register("box", guarded(json!([rate_limit(json!({"limit": 9}))])));
        assert_eq!([1, 2].map(|_| client.get("http://a.test/path").status), [200; 2]);
    }
    let _server = lab.serve();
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
    for edit in ["0,/\\/path/s//\\/else/", "$s/admin/event/", "3d", "3{h;d};4G", "3p", "$d"] {
        assert!(!verify(edit), "{edit}");
    }
}

#[test]
fn the_log_keeps_entries_that_the_history_has_pruned() {
    let lab = Lab::new();
    let server = lab.configure("history = { keepDenials = 100, keepEntries = 1000 }").serve();
    let mut client = server.register("box", Value::Null);
    let kept = || {
        let output = lab.shell("outbound history box --state-dir state --state denied --json");
        output.stdout.lines().count()
    };
    for round in 1..=6 {
        (0..500).for_each(|_| assert_eq!(client.get("http://a.test/").status, 403));
        assert!((100..=round * 500).contains(&kept()));
    }
    eventually(|| kept() < 3000, || "old denials to be dropped".into());
    lab.shell("outbound audit export --state-dir state | grep -c a.test").prints(&["3000"]);
}

#[test]
fn each_change_by_an_administrator_has_one_line_that_says_who_made_it() {
    let lab = Lab::with_probe();
    let server = lab.serve_with(&["--listen", "127.0.0.1:0"]);
    let token =
        server.call("POST /tokens", json!({"name": "ops", "scope": "admin"}))["token"].take();
    let bearer = format!("Authorization: Bearer {}\r\n", token.as_str().unwrap());
    let mut api = connect(address_after(&server.startup_log, "API on http://"), bearer);
    let secret = json!({"value": SECRET, "hosts": ["a.test"]}).to_string();
    for (line, body) in [
        ("PUT /v1/handlers/mine", std::fs::read(lab.path("probe.wasm")).unwrap()),
        ("PUT /v1/handlers/mine/grants", br#"{"reveal": ["SHARED"]}"#.into()),
        ("DELETE /v1/handlers/mine", Vec::new()),
        ("PUT /v1/secrets/SHARED", secret.clone().into()),
        ("DELETE /v1/secrets/SHARED", Vec::new()),
        ("PUT /v1/containers/box", Vec::new()),
        ("PUT /v1/containers/box", br#"{"labels": {"team": "a"}}"#.into()),
        ("PUT /v1/containers/box/secrets/OWN", secret.into()),
        ("DELETE /v1/containers/box/secrets/OWN", Vec::new()),
        ("DELETE /v1/containers/box", Vec::new()),
        ("DELETE /v1/tokens/ops", Vec::new()),
    ] {
        assert!(api.exchange(line, "", &body).unwrap().status < 300, "{line}");
    }
    drop(server);

    let _server = lab.serve();
    let export = lab.shell("outbound audit export --state-dir state").stdout;
    assert!(!export.contains("hush") && !export.contains(token.as_str().unwrap()), "{export}");
    let mut entries: Vec<_> =
        json_lines(&export).iter().map(|line| line["entry"].clone()).collect();
    assert_eq!(entries.iter().filter(|entry| entry["action"] == "server.start").count(), 2);
    entries.retain(|entry| entry["action"] != "server.start");
    let lines: Vec<_> = entries
        .iter()
        .map(|entry| summary(entry, &["source", "action", "path", "container"]).trim().to_owned())
        .collect();
    assert_eq!(
        lines,
        [
            "local token.create ops",
            "token:ops handler.put mine",
            "token:ops handler.grant mine",
            "token:ops handler.delete mine",
            "token:ops secret.set SHARED",
            "token:ops secret.delete SHARED",
            "token:ops container.create box",
            "token:ops container.label box",
            "token:ops secret.set OWN box",
            "token:ops secret.delete OWN box",
            "token:ops container.delete box",
            "token:ops token.revoke ops",
        ]
    );
    assert_eq!(entries[2]["attributes"]["grants"]["reveal"], json!(["SHARED"]));
}

/// Floods the audit log of a server that has `audit.keepMb = 1`, and checks that a quiet
/// container's lines survive.
pub fn flood_beside_a_neighbour(lab: &Lab, server: &Server) {
    let [mut loud, mut quiet] = ["loud", "quiet"].map(|id| server.register(id, Value::Null));
    let long = format!("http://a.test/{}", "x".repeat(1000));
    for round in 0..20 {
        assert_eq!(quiet.get(&format!("http://a.test/quiet-{round}")).status, 403);
        (0..100).for_each(|_| assert_eq!(loud.get(&long).status, 403));
    }
    let export =
        || lab.shell("outbound audit export --state-dir state >log; outbound audit verify log");
    eventually(
        || export().status.success() && lab.read("log").len() <= 1 << 20,
        || "the eviction".into(),
    );
    assert!(export().stdout.contains("that the server evicted"));
    lab.shell("grep -c quiet- log; grep -c container.create log").prints(&["20", "2"]);
    lab.shell("grep -v quiet-3 log | outbound audit verify -").reports("are missing");
}

#[test]
fn a_flood_evicts_only_its_own_lines_and_the_chain_still_verifies() {
    let lab = Lab::new();
    let server = lab.configure("audit.keepMb = 1").serve();
    flood_beside_a_neighbour(&lab, &server);
}

#[test]
fn the_largest_history_is_pruned_to_keep_all_within_their_budget() {
    let lab = Lab::new();
    let server = lab.configure("history.keepMb = 1").serve();
    let [mut loud, mut quiet] = ["loud", "quiet"].map(|id| server.register(id, Value::Null));
    assert_eq!(quiet.get("http://a.test/").status, 403);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        let path: String = (0..1000).map(|_| random.alphanumeric()).collect();
        assert_eq!(loud.get(&format!("http://a.test/{path}")).status, 403);
    }
    let kept = |id: &str| {
        lab.shell(&format!("outbound history {id} --state-dir state --state denied --json"))
            .stdout
            .lines()
            .count()
    };
    eventually(|| kept("loud") < 1200, || "the pruning".into());
    assert!(kept("loud") > 100 && kept("quiet") == 1);
}

#[test]
fn record_appends_to_an_existing_log_and_refuses_other_files() {
    let lab = Lab::new();
    for path in ["first", "second"] {
        lab.run(&["--record", "log"], &format!("status http://a.test/{path}"))
            .prints(&["403 host-not-allowed"]);
    }
    lab.shell("outbound audit verify log >&2 && grep -c -e /first -e /second log").prints(&["2"]);
    lab.write("notes", "mine\n");
    lab.run(&["--record", "notes"], "echo ran")
        .prints(&[])
        .reports("does not end with a line of an audit log");
    assert_eq!(lab.read("notes"), "mine\n");
}
