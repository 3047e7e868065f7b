//! The manual names all that the binary offers. The scenarios are in the workspace's `tests`.

use std::process::Command;

use outbound_message::Code;

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR")))
        .expect("the page exists")
}

#[test]
fn every_flag_of_the_commands_that_start_something_is_in_the_manual() {
    for (command, pages) in [
        ("run", &["reference/run"][..]),
        ("serve", &["how-to/serve"]),
        ("docker", &["reference/run", "how-to/containers"]),
        ("sidecar", &["how-to/containers"]),
    ] {
        let help = Command::new(env!("CARGO_BIN_EXE_outbound"))
            .args([command, "--help"])
            .output()
            .unwrap();
        let (help, page) = (
            String::from_utf8(help.stdout).unwrap(),
            pages.iter().map(|name| page(name)).collect::<String>(),
        );
        let words = help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'))
            .flat_map(|line| line.split_whitespace().take(2));
        let flags: Vec<_> =
            words.filter(|word| word.starts_with("--") && *word != "--help").collect();
        assert!(flags.contains(&"--state-dir"), "{help}");
        for flag in flags {
            assert!(page.contains(&format!("| `{flag}")), "{command} {flag}");
        }
    }
}

#[test]
fn every_code_is_in_the_manual() {
    let page = page("reference/errors");
    for code in Code::ALL {
        let row = format!("| `{}` |", code.name());
        assert!(
            page.contains(&format!("{row} {} |", code.status().as_u16()))
                || page.contains(&format!("{row} none |")),
            "{row}"
        );
    }
}
