//! `outbound replay` and `outbound learn`.

use serde_json::json;

use super::{guarded, json_lines, summary};
use crate::lab::Lab;

/// Returns the path and new decision of each finding, and the exit status.
fn replay(lab: &Lab, policy: &str, source: &str) -> (Vec<String>, Option<i32>) {
    lab.write("new.toml", policy);
    let output = lab.shell(&format!("outbound replay --config new.toml --json {source}"));
    let describe = |finding: &serde_json::Value| {
        format!(
            "{} {}",
            summary(&finding["recorded"], &["path"]),
            summary(&finding["now"], &["decision", "code"])
        )
    };
    (json_lines(&output.stdout).iter().map(describe).collect(), output.status.code())
}

#[test]
fn a_replay_prints_what_differs_and_sends_nothing() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let mut policy = guarded(json!([]));
    policy["policy"]["deniedHosts"] = json!(["b.test"]);
    let mut client = server.register("box", policy);
    client.get("http://a.test/one");
    client.get("http://b.test/two");
    server
        .call("POST /containers/box/events", json!({"name": "fs:read", "resource": "/private/a"}));
    client
        .exchange(
            "POST http://a.test/three",
            "Content-Type: application/json\r\n",
            b"{\"amount\": 5}",
        )
        .unwrap();
    lab.shell("outbound audit export --state-dir state >audit");

    let same = format!(
        "upstream.connectTo.'a.test' = '{}'\n[policy]\nenableInternet = true\ndeniedHosts = ['b.test']\n",
        origin.address
    );
    for source in ["box --state-dir state", "--file audit"] {
        for (policy, findings) in [
            (same.clone(), &[][..]),
            (
                "policy.allowedHosts = ['b.test']".into(),
                &["/one denied host-not-allowed", "/two allowed", "/three denied host-not-allowed"],
            ),
            (
                format!(
                    "{same}guards = [{{ handler = 'taint', params.sources.actions = ['fs:read'] }}]"
                ),
                &["/three denied tainted"],
            ),
            (
                format!(
                    "{same}guards = [{{ handler = 'rateLimit', params = {{ limit = 9, methods = ['POST'], sum = 'json:/amount' }} }}]"
                ),
                &["/three undecided"],
            ),
        ] {
            let (found, status) = replay(&lab, &policy, source);
            assert_eq!(
                (found, status),
                (
                    findings.iter().map(|line| line.to_string()).collect(),
                    Some((!findings.is_empty()).into())
                ),
                "{policy}"
            );
        }
    }
    assert_eq!(origin.seen().len(), 2);
}

#[test]
fn a_replay_runs_on_the_recorded_clock() {
    let lab = Lab::new();
    let entry = |(index, seconds): (usize, u64)| {
        let moment = json!({"position": index * 2 + 1, "clockMs": seconds * 1000});
        json!({
            "position": index * 2 + 2, "clockMs": seconds * 1000, "opened": moment, "time": "2001-01-01T00:00:00Z",
            "container": "box", "id": index.to_string(), "kind": "request", "decision": "allowed", "state": "succeeded",
            "method": "GET", "scheme": "https", "host": "a.test", "port": 443, "path": format!("/{seconds}"), "status": 200
        })
        .to_string()
    };
    lab.write(
        "record",
        [1000, 4000, 5000, 9000].into_iter().enumerate().map(entry).collect::<Vec<_>>().join("\n"),
    );
    let policy = "[policy]\nenableInternet = true\nguards = [{ handler = 'rateLimit', params = { limit = 1, windowSeconds = 3600 } }]";
    assert_eq!(
        replay(&lab, policy, "--file record"),
        (vec!["/4000 denied rate-limited".to_owned()], Some(1))
    );
    // Two containers that had the same ID.
    lab.write(
        "record",
        [entry((0, 1000)), entry((0, 1001)).replace(r#""id":"0""#, r#""id":"1""#)].join("\n"),
    );
    assert_eq!(replay(&lab, policy, "--file record"), (vec![], Some(0)));
    lab.write("record", "not JSON\n");
    assert_eq!(
        lab.shell("outbound replay --config new.toml --file record")
            .reports("record:1")
            .status
            .code(),
        Some(2)
    );
}

#[test]
fn a_learned_policy_allows_the_recorded_work_and_nothing_else() {
    let lab = Lab::new();
    let [api, cdn, other] = ["api.test", "cdn.test", "other.test"].map(|host| lab.origin(host));
    let work = "status https://cdn.test/file; status -d x https://api.test/issues/$RANDOM/comments
        for name in a b c d e f g h i; do status -X PUT https://api.test/files/$name; done | uniq
        status https://denied.test/";
    let rest = "status https://other.test/; status -d x https://cdn.test/up; status -X DELETE https://api.test/files/a
        status -d x https://api.test/issues/1";
    lab.configure("policy = { enableInternet = true, deniedHosts = ['denied.test'] }")
        .run(&["--record", "record"], work)
        .prints(&["200", "200", "200", "403 host-denied"]);
    let learnt = lab.shell("outbound learn --file record").stdout;
    assert!(learnt.contains("# \"denied.test:443\", was denied"), "{learnt}");
    assert_eq!(replay(&lab, &learnt, "--file record"), (vec![], Some(0)));

    lab.configure(&learnt).run(&[], &format!("{work}\n{rest}")).prints(&[
        "200",
        "200",
        "200",
        "403 host-not-allowed",
        "403 host-not-allowed",
        "405 read-only",
        "405 read-only",
        "405 read-only",
    ]);
    assert_eq!([&api, &cdn, &other].map(|origin| origin.seen().len()), [20, 2, 0]);
    lab.configure("policy.enableInternet = true").run(&[], rest).prints(&["200"; 4]);
    lab.shell("outbound learn --file /dev/null").reports("no request is recorded");
}
