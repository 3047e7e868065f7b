//! Per-container and shared secrets, with rotation and expiry.

use serde_json::{Value, json};

use crate::lab::Lab;

fn secret(value: &str) -> Value {
    json!({"value": value, "hosts": ["a.test"]})
}

const INJECT: &str = "policy.outbound = { handler = 'injectSecret', params.secret = 'TOKEN' }";

#[test]
fn two_containers_get_different_tokens_from_one_handler() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.configure(INJECT).serve();
    for id in ["one", "two"] {
        server.call(
            &format!("PUT /containers/{id}"),
            json!({"secrets": {"TOKEN": secret(&format!("token-of-{id}"))}}),
        );
    }
    let runs = ["one", "two"].map(|id| (id, lab.join(id, &[])));
    std::thread::scope(|scope| {
        for (id, mut run) in runs {
            scope.spawn(move || {
                assert_eq!(
                    run.ask(&format!("curl -s --parallel 'https://a.test/{id}?[1-50]' | wc -c")),
                    "300"
                )
            });
        }
    });
    assert_eq!(origin.seen().len(), 100);
    assert!(origin.seen().iter().all(
        |seen| seen.header("authorization") == format!("token-of-{}", &seen.0.uri.path()[1..])
    ));
}

#[test]
fn a_containers_secret_overrides_a_shared_one_and_changes_apply_to_open_connections() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.configure(INJECT).serve();
    let mut client = server.register("box", Value::Null);
    let until = |end: &str| json!({"value": "dated", "hosts": ["a.test"], "expiresAt": end});
    for (line, body, outcome) in [
        ("PUT /secrets/TOKEN", secret("shared"), "200"),
        ("PUT /containers/box/secrets/TOKEN", secret("own"), "200"),
        ("PUT /containers/box/secrets/TOKEN", secret("rotated"), "200"),
        (
            "PUT /containers/box/secrets/TOKEN",
            until("2020-01-01T00:00:00+02:00"),
            "502 secret-unavailable",
        ),
        ("PUT /containers/box/secrets/TOKEN", until("9000-01-01T00:00:00Z"), "200"),
        ("DELETE /containers/box/secrets/TOKEN", Value::Null, "200"),
        (
            "PUT /secrets/TOKEN",
            json!({"value": "moved", "hosts": ["b.test"]}),
            "403 secret-not-allowed",
        ),
        ("DELETE /secrets/TOKEN", Value::Null, "502 secret-unavailable"),
    ] {
        server.call(line, body);
        assert_eq!(client.get("https://a.test/").outcome(), outcome, "{line}");
    }
    assert_eq!(origin.headers("authorization"), ["shared", "own", "rotated", "dated", "shared"]);
}

#[test]
fn a_secret_expires_by_itself() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.configure(INJECT).serve();
    let mut client = server.register("box", Value::Null);
    lab.shell(
        "echo value | outbound secret set TOKEN --hosts a.test --expires-in 2 --state-dir state",
    );
    crate::lab::eventually(
        || client.get("https://a.test/").body.contains("the secret TOKEN has expired"),
        || "the expiry".into(),
    );
    let sent = origin.seen().len();
    assert_eq!((client.get("https://a.test/").status, origin.seen().len()), (502, sent));
}

#[test]
fn a_placeholder_is_per_container_and_survives_a_rotation() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.configure("policy.enableInternet = true").serve();
    let rotate = |value: &str| {
        server.call(
            "PUT /secrets/TOKEN",
            json!({"value": value, "hosts": ["a.test"], "placeholder": true}),
        )
    };
    rotate("ghp_first");
    let others = server.call("PUT /containers/other", Value::Null)["env"]["TOKEN"]
        .as_str()
        .unwrap()
        .to_owned();
    let (mut run, send) =
        (lab.join("box", &[]), r#"status -H "Authorization: token $TOKEN" https://a.test/"#);
    assert_eq!(run.ask(send), "200");
    rotate("github_pat_second");
    assert_eq!(run.ask(send), "200");
    assert_eq!(run.ask(&format!("TOKEN={others}; {send}")), "200");
    assert_eq!(
        origin.headers("authorization"),
        ["token ghp_first", "token github_pat_second", &format!("token {others}")]
    );
}

#[test]
fn no_reply_log_line_or_stored_file_holds_a_value_or_a_key() {
    const VALUE: &str = "a-very-secret-value";
    let lab = Lab::new();
    let _origin = lab.origin("a.test");
    lab.export("SOURCE", VALUE).configure(&format!(
        "{INJECT}\nsecrets.FILED = {{ fromEnv = 'SOURCE', hosts = ['a.test'] }}"
    ));
    let server = lab.serve_with(&["--verbose"]);
    let replies = [
        server.try_call("PUT /containers/box", json!({"secrets": {"TOKEN": secret(VALUE)}})),
        server.try_call("PUT /secrets/OTHER", secret(VALUE)),
        server.try_call("GET /secrets", Value::Null),
        server.try_call("DELETE /secrets/FILED", Value::Null),
        server.try_call("PUT /secrets/OTHER", json!(VALUE)),
        server.try_call("PUT /containers/box", json!({"secrets": {"TOKEN": VALUE}})),
        server.send("PUT /secrets/OTHER", "", format!(r#"{{"value": "{VALUE}"#).as_bytes()),
        server.connect_as("box").get("https://a.test/"),
    ];
    assert_eq!(
        replies.each_ref().map(|reply| reply.status),
        [201, 200, 200, 409, 400, 400, 400, 200]
    );
    let token = server.call("POST /tokens", json!({"name": "t", "scope": "read"}))["token"]
        .as_str()
        .unwrap()
        .to_owned();
    let url = replies[0].json()["proxyUrl"].as_str().unwrap().to_owned();
    let password = url.split([':', '@']).nth(2).unwrap();
    let logged = server.process.wait_for_stderr("GET https://a.test/ 200");
    assert!(!format!("{replies:?}{logged}").contains(VALUE));
    lab.shell(&format!("grep -rlaF -e {VALUE} -e 'PRIVATE KEY' -e {password} -e {token} state; grep -laF a.test state/state.db*")).prints(&["state/state.db-wal"]);
}
