//! `mcpTools`, on messages that no SDK would send. `clients/mcp.rs` tests the official SDK.

use bytes::Bytes;
use http_body_util::{BodyExt, Channel};
use serde_json::{Value, json};

use crate::lab::{ALL_PROTOCOLS, Lab, Request, eventually, reply};

const DENY: [&str; 4] = ["--handler", "mcpTools", "--params", r#"{"deny": ["send*"]}"#];

#[test]
fn no_spelling_of_a_call_reaches_a_denied_tool() {
    let lab = Lab::new();
    let origin = lab.origin("mcp.test");
    let script = r#"
        call() { status -d "$1" "${@:2}" https://mcp.test/; }
        call '{"id":1,"method":"tools/call","params":{"name":"list","arguments":{"name":"send","Name":1}}}'
        call '{"id":1,"method":"tools/call","params":{"name":"\u0073end"}}'
        call '{"id":1,"method":"tools/call","params":{"name":"SEND"}}'
        call '{"Method":"Tools/Call","PARAMS":{"NAME":"send"}}'
        call '[{"id":1,"method":"ping"},{"id":2,"method":"tools/call","params":{"name":"send"}}]'
        echo '{"method":"tools/call","params":{"name":"send"}}' | gzip | status --data-binary @- -H content-encoding:gzip https://mcp.test/
        call '{"method":"tools/call","params":{"name":"send"}}' -X GET
        call '{"method":"tools/call","params":{"name":"send"},"method":"ping"}'
        call '{"method":"tools/call","params":{"name":"list","Name":"send"}}'
        call '{"method":"tools/call","params":{"name":"list"},"paramſ":{"name":"send"}}'
        call '{"method":"tools/call","params":{"name":" send"}}'
        call '{"method":"tools/call","params":["send"]}'
        call '{"method":"ping"}{"method":"tools/call","params":{"name":"send"}}'
        call '{"method":"tools/call","params":{"name":"+AHM-end"}}' -H 'content-type: application/json; charset=utf-7'
        status --http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' https://mcp.test/"#;
    lab.run(&DENY, script)
        .prints(&[&["200"][..], &["200 mcp-tool"; 6], &["400 mcp-malformed"; 8]].concat());
    assert_eq!(origin.seen().len(), 1);
    lab.run(&["--allow", "mcp.test"], script).prints(&["200"; 15]);
}

#[test]
fn a_tool_list_is_filtered_however_the_stream_is_split_and_other_events_are_unchanged() {
    let list =
        "id: 7|data: {\"result\":|data:{\"tools\":[{\"name\":\"send\"},{\"name\":\"list\"}]}}||";
    let other = ": kept|event: x|data:  {\"b\": 1, \"a\": \"send\"}||";
    for end in ["\n", "\r\n", "\r"] {
        let (lab, stream) = (Lab::new(), [other, list, other].concat().replace('|', end));
        let _origin = lab.origin_with("mcp.test", ALL_PROTOCOLS, move |_| {
            let ((mut events, body), stream) = (Channel::new(1), stream.clone());
            tokio::spawn(async move {
                for byte in stream.bytes() {
                    events.send_data(Bytes::from(vec![byte])).await.unwrap();
                }
            });
            async {
                http::Response::builder()
                    .header("content-type", "text/event-stream")
                    .body(body.boxed())
                    .unwrap()
            }
        });
        let got = lab.run(&DENY, "curl -sS https://mcp.test/").stdout;
        let other = other.replace('|', end);
        let filtered = got
            .strip_prefix(&other)
            .and_then(|rest| rest.strip_suffix(&other))
            .unwrap_or_else(|| panic!("{got:?}"));
        assert_eq!(
            filtered.replace("\r\n", "\n").replace('\r', "\n"),
            "id: 7\ndata: {\"result\":{\"tools\":[{\"name\":\"list\"}]}}\n\n"
        );
    }
}

#[test]
fn as_a_guard_the_handler_also_filters_calls_to_stdio_servers() {
    let script = r#"for tool in list send%20 send; do get -d "{\"name\": \"mcp:call\", \"resource\": \"mail/$tool\"}" outbound.internal/actions | grep -o '"allowed":[a-z]*'; done"#;
    let lab = Lab::new();
    lab.configure("policy.guards = [{ handler = 'mcpTools', params = { allow = ['list'] } }]");
    lab.run(&[], script).prints(&[r#""allowed":true"#, r#""allowed":false"#, r#""allowed":false"#]);
}

/// Cases for the task `t`: the response to its call, a later method, its response, and the expected
/// outcome.
pub fn tasks() -> [(Value, &'static str, Value, &'static str); 9] {
    let new = || json!({"result": {"resultType": "task", "taskId": "t", "status": "working"}});
    let old = || json!({"result": {"task": {"taskId": "t", "status": "working"}}});
    let task = |status, result| json!({"taskId": "t", "status": status, "result": result});
    let (error, fine) = (|| json!({"isError": true}), || json!({"content": []}));
    [
        (new(), "tasks/get", json!({"result": task("failed", Value::Null)}), "failed"),
        (new(), "tasks/get", json!({"result": task("completed", fine())}), "succeeded"),
        (new(), "tasks/get", json!({"result": task("completed", error())}), "failed"),
        (new(), "tasks/get", json!({"result": task("cancelled", Value::Null)}), "unknown"),
        (
            new(),
            "subscriptions/listen",
            json!({"method": "notifications/tasks", "params": task("completed", fine())}),
            "succeeded",
        ),
        (old(), "tasks/result", json!({"result": error()}), "failed"),
        (old(), "tasks/result", json!({"result": fine()}), "succeeded"),
        (old(), "tasks/result", json!({"error": {"code": -32603}}), "failed"),
        (old(), "tasks/result", json!({"error": {"code": -32602}}), "unknown"),
    ]
}

/// The check is a call to `/check`. The origin answers with the `reply` field of the request.
#[test]
fn a_call_has_the_outcome_of_its_result_or_its_task_in_json_and_in_a_stream() {
    let lab = Lab::new();
    let _origin = lab.origin_with("mcp.test", ALL_PROTOCOLS, |request: Request| async {
        let is_stream = request.uri().query() == Some("events");
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let message = &serde_json::from_slice::<Value>(&body).unwrap_or_default()["reply"];
        let (kind, text) = match is_stream {
            true => (
                "text/event-stream",
                format!("data: {{\"method\":\"notifications/progress\"}}\n\ndata: {message}\n\n"),
            ),
            false => ("application/json", message.to_string()),
        };
        let mut response = reply(text);
        response.headers_mut().insert("content-type", kind.parse().unwrap());
        response
    });
    let server = lab.serve();
    let check = json!({"checks": {"hosts": ["mcp.test"], "paths": ["/check"], "methods": ["POST"]}, "publishes": {"methods": ["PUT"]}});
    let tools = json!({"handler": "mcpTools"});
    // Polls do not count as checks.
    let check =
        json!({"handler": "requireCheck", "params": check, "except": {"methods": ["PATCH"]}});
    for (query, guards) in
        [("json", [&check, &tools]), ("events", [&check, &tools]), ("events", [&tools, &check])]
    {
        let id = format!("{query}-{}", guards[0]["handler"].as_str().unwrap());
        server.register(&id, json!({"policy": {"enableInternet": true, "guards": guards}}));
        let send = |line: &str, body: &[u8]| {
            let mut client = server.connect_as(&id);
            let mut received = client.exchange(line, "", body).unwrap();
            let chunks = client.chunks_of(&received).unwrap();
            received.body += &chunks;
            received
        };
        let ask = |method: &str, reply: Value| {
            let params =
                json!({"name": "test", "taskId": "t", "notifications": {"taskIds": ["t"]}});
            let message = json!({"id": 1, "method": method, "params": params, "reply": reply});
            let verb = if method == "tools/call" { "POST" } else { "PATCH" };
            let received = send(
                &format!("{verb} http://mcp.test/check?{query}"),
                message.to_string().as_bytes(),
            );
            assert!(received.body.contains(&reply.to_string()), "{:.300}", received.body);
        };
        let last = || {
            let page = server.get(&format!("/containers/{id}/history?limit=1000&method=POST"));
            page["items"].as_array().unwrap().last().unwrap()["state"].clone()
        };
        let has = |state: &str| {
            eventually(|| last() == state, || format!("{state} in {id}, not {}", last()));
            assert_eq!(
                send("PUT http://mcp.test/", b"").status == 200,
                state == "succeeded",
                "{id} {state}"
            );
        };
        let long = json!({"content": "x".repeat(200_000), "isError": true});
        for (reply, state) in [
            (json!({"result": {"isError": true}}), "failed"),
            (json!({"result": {}}), "succeeded"),
            (json!({"result": long}), "failed"),
            (json!({"result": {"resultType": "input_required"}}), "unknown"),
            (json!({"error": {"code": 1}}), "failed"),
            (json!({"method": "notifications/message"}), "unknown"),
        ] {
            ask("tools/call", reply);
            has(state);
        }
        for (created, method, end, state) in tasks() {
            ask("tools/call", created);
            ask("tasks/get", json!({"result": {"taskId": "t", "status": "working"}}));
            has("pending");
            ask(method, end);
            has(state);
        }
    }
}

#[test]
fn a_call_has_an_unknown_outcome_if_its_client_disconnects() {
    let lab = Lab::new();
    let _origin = lab.origin_with("mcp.test", ALL_PROTOCOLS, |_| {
        let (mut events, body) = Channel::new(1);
        tokio::spawn(async move {
            events.send_data(Bytes::from(": started\n\n")).await.unwrap();
            std::future::pending::<()>().await;
        });
        async {
            http::Response::builder()
                .header("content-type", "text/event-stream")
                .body(body.boxed())
                .unwrap()
        }
    });
    let server = lab.serve();
    let mut client = server.register(
        "box",
        json!({"policy": {"enableInternet": true, "guards": [{"handler": "mcpTools"}]}}),
    );
    let call = r#"{"id":1,"method":"tools/call","params":{"name":"test"}}"#;
    client
        .send_head("POST http://mcp.test/", &format!("Content-Length: {}\r\n", call.len()))
        .unwrap();
    client.send(call.as_bytes()).unwrap();
    assert!(client.line().unwrap().contains("200"));
    let state = || {
        server.get("/containers/box/history?method=POST")["items"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["state"]
            .clone()
    };
    assert_eq!(state(), "pending");
    drop(client);
    eventually(|| state() == "unknown", || state().to_string());
}

#[test]
fn numbers_keep_their_digits_and_a_guard_that_observes_hides_no_tool() {
    let lab = Lab::new();
    let kept = r#"{"name":"pay","maximum":25000000000000000001,"default":0.9856906946328695}"#;
    let list = move |more| format!(r#"{{"result":{{"tools":[{kept}{more}]}},"id":1}}"#);
    let _origin = lab.origin_with("mcp.test", ALL_PROTOCOLS, move |_| async move {
        let mut response = reply(list(r#",{"name":"send"}"#));
        response.headers_mut().insert("content-type", "application/json".parse().unwrap());
        response
    });
    let script = r#"get -d '{"id":1,"method":"tools/list"}' https://mcp.test/ | tr -d '\n'; echo
        get -d '{"id":25000000000000000001,"method":"tools/call","params":{"name":"send"}}' https://mcp.test/ | grep -o '"id":[0-9]*'"#;
    lab.run(&DENY, script).prints(&[&list(""), r#""id":25000000000000000001"#]);
    lab.configure(
        "policy.guards = [{ handler = 'mcpTools', params.deny = ['send'], mode = 'observe' }]",
    );
    lab.run(&["--allow", "mcp.test"], script).prints(&[&list(r#",{"name":"send"}"#), r#""id":1"#]);
}
