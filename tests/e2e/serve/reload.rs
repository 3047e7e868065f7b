//! SIGHUP reloads the configuration.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::open_policy;
use crate::lab::flows::{Flows, recording};
use crate::lab::server::Server;
use crate::lab::{Lab, eventually};

const DONE: &str = "reloaded the configuration";
const REFUSED: &str = "the configuration stays as it was";

/// Returns what the server logs about the reload.
#[track_caller]
fn reload(lab: &Lab, server: &Server, config: &str) -> String {
    let log = || server.process.wait_for_stderr("");
    let before = log().len();
    lab.configure(config).write_config();
    server.process.signal(Signal::HUP);
    let has_ended =
        |new: &str| new.ends_with('\n') && (new.contains(DONE) || new.contains(REFUSED));
    eventually(|| has_ended(&log()[before..]), log);
    log()[before..].to_owned()
}

#[test]
fn a_new_policy_holds_on_open_connections_and_lifts_no_restriction() {
    let lab = Lab::new();
    let [(_a, to_a), (_b, to_b)] = ["a.test", "b.test"].map(|name| recording(&lab, name));
    let added = lab.origin("c.test");
    let server = lab.configure("policy.allowedHosts = ['a.test', 'b.test']").serve();
    let [mut plain, mut locked, mut narrowed] =
        ["plain", "locked", "narrowed"].map(|id| server.register(id, Value::Null));
    let mut own = server.register("own", open_policy());
    server.call("PUT /containers/locked/lockdown", Value::Null);
    server.call("PUT /containers/narrowed/allowed-hosts", json!(["b.test"]));
    let [a, b] = [("a.test", &to_a), ("b.test", &to_b)]
        .map(|(host, uploaded)| Flows::open(|| server.connect_as("plain"), host, uploaded));
    assert_eq!(plain.get("http://c.test/").status, 403);

    let log =
        reload(&lab, &server, "policy.allowedHosts = ['b.test', 'c.test']\nlimits.guards = 9");
    assert!(log.contains("need a restart, and are not in effect: limits.guards\n"), "{log}");
    a.assert_ended(&to_a);
    b.assert_alive(&to_b);
    assert_eq!(locked.get("http://c.test/").outcome(), "403 locked-down");
    assert_eq!(narrowed.get("http://c.test/").outcome(), "403 host-not-allowed");
    assert!(added.seen().is_empty());
    assert_eq!([plain.get("http://c.test/").status, own.get("http://a.test/").status], [200, 200]);
    assert_eq!(server.register("later", Value::Null).get("http://c.test/").status, 200);

    let audit = lab.shell("outbound audit export --state-dir state").stdout;
    let has = |words: [&str; 2]| {
        audit.lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    };
    assert_eq!(has(["server.reload", r#""needsRestart":["limits.guards"]"#]), 1, "{audit}");
    assert_eq!(has(["reloaded the configured policy", "uid:"]), 3, "{audit}");
}

#[test]
fn a_bad_file_changes_nothing_and_the_log_says_why() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    let handler = "handlers.probe.file = 'probe.wasm'";
    let server = lab.configure(handler).serve();
    let mut client = server.register("box", Value::Null);
    server.register("user", json!({"policy": {"outbound": {"handler": "probe"}}}));
    let open = format!("{handler}\npolicy.enableInternet = true");
    for (config, why) in [
        (
            format!("{open}\npolicy.deniedHost = []"),
            "outbound.toml:3:8: policy.deniedHost: unknown key",
        ),
        (format!("{open}\nhandlers.other.file = 'absent.wasm'"), "absent.wasm: cannot be read"),
        (
            format!("{open}\nsecrets.A = {{ fromFile = 'absent', hosts = ['a.test'] }}"),
            "secrets.A.fromFile",
        ),
        (
            format!("{open}\npolicy.guards = [{{ handler = 'rateLimit', params.limit = '5' }}]"),
            "expected a whole number",
        ),
        ("policy.enableInternet = true".to_owned(), "probe is used by the container user"),
    ] {
        let log = reload(&lab, &server, &config);
        assert!(log.contains(REFUSED) && log.contains(why), "{log}");
        assert_eq!(client.get("http://a.test/").status, 403);
    }
    assert!(origin.seen().is_empty());
    reload(&lab, &server, &open);
    assert_eq!(client.get("http://a.test/").status, 200);
}

#[test]
fn secrets_and_handlers_are_added_changed_and_removed() {
    let lab = Lab::with_probe();
    let origin = lab.origin("a.test");
    lab.write("token", "real-secret");
    let server = lab.serve();
    let mut client = server.register("box", Value::Null);
    let config = |host: &str, grants: &str| {
        format!(
            "secrets.A = {{ fromFile = 'token', hosts = ['{host}'], allowPlaintext = true }}
            handlers.probe = {{ file = 'probe.wasm', grants.secrets = [{grants}] }}
            policy.outbound = {{ handler = 'injectSecret', params.secret = 'A' }}"
        )
    };
    reload(&lab, &server, &config("a.test", "'A'"));
    assert_eq!(client.get("http://a.test/").status, 200);
    assert_eq!(server.get("/handlers/probe")["grants"]["secrets"], json!(["A"]));
    assert_eq!(lab.join("joined", &[]).ask("wc -c <token"), "0");

    reload(&lab, &server, &config("b.test", ""));
    assert_eq!(client.get("http://a.test/").status, 403);
    assert_eq!(server.get("/handlers/probe")["grants"]["secrets"], json!([]));
    assert_eq!(origin.headers("authorization"), ["real-secret"]);

    reload(&lab, &server, "");
    assert_eq!(server.try_call("GET /handlers/probe", Value::Null).status, 404);
    assert_eq!(server.get("/secrets")["items"], json!([]));
}

#[test]
fn a_policy_that_a_running_command_cannot_enforce_is_refused() {
    let lab = Lab::new();
    lab.write("data/a", "");
    let server = lab.serve();
    let run = lab.join("box", &[]);
    let config = "policy.guards = [{ handler = 'noHttp', match = { actions = ['fs:read'], paths = ['./data'] } }]";
    let log = reload(&lab, &server, config);
    assert!(log.contains(REFUSED) && log.contains("box is running and does not watch"), "{log}");
    run.finish();
    assert!(reload(&lab, &server, config).contains(DONE));
}
