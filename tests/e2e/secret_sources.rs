//! A secret is refreshed from its source while containers run.

use serde_json::{Value, json};

use crate::lab::running::EVAL_LOOP;
use crate::lab::{ALL_PROTOCOLS, Lab, Request, eventually, reply};

const INJECT: &str =
    "policy.outbound = { handler = 'injectSecret', params = { secret = 'TOKEN' } }";
const GET: &str = "status https://a.test/";

fn configure(lab: &Lab, source: &str) {
    lab.configure(&format!("{INJECT}\nsecrets.TOKEN = {{ hosts = ['a.test'], {source} }}"));
}

#[test]
fn a_failing_source_blocks_requests_until_it_has_a_new_value() {
    for source in [
        "fromFile = 'private/token'",
        "fromCommand = ['sh', '-c', 'cat private/token'], refreshSeconds = 0",
    ] {
        let lab = Lab::new();
        let origin = lab.origin("a.test");
        configure(&lab, source);
        lab.write("private/token", "first\n");
        let mut run = lab.start(&["--hide", "private"], EVAL_LOOP);
        assert_eq!(run.ask(GET), "200");
        lab.write("private/token", "again\n");
        assert_eq!(run.ask(GET), "200");

        std::fs::remove_file(lab.path("private/token")).unwrap();
        let refusal = run.ask("get https://a.test/");
        assert!(
            refusal.contains("secret-unavailable") && !refusal.contains("private"),
            "{refusal}"
        );
        run.wait_for_stderr("secrets.TOKEN.from");
        lab.write("private/token", "third\n");
        assert_eq!(run.ask(GET), "200");
        assert_eq!(origin.headers("authorization"), ["first", "again", "third"], "{source}");
    }
}

#[test]
fn a_command_is_run_again_when_the_origin_refuses_its_value() {
    let lab = Lab::new();
    let origin = lab.origin_with("a.test", ALL_PROTOCOLS, |request: Request| async move {
        let status = if request.headers()["authorization"] == "1" { 401 } else { 200 };
        http::Response::builder().status(status).body(reply("").into_body()).unwrap()
    });
    configure(
        &lab,
        "fromCommand = ['sh', '-c', 'echo >>runs; wc -l <runs'], refreshSeconds = 9999",
    );
    lab.run(&[], &[GET; 3].join(";")).prints(&["401", "200", "200"]);
    assert_eq!(origin.headers("authorization"), ["1", "2", "2"]);
}

#[test]
fn the_workload_cannot_change_a_secrets_command() {
    let lab = Lab::new();
    lab.write("bin/print-token", "#!/bin/sh\necho value\n");
    lab.shell("chmod +x bin/print-token");
    let origin = lab.origin("a.test");
    lab.export(
        "PATH",
        &format!("{}:{}:/usr/bin:/bin", lab.path("early").display(), lab.path("bin").display()),
    );
    configure(&lab, "fromCommand = ['print-token'], refreshSeconds = 0");
    let script = format!("can touch bin/print-token; can mv bin/print-token bin/away
        mkdir early; sed s/value/planted/ bin/print-token >early/print-token; chmod +x early/*; {GET}");
    lab.run(&[], &script).prints(&["no", "no", "200"]);
    assert_eq!(origin.headers("authorization"), ["value"]);
}

#[test]
fn a_secret_from_a_variable_can_be_overridden_through_the_api_and_reset() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    configure(lab.export("SOURCE", "configured"), "fromEnv = 'SOURCE'");
    let server = lab.serve();
    server.register("box", Value::Null).get("https://a.test/");
    server.call("PUT /secrets/TOKEN", json!({"value": "rotated", "hosts": ["a.test"]}));
    server.connect_as("box").get("https://a.test/");
    drop(server);

    let server = lab.serve();
    assert!(server.startup_log.contains("outbound secret delete TOKEN"));
    server.connect_as("box").get("https://a.test/");
    server.call("DELETE /secrets/TOKEN", Value::Null);
    server.connect_as("box").get("https://a.test/");
    assert_eq!(origin.headers("authorization"), ["configured", "rotated", "rotated", "configured"]);
}

#[test]
fn a_run_keeps_its_own_secret_current_on_the_server_that_it_joined() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let _server = lab.serve();
    lab.write("private/token", "first");
    lab.write(
        "run.toml",
        format!("{INJECT}\nsecrets.TOKEN = {{ hosts = ['a.test'], fromFile = 'private/token' }}"),
    );
    let mut run = lab.join("box", &["--config", "run.toml"]);
    assert_eq!(run.ask(GET), "200");
    std::fs::remove_file(lab.path("private/token")).unwrap();
    eventually(|| run.ask(GET) == "502 secret-unavailable", || "the failure".into());
    lab.write("private/token", "second");
    eventually(|| run.ask(GET) == "200", || "the new value".into());
    assert_eq!(origin.headers("authorization").last().unwrap(), "second");
}
