//! Bad input is refused before the command starts, with its location and a fix.

use std::os::unix::process::CommandExt;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::lab::{Lab, Output, Running, skip_without};

#[track_caller]
fn assert_refused(output: &Output, words: &[&str]) {
    output.prints(&[]);
    assert_eq!(output.status.code(), Some(125), "{output:#?}");
    words.iter().for_each(|words| _ = output.reports(words));
}

#[test]
fn a_wrong_flag_is_refused() {
    let lab = Lab::new();
    lab.export("EMPTY", "").export("TOKEN", "value");
    for (flags, words) in [
        (
            &["--allow", "https://a.test/x"][..],
            &["--allow: \"https://a.test/x\"", "write only the host, \"a.test\""][..],
        ),
        (&["--allow", "10.0.*"], &["--allow", "CIDR"]),
        (
            &["--secret", "GITHUB_TOKEN"],
            &["--secret GITHUB_TOKEN: the variable GITHUB_TOKEN is not set; export it"],
        ),
        (&["--secret", "EMPTY@a.test"], &["--secret EMPTY: the variable EMPTY is empty"]),
        (&["--secret", "TOKEN"], &["--secret TOKEN@api.example.com"]),
        (&["--secret", "TOKEN@a.test/v1"], &["--secret TOKEN", "write \"a.test\""]),
        (
            &["--handler", "readonly"],
            &["--handler: there is no handler \"readonly\"; did you mean \"readOnly\"?"],
        ),
        (&["--handler", "missing.wasm"], &["--handler: missing.wasm: cannot be read"]),
        (
            &["--handler", "allowHosts"],
            &["--params: allowHosts refuses these params: missing field `allowedHostnames`"],
        ),
        (
            &["--handler", "allowHosts", "--params", r#"{"allowedHostnames": [".a.test"]}"#],
            &["allowedHostnames", "write \"*.a.test\""],
        ),
        (
            &["--handler", "respond", "--params", "{body: 1}"],
            &["--params: this is not JSON", "column 2"],
        ),
        (&["--handler", "respond", "--params", "[]"], &["--params: this is not a JSON object"]),
        (&["--handler", "respond", "--params", r#"{"status": 101}"#], &["from 200 to 599"]),
        (
            &["--handler", "respond", "--params", r#"{"headers": {"a b": ""}}"#],
            &["\"a b\" is not a header name"],
        ),
        (&["--handler", "noHttp", "--params", r#"{"x": 1}"#], &["unknown field `x`"]),
        (
            &["--handler", "injectSecret", "--params", r#"{"secret": "NONE"}"#],
            &["--params: there is no secret \"NONE\""],
        ),
        (
            &[
                "--handler",
                "injectSecret",
                "--params",
                r#"{"secret": "A", "query": "k", "prefix": ""}"#,
            ],
            &["choose one way"],
        ),
        (
            &["--handler", "injectSecret", "--params", r#"{"secret": "A", "header": "Host"}"#],
            &["can only be set by the server"],
        ),
        (&["--config", "missing.toml"], &["--config: missing.toml cannot be read"]),
        (&["--hide", "missing"], &["--hide: missing"]),
        (&["--id", "a/b"], &["--id"]),
        (&["--state-dir", "/proc/x"], &["--state-dir"]),
    ] {
        assert_refused(&Running::start(&mut lab.outbound(flags, "echo started")).finish(), words);
    }
}

#[test]
fn a_secret_value_given_instead_of_a_name_is_not_printed() {
    for flag in ["ghp_theValue123", "TOKEN=theValue", "theValue@a.test"] {
        let output = Lab::new().run(&["--secret", flag], "echo started");
        assert_refused(&output, &["not its value"]);
        assert!(!output.stderr.contains("theValue"));
    }
}

#[test]
fn a_secret_value_pasted_into_the_configuration_is_not_printed() {
    for toml in
        ["secrets.A = 'theValue'", "secrets.A = { fromEnv = 'ghp_theValue', hosts = ['a.test'] }"]
    {
        let output = Lab::new().configure(toml).run(&[], "echo started");
        assert_refused(&output, &["outbound.toml:1:", "secrets.A"]);
        assert!(!output.stderr.contains("theValue"));
    }
}

#[test]
fn a_wrong_configuration_is_refused_with_its_line() {
    let lab = Lab::with_probe();
    let probe = "[handlers.probe]\nfile = 'probe.wasm'";
    for (toml, words) in [
        (
            "[policy]\nallowHosts = []",
            ["own.toml:2:1: policy.allowHosts", "did you mean `allowedHosts`?"],
        ),
        (
            "[policy]\n\ndeniedHosts = ['a.test/x']",
            ["own.toml:3:16: policy.deniedHosts[0]", "write \"a.test\""],
        ),
        ("[policy\n", ["own.toml:1:8", "not valid TOML"]),
        (
            "[[policy.guards]]\nhandler = 'audit'",
            ["own.toml:2:11: policy.guards[0].handler", "register it under [handlers]"],
        ),
        (
            "[policy.outbound]\nhandler = 'respond'\nparams = { status = 'ok' }",
            ["own.toml:3:10: policy.outbound.params", "status: invalid type"],
        ),
        (
            &format!(
                "{probe}\n[policy.outboundByHost]\n'a.test' = {{ handler = 'probe', params.x = 1 }}"
            ),
            ["own.toml:4:", "probe refuses these params: x: unknown field"],
        ),
        (
            &format!("{probe}\ngrants.secrets = ['TOKEN']"),
            ["own.toml:3:19: handlers.probe.grants.secrets[0]", "add it under [secrets]"],
        ),
        (
            &format!("{probe}\ngrants.switchTo = [{{ handler = 'allowHosts' }}]"),
            ["own.toml:3:20: handlers.probe.grants.switchTo[0].params", "missing field"],
        ),
        ("[handlers.noHttp]\nfile = 'probe.wasm'", ["own.toml:1:1: handlers.noHttp", "reserved"]),
        ("[policy.outboundByHost]\na.test.handler = 'noHttp'", ["own.toml:2:", "needs quotes"]),
        (
            "[secrets.A]\nfromEnv = 'PATH'\nhosts = []",
            ["own.toml:3:9: secrets.A.hosts", "list the hosts"],
        ),
        (
            "[secrets.A]\nfromEnv = 'PATH'\nhosts = ['*']\nheaders = ['x']",
            ["own.toml:4:11: secrets.A.headers", "`placeholder`"],
        ),
        (
            "[upstream]\ncaFiles = ['probe.wasm']",
            ["own.toml:2:12: upstream.caFiles[0]", "is not PEM"],
        ),
        (
            "[upstream]\ncaFiles = ['own.toml']",
            ["own.toml:2:12: upstream.caFiles[0]", "holds no certificate"],
        ),
        (
            "[secrets.A]\nhosts = ['a.test']\nfromFile = 'missing'",
            ["own.toml:3:12: secrets.A.fromFile", "cannot be read"],
        ),
        (
            "[secrets.A]\nhosts = ['a.test']\nfromCommand = ['false']",
            ["own.toml:3:15: secrets.A.fromCommand", "try the command by hand"],
        ),
    ] {
        lab.write("own.toml", toml);
        assert_refused(
            &Running::start(&mut lab.outbound(&["--config", "own.toml"], "echo started")).finish(),
            &words,
        );
    }
}

#[test]
fn a_wrong_wasm_file_is_refused() {
    let lab = Lab::with_probe();
    let probe = std::fs::read(lab.path("probe.wasm")).unwrap();
    let replaced = |from: &[u8], to: &[u8]| {
        let mut wasm = probe.clone();
        while let Some(at) = wasm.windows(from.len()).position(|window| window == from) {
            wasm[at..at + from.len()].copy_from_slice(to);
        }
        wasm
    };
    for (wasm, words) in [
        (Vec::new(), "this is not WebAssembly"),
        (b"export default () => {}".to_vec(), "this is not WebAssembly"),
        (probe[..probe.len() / 2].to_vec(), "corrupt or truncated"),
        (b"\0asm\x01\0\0\0".to_vec(), "does not export `handle`"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "does not export `handle`"),
        (
            replaced(b"component-type", b"something-else"),
            "not built for the `outbound:handler` world",
        ),
        (replaced(b"@0.1.0", b"@0.9.0"), "outbound:handler/http@0.9.0"),
    ] {
        lab.write("bad.wasm", wasm);
        assert_refused(
            &lab.configure("handlers.bad.file = 'bad.wasm'").run(&[], "echo started"),
            &["outbound.toml:1:21: handlers.bad.file: bad.wasm: ", words],
        );
    }
    assert_refused(
        &lab.configure("limits.handlerMemoryMb = 1")
            .run(&["--handler", "probe.wasm"], "echo started"),
        &["probe.wasm", "limits.handlerMemoryMb"],
    );
}

#[test]
fn files_with_a_bom_and_crlf_are_accepted() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    lab.write("conf/ca.pem", windows(&lab.read("origins.pem")));
    let toml = format!(
        "[upstream]\ncaFiles = ['ca.pem']\nconnectTo.'a.test' = '{}'\n[policy]\nallowedHosts = ['a.test']\n",
        origin.address
    );
    lab.write("conf/own.toml", windows(&toml));
    Running::start(&mut lab.outbound(&["--config", "conf/own.toml"], "get https://a.test/"))
        .finish()
        .prints(&["a.test"]);
}

#[test]
fn the_command_does_not_run_if_a_namespace_is_forbidden() {
    if skip_without(&["unshare"]) {
        return;
    }
    for (kind, name) in [("user", "user"), ("pid", "PID"), ("net", "network"), ("mnt", "mount")] {
        // The limit applies only to a throwaway user namespace.
        let script = format!(
            "unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_{kind}_namespaces; exec outbound run echo started'"
        );
        let fix = format!("sysctl -w user.max_{kind}_namespaces=");
        assert_refused(
            &Lab::new().shell(&script),
            &["the command was not started", &format!("refuses a {name} namespace"), &fix],
        );
    }
}

#[test]
fn the_command_does_not_run_without_nftables() {
    let argument = |index, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value as u64)
            .unwrap()
    };
    let netfilter =
        SeccompRule::new(vec![argument(0, libc::AF_NETLINK), argument(2, libc::NETLINK_NETFILTER)])
            .unwrap();
    let absent = SeccompAction::Errno(libc::EPROTONOSUPPORT as u32);
    let filter = SeccompFilter::new(
        [(libc::SYS_socket, vec![netfilter])].into(),
        SeccompAction::Allow,
        absent,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    let lab = Lab::new();
    let mut command = lab.outbound(&[], "echo started");
    // SAFETY: applying a filter makes two system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            seccompiler::apply_filter(&filter).map_err(|_| std::io::ErrorKind::Other.into())
        })
    };
    assert_refused(
        &Running::start(&mut command).finish(),
        &["this kernel has no nftables", "modprobe nf_tables"],
    );
}
