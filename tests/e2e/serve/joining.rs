//! `outbound run` on the host of `serve`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::respond;
use crate::lab::{Lab, Running, eventually};

#[test]
fn flags_add_to_the_hosts_policy_and_the_summary_comes_back() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let _host = lab.configure("policy.guards = [{ handler = 'readOnly' }]").serve();
    let script =
        "status https://a.test/; status -d x https://a.test/; status https://b.test/; exit 3";
    let output =
        Running::start(&mut lab.outbound(&["--state-dir", "state", "--allow", "a.test"], script))
            .finish();
    output.prints(&["200", "405 read-only", "403 host-not-allowed"]).tells("add --allow b.test");
    assert_eq!((output.status.code(), origin.seen().len()), (Some(3), 1));
}

#[test]
fn a_container_that_run_made_ends_with_it_and_one_that_was_registered_stays() {
    let lab = Lab::new();
    let host = lab.serve();
    host.call("PUT /containers/registered", Value::Null);
    let ids = |host: &crate::lab::host::Host| {
        host.get("/containers")["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["id"].to_string())
            .collect::<String>()
    };
    let [ending, killed, orphaned, registered] =
        ["ending", "killed", "orphaned", "registered"].map(|id| lab.join(id, &[]));
    assert_eq!(host.get("/containers/registered")["attached"], true);
    ending.finish();
    registered.finish();
    assert_eq!(ids(&host), r#""killed""orphaned""registered""#);
    assert_eq!(host.get("/containers/registered")["attached"], false);
    killed.signal(Signal::SIGKILL);
    eventually(|| ids(&host) == r#""orphaned""registered""#, || ids(&host));

    drop(host);
    assert!(orphaned.finish().status.success());
    let host = lab.serve();
    eventually(|| ids(&host) == r#""registered""#, || ids(&host));
}

#[test]
fn a_mistake_is_refused_before_the_command_starts_and_registers_nothing() {
    let lab = Lab::with_probe();
    let host = lab.serve();
    lab.write("upstream.toml", "upstream.allowPrivate = ['10.0.0.1']");
    lab.write("policy.toml", "[policy]\nguards = [{ handler = 'absent' }]");
    for (flags, words) in [
        (["--handler", "allowHosts"], "--params: allowHosts refuses these params"),
        (["--handler", "probe.wasm"], "outbound handler put"),
        (["--config", "upstream.toml"], "belong in the configuration of `outbound serve`"),
        (["--config", "policy.toml"], "policy.toml:2:23: policy.guards[0].handler"),
        (["--hide", "absent"], "--hide"),
    ] {
        let output = Running::start(
            &mut lab.outbound(&[&["--state-dir", "state"], &flags[..]].concat(), "echo started"),
        )
        .finish();
        assert_eq!(output.prints(&[]).tells(words).status.code(), Some(125));
    }
    eventually(|| host.get("/containers")["items"] == json!([]), || "no container".into());
}

#[test]
fn the_command_is_kept_from_the_hosts_own_files_and_variables() {
    let lab = Lab::with_probe();
    lab.write("token", "from-a-file");
    lab.export("SOURCE", "from-the-environment")
        .export("COPY", "from-the-environment")
        .export("OUTBOUND_TOKEN", "a token");
    lab.configure(
        "handlers.probe.file = 'probe.wasm'
        secrets = { A = { fromFile = 'token', hosts = ['a.test'] }, B = { fromEnv = 'SOURCE', hosts = ['a.test'] } }",
    );
    let _host = lab.serve_with(&["--key-file", "key"]);
    let look = r#"echo $(cat token key | wc -c; ls state | wc -l; can touch probe.wasm; can touch outbound.toml) ${SOURCE-} ${COPY-} ${OUTBOUND_TOKEN-}"#;
    assert_eq!(lab.join("box", &[]).ask(look), "0 0 no no");
    assert!(lab.shell(look).stdout.contains("yes yes from-the-environment"));
}

#[test]
fn without_its_host_a_container_does_not_run_and_another_run_is_private() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    lab.serve().call("PUT /containers/box", json!({"policy": {"outbound": {"handler": "noHttp"}}}));
    let (flags, script) = (["--state-dir", "state", "--allow", "a.test"], "status https://a.test/");
    let refused = lab.run(&[&flags[..], &["--id", "box"]].concat(), script);
    assert_eq!(refused.tells("may have a policy for this --id").status.code(), Some(125));
    assert!(origin.seen().is_empty());
    lab.run(&flags, script).prints(&["200"]).tells("no host is serving state");
}

#[test]
fn a_run_with_an_id_says_when_it_passes_by_the_default_host() {
    let lab = Lab::new();
    let _host = lab.serve_in("outbound", &[]);
    let run = |flags| lab.shell(&format!("XDG_STATE_HOME=$PWD outbound run {flags} -- true"));
    run("--id box").tells("to join that, add --state-dir");
    assert_eq!([run("").stderr, run("--id box --state-dir outbound").stderr], ["", ""]);
}

#[test]
fn a_run_changes_a_registered_container_only_as_its_flags_say_and_only_if_it_starts() {
    let lab = Lab::new();
    let host = lab.serve();
    host.call(
        "PUT /containers/box",
        json!({"secrets": {"A": {"value": "the-real-value", "hosts": ["a.test"]}}}),
    );
    host.call("PUT /containers/box/outbound-handler", respond(""));
    host.call("PUT /containers/box/allowed-hosts", json!(["a.test"]));
    let before = host.get("/containers/box");
    lab.export("TOKEN", "another-value");
    for (flags, words) in [
        ("--secret TOKEN@b.test echo the-real-value", "holds a secret's value"),
        ("--handler noHttp echo started", "--handler would not count"),
        ("--allow b.test echo started", "--allow would not count"),
        ("curl -so /dev/null https://b.test/", "run outbound container allow box b.test"),
    ] {
        lab.shell(&format!("outbound run --state-dir state --id box {flags}"))
            .prints(&[])
            .tells(words);
    }
    assert_eq!(host.get("/containers/box"), before);
}

#[test]
fn an_orchestrator_that_registers_a_runs_container_keeps_it() {
    let lab = Lab::new();
    let host = lab.serve();
    let run = lab.join("box", &[]);
    host.call("PUT /containers/box", Value::Null);
    run.finish();
    assert_eq!(host.get("/containers/box")["attached"], false);
}
