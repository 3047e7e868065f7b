use serde_json::{Value, json};

use super::column;
use crate::lab::running::EVAL_LOOP;
use crate::lab::server::connect;
use crate::lab::{Lab, eventually};

#[test]
fn the_newest_entries_of_one_container_or_of_all_are_found_and_followed() {
    let lab = Lab::new();
    let server = lab
        .configure("policy = { deniedHosts = ['b.test'], outbound.handler = 'respond' }")
        .serve();
    let [mut one, mut two] = ["one", "two"].map(|id| server.register(id, Value::Null));
    two.get("http://b.test/early");
    (0..300).for_each(|number| drop(one.get(&format!("http://a.test/{number}"))));
    two.get("http://a.test/late");
    let paths = |query: &str| column(&server.get(query)["items"], "path");
    assert_eq!(paths("/activity?last=2&kind=request"), ["/299", "/late"]);
    assert_eq!(paths("/activity?last=5&state=denied"), ["/early"]);
    assert_eq!(paths("/activity?container=two&kind=request"), ["/early", "/late"]);
    let newest = server.get("/containers/one/history?last=2");
    assert_eq!(column(&newest["items"], "path"), ["/298", "/299"]);
    let before = &newest["items"][0]["position"];
    assert_eq!(paths(&format!("/containers/one/history?last=2&before={before}")), ["/296", "/297"]);

    let (mut stream, cursor) = (server.api(), server.get("/activity?last=1")["cursor"].clone());
    stream
        .send_head(&format!("GET /v1/activity?follow=true&after={}", cursor.as_str().unwrap()), "")
        .unwrap();
    assert_eq!(stream.receive().unwrap().header("content-type"), "text/event-stream");
    two.get("http://a.test/live");
    let event = (0..20).map(|_| stream.line().unwrap()).find(|line| line.starts_with("data:"));
    assert!(event.unwrap().contains("\"/live\""));
}

#[test]
fn a_request_has_its_rules_timings_reason_and_log_lines_and_the_history_has_no_query() {
    let lab = Lab::with_probe();
    let server = lab.configure("handlers.probe.file = 'probe.wasm'").serve();
    let policy = json!({"guards": [{"handler": "probe"}], "outboundByHost": {"a.test": {"handler": "readOnly"}}});
    let secrets = json!({"KEY": {"value": "a-real-value", "hosts": ["a.test"]}});
    let mut client = server.register("box", json!({"policy": policy, "secrets": secrets}));
    let denial = client
        .exchange("POST http://a.test/", "x-do: log\r\nx-arg: saw a-real-value\r\n", b"")
        .unwrap();
    let error = &denial.json()["error"];
    let notes =
        server.get(&format!("/containers/box/notes/{}", error["requestId"].as_str().unwrap()));
    assert_eq!(notes["message"], error["message"]);
    assert_eq!(
        notes["log"][0],
        json!({"handler": "probe", "level": "info", "line": "saw [secret]"})
    );
    assert_eq!(server.try_call("GET /containers/box/notes/0", Value::Null).status, 404);

    let entry = &server.get("/containers/box/history?last=1")["items"][0];
    assert_eq!(
        column(&entry["handlers"], "rule"),
        ["policy.guards[0]", "policy.outboundByHost.\"a.test\""]
    );
    assert!(
        entry["handlers"][0]["micros"].as_u64().unwrap()
            <= entry["micros"]["ended"].as_u64().unwrap()
    );
    assert!(!entry.to_string().contains("saw"));
}

#[test]
fn the_overview_agrees_with_the_guards_and_survives_pruning_and_a_restart() {
    let lab = Lab::new();
    let _origins = [lab.origin("a.test"), lab.origin("crm.test")];
    let server = lab.configure("history.keepEntries = 5").serve();
    let guards = json!([
        {"handler": "rateLimit", "params": {"limit": 3, "windowSeconds": 3600, "methods": ["POST"]}},
        {"handler": "rateLimit", "params": {"limit": 100, "sum": "json:/n"}, "match": {"methods": ["POST"]}},
        {"handler": "taint", "params": {"sources": {"hosts": ["crm.test"]}}},
    ]);
    let mut client =
        server.register("box", json!({"policy": {"enableInternet": true, "guards": guards}}));
    let posts = [0; 4].map(|_| {
        client
            .exchange("POST http://a.test/", "content-type: application/json\r\n", br#"{"n": 7}"#)
            .unwrap()
            .status
    });
    assert_eq!(posts, [200, 200, 200, 429]);
    let overview = server.get("/containers/box/overview");
    assert_eq!(
        overview["taints"],
        json!([{"rule": "policy.guards[2]", "cause": null, "incomplete": false}])
    );
    assert_eq!(
        overview["traffic"]["hosts"],
        json!([{"host": "a.test", "allowed": 3, "denied": 1, "failed": 0}])
    );

    (0..30).for_each(|number| drop(client.get(&format!("http://crm.test/{number}"))));
    server.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    server.get("/containers/box/history");
    drop(server);
    let overview = lab.serve().get("/containers/box/overview");
    assert_eq!(overview["taints"][0]["cause"]["path"], "/0");
    assert_eq!(column(&overview["budgets"], "spent"), ["3", "21"]);
    assert_eq!(column(&overview["milestones"], "change"), ["set the catch-all to noHttp"]);
}

#[test]
fn a_denial_is_stored_with_its_rule_and_a_reason_that_quotes_no_value() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let server = lab.configure("handlers.probe.file = 'probe.wasm'").serve();
    let guards = json!([{"handler": "probe"}, {"handler": "readOnly"}]);
    let mut client =
        server.register("box", json!({"policy": {"allowedHosts": ["a.test"], "guards": guards}}));
    let quoted =
        client.exchange("GET http://a.test/", "x-do: deny\r\nx-arg: hunter2\r\n", b"").unwrap();
    assert_eq!(quoted.json()["error"]["message"], "hunter2");
    assert_eq!(
        client.exchange("POST http://a.test/?q=hunter2", "", b"hunter2").unwrap().status,
        405
    );
    assert_eq!((client.get("http://b.test/").status, origin.seen().len()), (403, 0));
    assert_eq!(client.get("http://a.test/").status, 200);
    server.get("/containers/box/history");
    drop(server);

    let server = lab.serve();
    let denials = &server.get("/containers/box/history?state=denied")["items"];
    assert_eq!(column(denials, "rule"), ["policy.guards[0]", "policy.guards[1]", "allowedHosts"]);
    assert_eq!(denials[0]["reason"], "[…]");
    let printed = lab.shell("outbound history box --state-dir state").stdout;
    let line = "405 read-only by policy.guards[1] because this container may only read from a.test";
    assert!(printed.contains(line), "{printed}");
    assert!(!server.get("/audit").to_string().contains("hunter2"));
}

#[test]
fn the_overview_counts_old_denials_and_names_its_window() {
    let lab = Lab::new();
    let server = lab.serve();
    let policy = json!({"allowedHosts": ["a.test"], "outbound": {"handler": "respond"}});
    let mut client = server.register("box", json!({"policy": policy}));
    (0..5).for_each(|_| assert_eq!(client.get("http://b.test/").status, 403));
    assert!(server.get("/containers/box/overview")["traffic"]["allowedSince"].is_null());
    (0..10_010).for_each(|_| assert_eq!(client.get("http://a.test/").status, 200));
    let traffic = &server.get("/containers/box/overview")["traffic"];
    assert_eq!(traffic["denials"], json!([{"name": "b.test", "denied": 5, "allowance": "b.test"}]));
    assert!(traffic["allowedSince"].is_string() && traffic["deniedSince"].is_null());
}

/// Returns a console link's address, and the sign-in request body for its code.
fn parts(link: &str) -> (std::net::SocketAddr, Vec<u8>) {
    let (address, code) =
        link.split_once("http://").unwrap().1.split_once("/console/#code=").unwrap();
    (address.parse().unwrap(), json!({"code": code.lines().next()}).to_string().into())
}

#[test]
fn a_link_signs_in_once_within_its_scope_and_no_other_origin_can_use_the_token() {
    let lab = Lab::new();
    let _server = lab.serve();
    let (address, code) =
        parts(&lab.shell("outbound console --state-dir state --scope read").stdout);
    let mut client = connect(address, String::new());
    assert!(
        client
            .get("/console/")
            .header("content-security-policy")
            .contains("frame-ancestors 'none'")
    );
    assert_eq!([client.get("/v1/caller").status, client.get("/metrics").status], [401, 401]);
    let token =
        client.exchange("POST /v1/console/session", "", &code).unwrap().json()["token"].clone();
    assert_eq!(client.exchange("POST /v1/console/session", "", &code).unwrap().status, 401);

    client.headers = format!("Authorization: Bearer {}\r\n", token.as_str().unwrap());
    assert_eq!(
        client.get("/v1/caller").json(),
        json!({"name": "console", "scope": "read", "tenant": null})
    );
    assert_eq!(client.get("/metrics").status, 200);
    for (line, headers, status) in [
        ("PUT /v1/containers/box", "", 403),
        ("POST /v1/console/links", "", 403),
        ("GET /v1/caller", "Origin: http://evil.test\r\n", 403),
        ("GET /v1/caller", "Sec-Fetch-Site: same-site\r\n", 403),
        ("GET /v1/caller", "Origin: http://outbound\r\n", 200),
        ("DELETE /v1/console/session", "", 204),
        ("GET /v1/caller", "", 401),
    ] {
        assert_eq!(client.exchange(line, headers, b"").unwrap().status, status, "{line} {headers}");
    }
}

#[test]
fn the_console_of_a_run_grants_approvals_and_the_command_cannot_reach_it() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    lab.configure("policy = { enableInternet = true, guards = [{ handler = 'requireApproval' }] }");
    let mut run =
        lab.configure_upstream("allowPrivate = ['127.0.0.0/8']").start(&["--console"], EVAL_LOOP);
    let (address, code) = parts(&run.wait_for_stderr("#code="));
    let mut client = connect(address, String::new());
    let token =
        client.exchange("POST /v1/console/session", "", &code).unwrap().json()["token"].clone();
    client.headers = format!("Authorization: Bearer {}\r\n", token.as_str().unwrap());
    let mut approved = |url: &str| {
        assert_eq!(run.ask(&format!("status -d x {url}")), "403 approval-required");
        let id = client.get("/v1/approvals?state=pending").json()["items"][0]["id"].clone();
        let line = format!("POST /v1/approvals/{}", id.as_str().unwrap());
        assert_eq!(client.exchange(&line, "", br#"{"decision": "grant"}"#).unwrap().status, 200);
        run.ask(&format!("status -d x {url}"))
    };
    assert_eq!((&*approved("https://a.test/"), origin.seen().len()), ("200", 1));
    let own = format!("-H 'Host: 127.0.0.1' http://a.test:{}/v1/health", address.port());
    assert_eq!(approved(&own), "403 address-of-host");
    let count =
        || client.get("/v1/activity?kind=approval").json()["items"].as_array().unwrap().len() == 2;
    eventually(count, || "both decisions".into());
}
