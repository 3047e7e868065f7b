//! `mcpTools`, on messages that no SDK would send. The official SDK is among the `clients`.

use bytes::Bytes;
use http_body_util::{BodyExt, Channel};

use crate::lab::{BOTH, Lab};

const DENY: [&str; 4] = ["--handler", "mcpTools", "--params", r#"{"deny": ["send*"]}"#];

#[test]
fn no_spelling_of_a_call_gets_a_denied_tool_past() {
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
fn a_list_is_filtered_however_its_stream_is_cut_and_other_events_stay_as_they_are() {
    let list =
        "id: 7|data: {\"result\":|data:{\"tools\":[{\"name\":\"send\"},{\"name\":\"list\"}]}}||";
    let other = ": kept|event: x|data:  {\"b\": 1, \"a\": \"send\"}||";
    for end in ["\n", "\r\n", "\r"] {
        let (lab, stream) = (Lab::new(), [other, list, other].concat().replace('|', end));
        let _origin = lab.origin_with("mcp.test", BOTH, move |_| {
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
fn as_a_guard_it_has_the_same_say_over_stdio_servers() {
    let script = r#"for tool in list send%20 send; do get -d "{\"name\": \"mcp:call\", \"resource\": \"mail/$tool\"}" outbound.internal/actions | grep -o '"allowed":[a-z]*'; done"#;
    let lab = Lab::new();
    lab.configure("policy.guards = [{ handler = 'mcpTools', params = { allow = ['list'] } }]");
    lab.run(&[], script).prints(&[r#""allowed":true"#, r#""allowed":false"#, r#""allowed":false"#]);
}
