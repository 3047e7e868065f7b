//! The files and variables that a command gets, and the opens that history sees.

mod helpers;
mod project;
mod tools;
mod view;
mod watch;

use crate::lab::{Lab, Output};

/// A git repository with one commit, and a user whom git knows.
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

/// A script that prints each of `commands` that succeeds.
pub fn succeeding(commands: &[&str]) -> String {
    let each = |command: &&str| {
        format!("if ({command}) >/dev/null 2>&1; then cat <<'END'\n{command}\nEND\nfi\n")
    };
    commands.iter().map(each).collect()
}
