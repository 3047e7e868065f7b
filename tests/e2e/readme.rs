//! The behaviour that the README describes.

use crate::lab::isolation::PUBLIC_ADDRESS;
use crate::lab::{ALL_PROTOCOLS, Lab, Origin, Running, reply};

#[test]
fn the_first_command_of_the_readme_gets_its_answer_from_a_handler() {
    let readme = include_str!("../../README.md");
    let (_, command) = readme.split_once("cargo run --release -- ").unwrap();
    let (command, _) = command.split_once("\n```").unwrap();
    let output = Lab::new().shell(&format!("outbound {command}"));
    output.prints(&["Hello from a Wasm handler"]);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_secret_and_a_glob_need_no_configuration_file() {
    let lab = Lab::new();
    let names = ["api.github.com", "registry.npmjs.org", "other.test"];
    let origin = Origin::start((PUBLIC_ADDRESS, 443).into(), &names, ALL_PROTOCOLS, |_| async {
        reply("ok")
    });
    lab.export("GITHUB_TOKEN", "ghp_realvalue").export("SSL_CERT_FILE", "origins.pem");
    let script = r#"
        echo "${GITHUB_TOKEN:0:12}"
        for host in api.github.com registry.npmjs.org other.test; do
            status -H "Authorization: Bearer $GITHUB_TOKEN" "https://$host/$host"
        done"#;
    Running::start(&mut lab.outbound(&["--secret", "GITHUB_TOKEN", "--allow", "*.npmjs.org"], script))
        .finish()
        .prints(&["ghp_outbound", "200", "200", "403 host-not-allowed"])
        .reports("1 request denied:\n  other.test:443 (host-not-allowed): to allow it, add --allow other.test:443\n");
    assert_eq!(origin.targets(), ["/api.github.com", "/registry.npmjs.org"]);
    let sent = origin.headers("authorization");
    assert!(
        sent[0] == "Bearer ghp_realvalue" && sent[1].starts_with("Bearer ghp_outbound"),
        "{sent:?}"
    );

    Running::start(&mut lab.outbound(&["--allow", "other.test"], "status https://other.test/"))
        .finish()
        .prints(&["200"]);
}

#[test]
fn the_example_configuration_runs_as_its_comment_says() {
    let (lab, example) = (Lab::new(), include_str!("../../docs/outbound.toml"));
    lab.write("docs/outbound.toml", example);
    let command = example.lines().find(|line| line.contains("outbound run")).unwrap();
    lab.shell(&command[1..].replace("...", "ghp_realvalue")).prints(&["ok"]);
}

#[test]
fn each_container_has_its_own_ca_in_addition_to_the_public_roots() {
    let lab = Lab::new();
    let count = "grep -c 'BEGIN CERT'";
    let flags = ["--handler", "respond"];
    let first = lab.run(
        &flags,
        &format!(
            r#"cp "$OUTBOUND_CA_FILE" first.pem; cp "$SSL_CERT_FILE" bundle.pem; {count} first.pem"#
        ),
    );
    first.prints(&["1"]);
    assert!(
        lab.read("bundle.pem").starts_with(&lab.read("first.pem"))
            && !lab.read("bundle.pem").contains("PRIVATE")
    );
    assert!(lab.read("bundle.pem").matches("BEGIN CERT").count() > 50);
    let script = r#"
        can curl --cacert first.pem --capath /nowhere https://a.test/
        can curl --cacert "$OUTBOUND_CA_FILE" --capath /nowhere https://a.test/
        can env -i curl https://a.test/"#;
    lab.run(&flags, script).prints(&["no", "yes", "yes"]).reports("a.test:443 (ca-rejected)");
}

#[test]
fn the_chain_passes_a_strict_verifier() {
    if crate::lab::skip_without(&["openssl"]) {
        return;
    }
    let script = "can openssl s_client -connect a.test:443 -verify_hostname a.test -x509_strict -purpose sslserver -verify_return_error </dev/null";
    Lab::new().run(&[], script).prints(&["yes"]);
}

#[test]
fn compiled_handlers_are_cached_and_a_corrupt_entry_is_replaced() {
    let lab = Lab::new();
    let run = || {
        lab.run(&["--state-dir", "state", "--handler", "respond"], "status https://a.test/")
            .prints(&["200"])
            .status
    };
    let entry = || std::fs::read_dir(lab.path("state/compiled")).unwrap().next().unwrap().unwrap();
    let inode = || std::os::unix::fs::DirEntryExt::ino(&entry());
    run();
    let first = inode();
    run();
    assert_eq!(inode(), first);
    std::fs::write(entry().path(), "damaged").unwrap();
    run();
    assert_ne!(inode(), first);
    let mut zeroed = std::fs::read(entry().path()).unwrap();
    zeroed[4096..8192].fill(0);
    std::fs::write(entry().path(), &zeroed).unwrap();
    run();
    assert!(std::fs::read(entry().path()).unwrap() != zeroed);

    // Writing an entry removes old ones, and nothing else.
    lab.shell("cd state/compiled; rm *; touch -d '60 days ago' notes.txt old.cwasm");
    run();
    assert!(
        lab.path("state/compiled/notes.txt").exists()
            && !lab.path("state/compiled/old.cwasm").exists()
    );

    // A run also works if the cache is not writable.
    lab.shell("rm state/compiled/*; chmod a-w state/compiled");
    run();
    lab.shell("ls state/compiled; chmod u+w state/compiled").prints(&[]);
}

#[test]
fn a_user_with_no_home_can_run_too() {
    let lab = Lab::new();
    lab.export("XDG_CACHE_HOME", "/proc/nowhere").export("TMPDIR", lab.path("").to_str().unwrap());
    lab.run(&["--handler", "respond"], "status https://a.test/").prints(&["200"]);
}
