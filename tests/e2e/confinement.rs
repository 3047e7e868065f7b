//! The files, sockets and privileges that `run` hides or protects from its command.

use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::lab::isolation::BINARY;
use crate::lab::{Lab, Running, chown_to_lab_user, skip_without};

const CONFIG: &str = "handlers.probe.file = 'code/probe.wasm'\nsecrets.TOKEN = { fromFile = 'keys/token', hosts = ['a.test'] }";

fn project() -> Lab {
    let lab = Lab::with_probe();
    lab.write("project/code/probe.wasm", std::fs::read(lab.path("probe.wasm")).unwrap());
    lab.write("project/keys/token", "the-real-value");
    lab.write("project/own.toml", CONFIG);
    lab.shell("ln -s project link");
    lab
}

fn in_project(lab: &Lab, flags: &[&str], script: &str) -> Running {
    Running::start(&mut lab.outbound(&[&["--config", "link/own.toml"], flags].concat(), script))
}

#[test]
fn the_configuration_and_the_handlers_cannot_be_changed_or_moved() {
    let changes = [
        "tee -a project/own.toml",
        "tee -a project/code/probe.wasm",
        "chmod 777 project/own.toml",
        "rm project/own.toml",
        "mv probe.wasm project/code/probe.wasm",
        "ln project/own.toml twin",
        "mv project/code moved",
        "mv project/keys moved",
        "mv project moved",
        "rm link",
    ];
    let lab = project();
    let all: String =
        changes.iter().map(|change| format!("can {change} <<<'# changed'\n")).collect();
    assert_eq!(in_project(&lab, &[], &all).finish().prints(&["no"; 10]).stderr, "");
    assert_eq!(lab.read("link/own.toml"), CONFIG);
    for change in changes {
        project().shell(&format!("can {change} <<<'# changed'")).prints(&["yes"]);
    }
}

#[test]
fn files_next_to_protected_ones_stay_writable() {
    let script = "can cat project/own.toml; can touch project/code/new; can ln project/code/new linked; can mv project/code/new project/keys/";
    in_project(&project(), &[], script).finish().prints(&["yes"; 4]);
}

#[test]
fn a_secrets_file_stays_hidden_in_a_nested_namespace() {
    if skip_without(&["unshare"]) {
        return;
    }
    let script = r#"
        mkdir view
        {
            cat project/keys/token /proc/1/root/"$PWD"/project/keys/token
            unshare -Urm sh -c 'umount -l project/keys/token; cat project/keys/token; mount --bind project/keys view; cat view/token'
            unshare -Urm sh -c 'cd "$XDG_CACHE_HOME"/outbound; umount -l .; find . -name token -exec cat {} +'
        } 2>/dev/null; echo end"#;
    let lab = project();
    in_project(&lab, &[], script).finish().prints(&["end"]);
    in_project(&lab, &["--expose", "project/keys/token"], "cat project/keys/token")
        .finish()
        .prints(&["the-real-value"]);
}

#[test]
fn a_file_that_is_replaced_from_outside_is_protected_again() {
    let lab = project();
    let script = r#"
        echo ready; read -r
        until [ ! -s project/keys/token ] && [ ! -w project/own.toml ]; do sleep 0.02; done; echo covered"#;
    let mut run = in_project(&lab, &[], script);
    run.wait_for("ready");
    lab.shell("cd project; echo rotated >new; mv new keys/token; cp own.toml new; mv new own.toml");
    run.send_line("");
    run.finish().prints(&["ready", "covered"]);
}

#[test]
fn a_secrets_file_that_is_recreated_or_relinked_is_hidden_again() {
    for rotate in ["rm token; sleep 0.2; echo rotated >token", "echo rotated >v2; ln -sfn v2 token"]
    {
        let lab = project();
        let mut run = in_project(
            &lab,
            &[],
            "echo ready; read -r; until [ ! -s project/keys/token ]; do sleep 0.02; done; echo covered",
        );
        run.wait_for("ready");
        lab.shell(&format!("cd project/keys; {rotate}; cat token")).prints(&["rotated"]);
        run.send_line("");
        run.finish().prints(&["ready", "covered"]);
    }
}

#[test]
fn a_secret_in_an_argument_is_erased_from_the_launchers_command_line() {
    let lab = Lab::new();
    let run = lab
        .export("TOKEN", "the-real-value")
        .start(&["--secret", "TOKEN@a.test"], "echo ready the-real-value; read -r");
    run.wait_for("ready outbound");
    let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", run.pid())).unwrap();
    assert_eq!(arguments.trim_end_matches('\0'), BINARY);
}

#[test]
fn the_state_and_the_compiled_code_are_inaccessible() {
    let lab = Lab::new();
    lab.run(&["--handler", "respond"], "true");
    let script = r#"
        ls state | wc -l; can touch state/x; can mv state moved
        cache=$XDG_CACHE_HOME/outbound; can ls "$cache/compiled"; can mkdir "$cache/compiled"; can mv "$XDG_CACHE_HOME" "$XDG_CACHE_HOME.moved""#;
    lab.run(&["--state-dir", "state", "--handler", "respond"], script)
        .prints(&["0", "no", "no", "no", "no", "no"]);
    lab.shell(r#"ls state; can ls "$XDG_CACHE_HOME/outbound/compiled""#)
        .prints(&["compiled", "yes"]);
}

#[test]
fn sockets_outside_the_project_are_hidden_unless_exposed() {
    let lab = Lab::new();
    let sockets = [
        "agent/ssh",
        "engine/docker.sock",
        "runtime/bus",
        "runtime/any-service",
        "~/.tool/control",
        "work/own.sock",
    ];
    let listeners = sockets.map(|name| {
        lab.write(&format!("{name}.beside"), "");
        let listener = UnixListener::bind(lab.path(name)).unwrap();
        listener.set_nonblocking(true).unwrap();
        chown_to_lab_user(&lab.path(name));
        listener
    });
    let path = |name| lab.path(name).display().to_string();
    lab.export("SSH_AUTH_SOCK", &path("agent/ssh"))
        .export("DOCKER_HOST", &format!("unix://{}", path("engine/docker.sock")))
        .export("XDG_RUNTIME_DIR", &path("runtime"));
    let reached = |flags: &[&str]| {
        lab.run(
            &[flags, &["--danger-all-files"]].concat(),
            &format!(
                "for socket in {}; do curl -s --max-time 0.3 --unix-socket $socket http://x/; done",
                sockets.join(" ")
            ),
        );
        sockets
            .iter()
            .zip(&listeners)
            .filter(|(_, listener)| listener.accept().is_ok())
            .map(|(name, _)| *name)
            .collect::<Vec<_>>()
    };
    assert_eq!(reached(&[]), ["work/own.sock"]);
    assert_eq!(reached(&["--expose", "agent/ssh", "--hide", "work"]), ["agent/ssh"]);
    assert_eq!(reached(&["--expose", ".", "--expose", &path("~/")]), sockets);
}

#[test]
fn hide_and_expose_nest() {
    let lab = Lab::new();
    for name in ["private/key", "private/deep/shown", "private/deep/other", "note"] {
        lab.write(name, "x");
    }
    let script = "find private note -type f -size +0; can touch private/new";
    lab.run(&["--hide", "private", "--hide", "note", "--expose", "private/deep/shown"], script)
        .prints(&["private/deep/shown", "no"]);
    lab.run(&["--hide", "private/deep"], "can mv private moved").prints(&["no"]);
    // Starting inside a hidden directory gives no access to it.
    lab.shell("cd private; outbound run --hide . -- ls").prints(&[]);
    lab.shell("cd private/deep; outbound run --hide .. -- ls")
        .prints(&[])
        .reports("the working directory");
}

#[test]
fn the_command_sees_only_its_own_processes_and_has_no_capability() {
    let script = "echo /proc/[0-9]* | wc -w; grep -E '^(CapEff|CapAmb|NoNewPrivs)' /proc/self/status | xargs";
    let output = Lab::new().run(&[], script);
    let (processes, status) = output.stdout.split_once('\n').unwrap();
    assert!(processes.parse::<u32>().unwrap() <= 4, "{output:?}");
    assert_eq!(status, "CapEff: 0000000000000000 CapAmb: 0000000000000000 NoNewPrivs: 1\n");
}

#[test]
fn vsock_and_io_uring_are_refused() {
    if skip_without(&["perl"]) {
        return;
    }
    // Neither call sends anything: one creates a socket, and the other has invalid arguments.
    let calls = format!(
        r#"perl -e 'socket(S, {}, 1, 0); print $! + 0, "\n"; syscall({}, 0, 0); print $! + 0, "\n"'"#,
        libc::AF_VSOCK,
        libc::SYS_io_uring_setup
    );
    let (lab, refused) = (Lab::new(), libc::EPERM.to_string());
    lab.run(&[], &calls).prints(&[&refused, &refused]);
    assert_ne!(lab.shell(&calls).stdout.lines().next(), Some(&*refused));
}

#[test]
fn root_keeps_its_file_privileges_but_cannot_change_the_sandbox() {
    if skip_without(&["root", "nft", "setpriv"]) {
        return;
    }
    let lab = project();
    let script = r#"
        touch owned && chown 12:34 owned && stat -c %u:%g owned
        setpriv --reuid 12 --regid 34 --clear-groups curl -sS https://a.test/
        nft flush ruleset 2>/dev/null || umount project/keys/token 2>/dev/null || cat /proc/1/environ 2>/dev/null || wc -c <project/keys/token"#;
    let mut command = Command::new(BINARY);
    command
        .current_dir(lab.path(""))
        .envs(["XDG_CACHE_HOME", "XDG_STATE_HOME"].map(|name| (name, lab.path(name))));
    command.args([
        "run",
        "--config",
        "project/own.toml",
        "--handler",
        "respond",
        "--params",
        r#"{"body": "ok\n"}"#,
        "bash",
        "-c",
        script,
    ]);
    Running::start(&mut command).finish().prints(&["12:34", "ok", "0"]);
}
