//! What is refused before the policy is still in the history and in the summary at exit.

use serde_json::Value;

use crate::lab::Lab;

#[test]
fn each_refusal_before_the_policy_is_recorded_and_reported() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let cases = [
        (r"raw a.test 81 'GET / HTTP/1.1\r\nHost : a.test\r\n\r\n'", "http a.test:81 bad-request"),
        (r"raw a.test 22 'SSH-2.0-OpenSSH_9.2\r\n'", "tcp a.test:22 not-http"),
        ("curl -s -H 'Host: b.test' https://a.test:82/", "https a.test:82 misdirected-request"),
        (
            "curl -s --cacert origins.pem --capath /none https://a.test:83/",
            "https a.test:83 ca-rejected",
        ),
        ("curl -s --request-target '/a b' https://a.test:84/", "https a.test:84 bad-request"),
        // The h2 crate resets this stream by itself, because its authority is malformed.
        ("curl -s -H 'Host: a<b' https://a.test:85/", "https a.test:85 bad-request"),
        ("echo x >/dev/udp/a.test/123", "udp a.test:123 not-tcp"),
        (
            "curl -s -d '{\"never-stored\": 1}' http://outbound.internal/actions",
            "http outbound.internal:80 bad-request",
        ),
    ];
    let script = cases.map(|(command, _)| command).join("\n") + "\nstatus https://a.test/allowed";
    let output = lab.run(&["--allow", "a.test", "--record", "log"], &script);
    let entries = lab
        .read("log")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["entry"].take())
        .collect::<Vec<Value>>();
    let describe = |it: &Value| {
        format!("{} {}:{} {}", it["scheme"], it["host"], it["port"], it["code"]).replace('"', "")
    };
    let mut recorded: Vec<_> =
        entries.iter().filter(|entry| entry["state"] == "denied").map(describe).collect();
    let mut expected = cases.map(|(_, entry)| entry);
    recorded.sort();
    expected.sort_unstable();
    assert_eq!(recorded, expected);
    for entry in expected {
        let [_, destination, code] = entry.split(' ').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        output.reports(&format!("{destination} ({code})"));
    }
    assert!(!lab.read("log").contains("never-stored"));
    assert_eq!(origin.targets(), ["/allowed"]);
    lab.configure("policy.allowedHosts = ['a.test']").write_config();
    assert!(
        lab.shell("outbound replay --config outbound.toml --file log >/dev/null && echo same")
            .stdout
            == "same\n"
    );
}
