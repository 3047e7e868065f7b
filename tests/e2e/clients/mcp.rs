//! `mcpTools`, with the official SDK at both ends.

use serde_json::Value;

use super::{PYTHON, lab};
use crate::lab::{Running, skip_without};

fn check_tool_rules(transport: &str, mode: &str) {
    if skip_without(&[PYTHON]) {
        return;
    }
    let lab = lab();
    let mut server = Running::start(lab.command(PYTHON).args(["-u", "mcp_server.py"]));
    lab.route("mcp.test", ([127, 0, 0, 1], server.ask(transport).parse().unwrap()).into());
    let run = |params| {
        lab.run(
            &["--record", "record", "--handler", "mcpTools", "--params", params],
            &format!("{PYTHON} mcp_client.py {mode}"),
        )
    };
    let denied =
        "True outbound: this container may not use the tool send; ask for it to be allowed";
    run(r#"{"allow": ["s*", "broken"], "deny": ["send"]}"#).prints(&[
        "broken search",
        "False found it",
        denied,
        "True",
    ]);
    assert!(!lab.path("sent").exists());
    let entries: Vec<_> = lab
        .read("record")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["entry"].take())
        .collect();
    let calls = entries.iter().filter(|entry| entry["state"] != "pending").filter_map(|entry| {
        Some(format!("{} {}", entry["tags"][0]["key"].as_str()?, entry["state"].as_str()?))
    });
    assert_eq!(calls.collect::<Vec<_>>(), ["search succeeded", "send denied", "broken failed"]);

    run("{}").prints(&["broken search send", "False found it", "False sent", "True"]);
    assert_eq!(lab.read("sent"), "x");
}

#[test]
fn tool_rules_apply_to_json_responses() {
    check_tool_rules("json", "auto");
}

#[test]
fn tool_rules_apply_to_a_sessions_event_streams() {
    check_tool_rules("events", "legacy");
}
