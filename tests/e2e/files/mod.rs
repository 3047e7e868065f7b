//! The files and variables that a command can access, and the file opens that the history records.

mod project;
mod secrets_and_builds;
mod tools;
mod view;
mod watch;

use crate::lab::{Lab, Output};

/// Makes a git repository with one commit, and configures a git identity.
pub fn repository() -> Lab {
    let lab = Lab::new();
    lab.write("~/.gitconfig", "[user]\nname = Ann \\\"A\\\"\nemail = ann@example.com\n[init]\ndefaultBranch = main\n[alias]\nmine = !echo private");
    lab.write("src/main.c", "int main() {}\n");
    succeeds(lab.shell("git init -q && git add src && git commit -qm first"));
    lab
}

#[track_caller]
pub fn succeeds(output: Output) -> Output {
    assert!(output.status.success(), "{output:#?}");
    output
}

/// Returns a script that runs `commands` and prints the ones that succeed.
pub fn succeeding(commands: &[&str]) -> String {
    let each = |command: &&str| {
        format!("if ({command}) >/dev/null 2>&1; then cat <<'END'\n{command}\nEND\nfi\n")
    };
    commands.iter().map(each).collect()
}
