//! `outbound handler test`, on stock handlers.

use crate::lab::{Lab, Output};

fn test(handler: &str, scenarios: &str) -> Output {
    let lab = Lab::new();
    lab.write("scenarios.toml", scenarios);
    lab.shell(&format!("outbound handler test {handler}"))
}

#[test]
fn each_difference_is_shown_with_its_key() {
    let output = test(
        "readOnly",
        r#"
        [[scenario]]
        name = "passes"
        request.url = "https://a.test/"
        origin.down = true
        expect.code = "upstream-unreachable"

        [[scenario]]
        name = "a write"
        request = { url = "https://a.test/", body = "x" }
        sent = true
        expect = { status = 200, bodyHas = "welcome", headers = { allow = [] } }
        logged = "accepted"

        [[scenario]]
        name = "a read"
        request.url = "https://a.test/"
        sent = false

        [[scenario]]
        name = "params"
        refusedWith = "anything"
        "#,
    );
    for text in [
        "ok      passes\nFAILED  a write\n",
        "sent: expected a request, but none was sent",
        "expect.status: expected \"200\", got \"405\"",
        "expect.headers.allow: expected [], got [\"GET, HEAD, OPTIONS\"]",
        "expect.bodyHas: \"welcome\", but the body is",
        "logged: no line has \"accepted\"",
        "| readOnly: refused POST a.test/",
        "sent: expected nothing, but GET https://a.test/ was sent",
        "refusedWith: the params were accepted",
    ] {
        assert!(output.stdout.contains(text), "{text}: {}", output.stdout);
    }
    assert_eq!(output.reports("3 of 4 scenarios failed").status.code(), Some(1));
}

#[test]
fn a_scenario_can_give_a_guard_earlier_actions_and_an_approval_decision() {
    let scenarios = r#"
        guard = true
        params = { waitSeconds = 1000 }

        [[scenario]]
        name = "granted"
        history = [{ action = "fs:read", resource = "/a" }]
        request = { action = "shell:exec", input = { command = "ls" } }
        approved = true
        expect.status = 200

        [[scenario]]
        name = "denied"
        request = { method = "DELETE", url = "https://a.test/" }
        approved = false
        sent = false
        expect.code = "approval-denied"
    "#;
    test("requireApproval", scenarios).prints(&["ok      granted", "ok      denied"]);
    let only: serde_json::Value =
        serde_json::from_str(&test("requireApproval --only den --json", scenarios).stdout).unwrap();
    assert!(only["name"] == "denied" && only["passed"] == true, "{only}");
}

#[test]
fn a_mistake_in_the_scenario_file_is_reported_with_its_location() {
    let start = "[[scenario]]\nname = 'a'\n";
    for (rest, message) in [
        ("request.url = 'https://a.test/'", "scenario[0]: it could never fail"),
        ("sent = true", "it has no `request`"),
        (
            "request.url = 'a.test'\nsent = true",
            "scenarios.toml:3:1: scenario[0].request: the URL is not usable",
        ),
        ("request.url = 'https://a.test/'\nexpect.stauts = 200", "did you mean `status`?"),
        ("request.url = 'https://a.test/'\nsent.hedaers.a = 'b'", "did you mean `headers`?"),
        (
            "request.url = 'https://a.test/'\norigin.status = 99\nsent = true",
            "a status is from 200 to 599",
        ),
        ("request.action = 'fs:read'\nsent = true", "only guards receive actions"),
        (
            "history = [{ event = 'a', secondsAgo = 1 }, { event = 'a', secondsAgo = 2 }]\nrequest.url = 'https://a.test/'\nsent = true",
            "list the oldest first",
        ),
    ] {
        assert_eq!(
            test("readOnly", &format!("{start}{rest}")).prints(&[]).reports(message).status.code(),
            Some(1)
        );
    }
}
