//! Programs work as usual, although init performs their file operations for them.

use super::{repository, succeeds};
use crate::containers::machine::{BUSYBOX, await_shell, engines};
use crate::lab::running::EVAL_LOOP;
use crate::lab::{Lab, eventually, skip_without};

const WATCH: &str = "policy.guards = [{ handler = 'taint', params.sources = { actions = ['fs:*'], paths = ['./src'] } }]";

/// Prints each call's result, so that two runs can be compared.
const CALLS: &str = include_str!("calls.py");

#[test]
fn each_file_call_has_the_same_result_as_outside_the_sandbox() {
    if skip_without(&["python3.13"]) {
        return;
    }
    let lab = repository();
    lab.write("calls.py", CALLS);
    let script =
        "mkdir work; cd work; python3.13 ../calls.py; cd ..; chmod -R u+rwx work; rm -r work";
    let direct = succeeds(lab.shell(script)).stdout;
    assert!(direct.lines().count() > 60, "{direct}");
    for config in ["", WATCH] {
        lab.configure(config).run(&[], script).prints(&direct.lines().collect::<Vec<_>>());
    }
}

#[test]
fn bubblewrap_runs_inside_and_keeps_its_own_rules() {
    if skip_without(&["bwrap", "socat"]) {
        return;
    }
    // Starts bubblewrap as Claude Code does, with mounts over paths that may not exist.
    let script = r#"socat UNIX-LISTEN:/tmp/socket,fork EXEC:'echo heard' & until [ -S /tmp/socket ]; do sleep 0.01; done
        bwrap --ro-bind / / --dev /dev --bind . $PWD --ro-bind src $PWD/src --ro-bind /dev/null $PWD/.mcp.json --tmpfs $PWD/.claude \
            --proc /proc --tmpfs /tmp --bind /tmp/socket /tmp/socket --unshare-all -- sh -c '
                echo inside >made; cat made src/main.c; echo scratch >/tmp/a; cat /tmp/a; socat -u UNIX:/tmp/socket -
                touch src/new || rm .mcp.json || echo x >.envrc || echo denied'
        rm .mcp.json; rmdir .claude"#;
    for config in ["", WATCH] {
        let lab = repository();
        succeeds(lab.configure(config).run(&[], script)).prints(&[
            "inside",
            "int main() {}",
            "scratch",
            "heard",
            "denied",
        ]);
    }
}

#[test]
fn cargo_makes_a_repository_and_builds() {
    if skip_without(&["cargo", "rustc", "cc"]) {
        return;
    }
    Lab::new()
        .run(&[], "cargo new -q app; cd app; cargo run -q --offline; git status --short | wc -l")
        .prints(&["Hello, world!", "4"]);
}

#[test]
fn npm_installs_a_package_that_has_editor_settings_and_rewrites_huskys_files() {
    if skip_without(&["npm"]) {
        return;
    }
    let lab = repository();
    lab.write("~/package/package.json", r#"{"name": "tool", "version": "1.0.0"}"#);
    lab.write("~/package/.vscode/settings.json", "{}");
    lab.write(".husky/_/h", "mine");
    lab.write(
        "package.json",
        r#"{"scripts": {"prepare": "echo new >.husky/_/h && echo new >.husky/_/pre-commit"}}"#,
    );
    succeeds(lab.shell("tar -C ~ -czf tool.tgz package"));
    succeeds(
        lab.run(&[], "npm install --offline --no-audit ./tool.tgz && npm ci --offline --no-audit"),
    );
    lab.shell("cat .husky/_/*; echo; ls node_modules/tool/.vscode")
        .prints(&["mine", "settings.json"]);
}

#[test]
fn a_container_sees_an_edit_immediately_and_its_file_watcher_is_notified() {
    for machine in engines() {
        let lab = Lab::new();
        lab.write("src/file", "old\n");
        let script = format!(
            r#"exec outbound $ENGINE run --rm -i --mount "type=bind,src=$PWD,dst=/work" -w /work {BUSYBOX} sh -c '{EVAL_LOOP}'"#
        );
        let mut shell = await_shell(machine.as_user(&lab, &script));
        assert_eq!(shell.ask("cat src/file; probe watch src &"), "old");
        shell.wait_for("watching");
        lab.write("src/file", "longer than before\n");
        shell.wait_for("changed file");
        assert_eq!(shell.ask("cat src/file"), "longer than before");
        assert_eq!(
            shell.ask(
                "echo a >b; chown 12:34 b; ln b c; mv c d; chmod 600 d; stat -c %u:%g:%a:%h b"
            ),
            "12:34:600:2"
        );
        shell.finish();
        let left = || {
            machine.set_up(
                &lab,
                r#"ls /proc/*/root/run/outbound-mounts/*/0/src 2>/dev/null | grep -x file || true"#,
            )
        };
        eventually(|| left().is_empty(), left);
    }
}
