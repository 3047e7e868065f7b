//! The API's conventions: bad input, preconditions, pagination and the OpenAPI document.

use serde_json::{Value, json};

use super::{allow_hosts, respond};
use crate::lab::Lab;

#[test]
fn bad_input_gets_a_4xx_that_names_the_cause_and_changes_nothing() {
    let lab = Lab::new();
    let server = lab.serve();
    let mut client = server.register(
        "box",
        json!({"policy": {"outbound": respond("kept"), "deniedHosts": ["*.b.test"]}}),
    );
    let before = server.get("/containers/box");
    let deep = format!(
        r#"{{"handler": "noHttp", "params": {{"a": {}{}}}}}"#,
        "[".repeat(120),
        "]".repeat(120)
    );
    let oversized = format!("[{}\"a.test\"]", "\"a.test\",".repeat(2_000_000));
    for (line, body, outcome, words) in [
        (
            "PUT /containers/box/outbound-handler",
            r#"{"handler": "nohttp"}"#,
            "400 invalid",
            r#"did you mean "noHttp""#,
        ),
        (
            "PUT /containers/box/outbound-handler",
            r#"{"handler": "allowHosts", "params": {"allowedHostnames": "a"}}"#,
            "400 invalid",
            "allowedHostnames: invalid type",
        ),
        (
            "PUT /containers/box/outbound-handler",
            r#"{"handler": "noHttp", "exclusiv": true}"#,
            "400 invalid",
            "did you mean `exclusive`",
        ),
        (
            "PUT /containers/box/outbound-handler",
            r#"{"handler": "noHttp""#,
            "400 malformed-json",
            "line 1 column 20",
        ),
        (
            "PUT /containers/box/outbound-handler",
            r#"{"handler": "noHttp"} x"#,
            "400 malformed-json",
            "trailing",
        ),
        (
            "PUT /containers/box/outbound-handler",
            r#"["noHttp"]"#,
            "400 invalid",
            "expected a binding",
        ),
        ("PUT /containers/box/outbound-handler", "", "400 malformed-json", "not JSON"),
        (
            "PATCH /containers/box/outbound-by-host",
            r#"{"a.test": {"handler": "noHttp"}, "b.test": {"handler": "x"}}"#,
            "400 invalid",
            r#""b.test".handler"#,
        ),
        (
            "PATCH /containers/box/outbound-by-host",
            r#"{"a.test": {"handler": "noHttp"}, "A.test": null}"#,
            "400 invalid",
            "keep one of them",
        ),
        (
            "PUT /containers/box/allowed-hosts",
            r#"["a.test", "https://b.test"]"#,
            "400 invalid",
            "[1]: \"https://b.test\" is not a host pattern",
        ),
        (
            "PATCH /containers/box/allowed-hosts",
            r#"{"remove": ["a.test"]}"#,
            "400 invalid",
            "no list to remove from",
        ),
        (
            "PATCH /containers/box/denied-hosts",
            r#"{"remove": ["x.b.test"]}"#,
            "400 invalid",
            r#""*.b.test" covers it"#,
        ),
        (
            "PATCH /containers/box/denied-hosts",
            r#"{"add": ["c.test"], "remove": ["C.test"]}"#,
            "400 invalid",
            "also in `add`",
        ),
        ("PUT /containers/box/outbound-handler", &deep, "400 invalid", "nest more than 32 deep"),
        ("PUT /containers/box/allowed-hosts", &oversized, "413 too-large", "16 MiB"),
        (
            "PUT /containers/box/guards",
            r#"[{"handler": "noHttp", "exclusive": true}]"#,
            "400 invalid",
            "guards[0].exclusive",
        ),
        (
            "PUT /containers/box",
            r#"{"labels": {"a": "b"}, "secrets": {"A": {"value": "v", "hosts": []}}}"#,
            "400 invalid",
            "secrets.A.hosts",
        ),
        (
            "PUT /containers/box/secrets/A",
            r#"{"fromFile": "/etc/passwd", "hosts": ["a.test"]}"#,
            "400 invalid",
            "unknown key `fromFile`",
        ),
        (
            "PUT /containers/box/secrets/A",
            r#"{"value": "v", "hosts": ["a.test"], "expiresAt": "tomorrow"}"#,
            "400 invalid",
            "expiresAt",
        ),
        (
            "PUT /containers/new",
            r#"{"policy": {"guards": [{"handler": "respond", "params": {"status": 1}}]}}"#,
            "400 invalid",
            "from 200 to 599",
        ),
        ("PUT /containers/a%2Fb", "{}", "400 invalid", "an ID is"),
        ("PUT /containers/absent/guards", "[]", "404 not-found", r#"no container "absent""#),
        ("POST /containers/box", "{}", "405 method-not-allowed", "PUT, GET, DELETE"),
        ("GET /containers?limit=0", "", "400 invalid", "from 1 to 1000"),
        ("GET /containers?lable=a", "", "400 invalid", "lable"),
        ("POST /tokens", r#"{"name": "a", "scope": "root"}"#, "400 invalid", "`admin`"),
    ] {
        let refused = server.send(line, "", body.as_bytes());
        assert!(
            refused.outcome() == outcome
                && refused.json()["error"]["message"].as_str().unwrap().contains(words),
            "{line} {body:.80}: {refused:?}"
        );
    }
    assert_eq!(
        (server.get("/containers/box"), client.get("http://a.test/").body),
        (before, "kept".to_owned())
    );
    assert_eq!(server.get("/containers")["items"].as_array().unwrap().len(), 1);
    assert_eq!(
        server.send("PUT /containers/box/guards", "", "\u{feff}[]\r\n".as_bytes()).status,
        200
    );
}

#[test]
fn of_changes_that_race_with_one_etag_exactly_one_is_made() {
    let lab = Lab::new();
    let server = lab.serve();
    let created = server.send("PUT /containers/box", "If-None-Match: *\r\n", b"");
    assert_eq!(
        (created.status, created.header("etag")),
        (201, created.json()["etag"].as_str().unwrap())
    );
    assert_eq!(
        server.send("PUT /containers/box", "If-None-Match: *\r\n", b"").outcome(),
        "412 precondition-failed"
    );
    let condition = format!("If-Match: {}\r\n", created.header("etag"));
    let statuses = std::thread::scope(|scope| {
        let (server, condition) = (&server, &condition);
        let race = |number| {
            scope.spawn(move || {
                server
                    .send(
                        "PUT /containers/box/outbound-handler",
                        condition,
                        respond(number).to_string().as_bytes(),
                    )
                    .status
            })
        };
        std::array::from_fn::<_, 16, _>(race).map(|racer| racer.join().unwrap())
    });
    assert_eq!(statuses.iter().filter(|status| **status == 412).count(), 15);
    let winner = statuses.iter().position(|status| *status == 200).unwrap();
    assert_eq!(server.connect_as("box").get("http://a.test/").body, winner.to_string());
    assert_eq!(server.send("DELETE /containers/box", &condition, b"").status, 412);

    // An etag does not match a later container with the same ID.
    server.call("DELETE /containers/box", Value::Null);
    server.call("PUT /containers/box", Value::Null);
    assert_eq!(server.send("PUT /containers/box/guards", &condition, b"[]").status, 412);
}

#[test]
fn changes_that_race_without_an_etag_are_all_made() {
    let lab = Lab::new();
    let server = lab.serve();
    server.call("PUT /containers/box", Value::Null);
    std::thread::scope(|scope| {
        for number in 0..16 {
            let server = &server;
            scope.spawn(move || {
                server.call(
                    "PATCH /containers/box/denied-hosts",
                    json!({"add": [format!("n{number}.test")]}),
                )
            });
        }
    });
    assert_eq!(server.get("/containers/box")["deniedHosts"].as_array().unwrap().len(), 16);
}

#[test]
fn shared_secrets_and_handlers_have_etags_too() {
    let lab = Lab::with_probe();
    let server = lab.serve();
    let secret = br#"{"value": "v", "hosts": ["a.test"]}"#;
    let handler =
        server.send("PUT /handlers/probe", "", &std::fs::read(lab.path("probe.wasm")).unwrap());
    for (made, line, body) in [
        (server.send("PUT /secrets/A", "", secret), "PUT /secrets/A", &secret[..]),
        (handler, "PUT /handlers/probe/grants", br#"{"secrets": ["A"]}"#),
    ] {
        let condition = format!("If-Match: {}\r\n", made.header("etag"));
        assert_eq!(
            [(); 2].map(|()| server.send(line, &condition, body).status),
            [200, 412],
            "{line}"
        );
    }
}

#[test]
fn pages_skip_nothing_when_the_list_changes_between_them() {
    let lab = Lab::new();
    let server = lab.serve();
    for number in 0..7 {
        server.call(
            &format!("PUT /containers/c{number}"),
            json!({"labels": {"odd": (number % 2 == 1).to_string()}}),
        );
    }
    let page = |query: &str| {
        let page = server.get(&format!("/containers?{query}"));
        format!(
            "{} {}",
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["id"].as_str().unwrap())
                .collect::<String>(),
            page["next"]
        )
    };
    assert_eq!(page("limit=3"), r#"c0c1c2 "c2""#);
    server.call("DELETE /containers/c0", Value::Null);
    server.call("DELETE /containers/c2", Value::Null);
    assert_eq!(page("limit=4&after=c2"), "c3c4c5c6 null");
    assert_eq!(page("limit=2&label=odd%3Dtrue"), r#"c1c3 "c3""#);
}

#[test]
fn explain_names_each_step_and_agrees_with_what_happens() {
    let lab = Lab::new();
    let _origin = lab.origin("plain.test");
    let server = lab.serve();
    let policy = json!({
        "allowedHosts": ["*.test"],
        "deniedHosts": ["denied.test"],
        "guards": [{"handler": "readOnly", "except": {"methods": ["GET"]}}],
        "outboundByHost": {"*.own.test": respond("own"), "x.own.test": allow_hosts(&[])},
    });
    let mut client = server.register("box", json!({"policy": policy}));
    for (method, name, outcome, words, happens) in [
        ("GET", "denied.test", "denied", r#""denied.test" matches"#, "403 host-denied"),
        ("GET", "other.example", "denied", "no pattern matches", "403 host-not-allowed"),
        ("GET", "plain.test", "forwarded", "skipped by its match or except", "200"),
        ("PUT", "a.own.test", "handled", "policy.guards[0] runs", "405 read-only"),
        (
            "GET",
            "a.own.test",
            "handled",
            r#"policy.outboundByHost."*.own.test" is the most specific"#,
            "200",
        ),
        ("GET", "x.own.test", "denied", "so it will deny", "403 host-not-allowed"),
    ] {
        let output = lab
            .shell(&format!("outbound explain box http://{name}/ -X {method} --state-dir state"));
        assert!(
            output.stdout.contains(words)
                && output.stdout.ends_with(&format!("Outcome: {outcome}\n")),
            "{output:?}"
        );
        assert_eq!(
            client.exchange(&format!("{method} http://{name}/"), "", b"").unwrap().outcome(),
            happens
        );
    }
}

#[test]
fn the_openapi_document_is_complete_and_matches_the_responses() {
    let lab = Lab::new();
    let server = lab.serve();
    let document = server.get("/openapi.json");
    let text = document.to_string();
    for reference in text.split(r##""$ref":"#"##).skip(1) {
        assert!(
            document.pointer(reference.split('"').next().unwrap()).is_some(),
            "{reference:.60}"
        );
    }
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    for (schema, reply) in [
        ("Container", server.call("PUT /containers/box", Value::Null)),
        ("PolicyState", server.call("PUT /containers/box/guards", json!([]))),
        ("Handler", server.get("/handlers/noHttp")),
        ("Error", server.try_call("GET /absent", Value::Null).json()),
    ] {
        assert_eq!(
            keys(&document["components"]["schemas"][schema]["properties"]),
            keys(&reply),
            "{schema}"
        );
    }
    let manual = include_str!("../../../docs/reference/api.md");
    for path in keys(&document["paths"]) {
        assert!(
            manual.contains(path.strip_prefix("/v1/containers/{id}").unwrap_or(&path)),
            "{path} is not in the manual"
        );
    }
}
