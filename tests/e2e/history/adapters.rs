//! `outbound hook` and `outbound mcp`.

use serde_json::{Value, json};

use super::{guarded, json_lines, logged, summary};
use crate::lab::{Lab, Running, lacks};

/// `hook EVENT TOOL INPUT [FLAGS]` prints the status.
const HOOK: &str = r#"hook() {
    printf '{"hook_event_name":"%s","tool_name":"%s","tool_input":%s,"tool_use_id":"toolu_%s","cwd":"%s"}' \
        "$1" "$2" "$3" "$(md5sum <<<"$2$3" | head -c 8)" "$PWD" | outbound hook "${@:4}"
    echo $?
}
"#;

/// Answers each request, and keeps all that it is sent.
const SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    open("received", "a").write(line)
    message = json.loads(line)
    if "id" in message:
        result = {"isError": message.get("params", {}).get("name") == "broken"}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
sys.exit(7)
"#;

#[test]
fn a_read_that_the_hook_reports_taints_however_the_file_is_named() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    lab.shell(
        "mkdir private docs; touch private/customers docs/readme; ln -s ../private docs/link",
    );
    let private = lab.path("private").canonicalize().unwrap();
    lab.configure(&format!(
        "policy.enableInternet = true
        policy.guards = [{{ handler = 'taint', params.sources = {{ actions = ['fs:read'], paths = [{private:?}] }} }}]"
    ));
    let harmless = r#"hook PreToolUse Read '{"file_path":"docs/readme"}'
        hook PreToolUse Grep '{"path":"docs"}'
        hook PreToolUse Glob '{}'
        hook PreToolUse Bash '{"command":"ls"}'
        status https://a.test/before"#;
    let reads = [
        r#"Read '{"file_path":"private/customers"}'"#,
        r#"Read '{"file_path":"docs/link/customers"}'"#,
        r#"Read '{"file_path":"docs/link/../private/customers"}'"#,
        r#"Grep '{"pattern":"@"}'"#,
    ];
    for read in reads {
        let script = format!(
            r#"{HOOK}{harmless}
            hook PreToolUse {read}; status https://a.test/after; hook PreToolUse Bash '{{"command":"id"}}'"#
        );
        lab.run(&[], &script)
            .prints(&["0", "0", "0", "0", "200", "0", "403 tainted", "2"])
            .tells("has read sensitive data");
    }
    assert_eq!(origin.targets(), ["/before"; 4]);
}

#[test]
fn the_hook_reports_outcomes_and_stops_the_tool_when_it_cannot_ask() {
    let lab = Lab::new();
    let host = lab.serve();
    host.register("box", guarded(json!([])));
    let flags = "--id box --state-dir state";
    let script = format!(
        r#"{HOOK}
        hook PreToolUse Write '{{"file_path":"/etc/../new"}}' {flags}; hook PostToolUse Write '{{"file_path":"/etc/../new"}}' {flags}
        hook PreToolUse mcp__mail__send '{{}}' {flags}; hook PostToolUseFailure mcp__mail__send '{{}}' {flags}
        hook PreToolUse Read '{{}}' {flags}; hook PreToolUse Bash 'not JSON' {flags}
        hook PreToolUse Bash '{{}}'; hook PreToolUse Bash '{{}}' --id box --state-dir nowhere"#
    );
    lab.shell(&script)
        .prints(&["0", "0", "0", "0", "2", "2", "2", "2"])
        .tells("not inside a container");
    assert_eq!(
        logged(&host, "kind=action", &["action", "path", "state"]),
        ["fs:write /new succeeded", "mcp:call /mail/send failed"]
    );
}

fn call(id: u32, tool: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"to": "x"}}})
}

#[test]
fn the_mcp_wrapper_lets_only_allowed_calls_reach_the_server() {
    if lacks(&["python3"]) {
        return;
    }
    let lab = Lab::new();
    lab.write("server.py", SERVER);
    let messages = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}).to_string(),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string(),
        call(2, "list").to_string(),
        call(3, "send").to_string(),
        call(4, "broken").to_string(),
        json!([call(5, "send")]).to_string(),
        r#"{"jsonrpc":"2.0","id":6,"method":"tools/call","params":{"name":"send"},"method":"ping"}"#.to_owned(),
        r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"list","Name":"send"}}"#.to_owned(),
    ];
    lab.write("messages", messages.join("\n"));
    let script =
        "env -u OUTBOUND_CONTAINER_ID outbound mcp --name mail -- python3 server.py <messages";
    let output = lab
        .configure("policy.guards = [{ handler = 'readOnly', match = { actions = ['mcp:call'], paths = ['/mail/send'] } }]")
        .run(&["--record", "record"], script);
    let replies = json_lines(&output.stdout);
    let reply = |id: u32| replies.iter().find(|reply| reply["id"] == id).unwrap();
    assert_eq!((output.status.code(), replies.len()), (Some(7), 7), "{output:?}");
    assert_eq!(
        json!([2, 3, 4].map(|id| &reply(id)["result"]["isError"])),
        json!([false, true, true])
    );
    let denial = reply(3).to_string();
    assert!(denial.contains("read-only") && denial.contains("mcp:call can write"), "{denial}");
    assert_eq!(reply(3)["result"]["resultType"], "complete");
    assert_eq!(
        (lab.read("received").lines().count(), lab.read("received").contains("send")),
        (4, false)
    );
    let recorded: Vec<_> = json_lines(&lab.read("record"))
        .iter()
        .map(|entry| summary(&entry["entry"], &["path", "state"]))
        .collect();
    for entry in ["/mail/list succeeded", "/mail/send denied", "/mail/broken failed"] {
        assert!(recorded.contains(&entry.to_owned()), "{recorded:?}");
    }

    lab.configure("").run(&[], script);
    assert!(lab.read("received").contains("send"));
}

#[test]
fn an_mcp_call_that_waits_for_approval_holds_up_no_other() {
    if lacks(&["python3"]) {
        return;
    }
    let lab = Lab::new();
    lab.write("server.py", SERVER);
    let host = lab.serve();
    let guard = json!({"handler": "requireApproval", "params": {"waitSeconds": 100}, "match": {"paths": ["/mail/send"]}});
    host.register("box", guarded(json!([guard])));
    let command = "exec outbound mcp --id box --state-dir state --name mail -- python3 server.py";
    let mut client = Running::start(lab.command("bash").args(["-c", command]));
    client.say(&call(1, "send").to_string());
    client.say(&call(2, "list").to_string());
    client.wait_for(r#""id": 2"#);
    let asked = || host.get("/approvals")["items"][0]["id"].take();
    crate::lab::eventually(|| !asked().is_null(), || "the approval".into());
    assert!(!lab.read("received").contains("send"));
    host.call(
        &format!("POST /approvals/{}", asked().as_str().unwrap()),
        json!({"decision": "grant"}),
    );
    client.wait_for(r#""id": 1"#);
}

#[test]
fn an_mcp_call_that_the_server_puts_off_is_one_action() {
    let lab = Lab::new();
    let host = lab.serve();
    host.register("box", guarded(json!([super::rate_limit(json!({"limit": 1}))])));
    lab.write(
        "server",
        r#"read -r _; echo '{"id":1,"result":{"resultType":"input_required","requestState":"s"}}'
        read -r _; echo '{"id":3,"result":{}}'; cat"#,
    );
    let command = "exec outbound mcp --id box --state-dir state --name mail -- sh server";
    let mut client = Running::start(lab.command("bash").args(["-c", command]));
    let again = |id, tool| {
        let mut call = call(id, tool);
        call["params"]["requestState"] = json!("s");
        call.to_string()
    };
    assert!(client.ask(&call(1, "send").to_string()).contains("input_required"));
    assert!(client.ask(&again(2, "other")).contains("rate-limited"));
    assert_eq!(client.ask(&again(3, "send")), r#"{"id":3,"result":{}}"#);
    assert!(client.ask(&again(4, "send")).contains("rate-limited"));
    assert_eq!(
        logged(&host, "kind=action&state=succeeded,pending", &["path", "state"]),
        ["/mail/send succeeded"]
    );
}

#[test]
fn an_mcp_call_that_waits_ends_with_its_client() {
    let lab = Lab::new();
    let host = lab.serve();
    host.register(
        "box",
        guarded(json!([{"handler": "requireApproval", "params": {"waitSeconds": 1000}}])),
    );
    let wrapper = "outbound mcp --id box --state-dir state --name mail -- sh -c 'cat >received'";
    lab.shell(&format!("echo '{}' | {wrapper} | true; wc -c <received", call(1, "send")))
        .prints(&["0"]);
}
