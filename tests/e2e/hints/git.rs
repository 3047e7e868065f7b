//! Git prints the reason for a denial, at each stage of its protocol.

use crate::lab::{Lab, git, skip_without};

const SETUP: &str = r#"git() { command git -c user.name=a -c user.email=a@a.test "$@"; }
    url=https://me:real-git-token@git.test/project.git
    [ -d work ] || { git init -q work && git -C work commit -qm one --allow-empty; }
    reason() { "$@" 2>&1 | grep -o 'outbound: .* ([a-z-]*' | sed 's/:.*(/ /'; [ ${PIPESTATUS[0]} != 0 ] || echo succeeded; }
"#;

#[test]
fn git_prints_why_it_was_denied() {
    if skip_without(&["git"]) {
        return;
    }
    let lab = Lab::new();
    let origin = git::serve(&lab, "git.test");
    let run = |policy: &str, script: &str| {
        lab.configure(policy).run(&["--quiet"], &format!("{SETUP}{script}"))
    };
    let (push, clone) =
        ("reason git -C work push $url HEAD:refs/heads/main", "reason git clone -q $url copy");
    let both = format!("{push}\n{clone}");
    run("", &both).prints(&["outbound host-not-allowed"; 2]);
    run("policy.deniedHosts = ['git.test']", &both).prints(&["outbound host-denied"; 2]);
    assert_eq!(origin.connections(), 0);

    let open = "policy.enableInternet = true";
    let no_post =
        format!("{open}\npolicy.guards = [{{ handler = 'noHttp', match.methods = ['POST'] }}]");
    run(open, push).prints(&["succeeded"]);
    let before = origin.seen().len();
    // Git streams a large push, after a small request to test its credentials.
    let script = format!(
        "git -C work commit -qm two --allow-empty; {push}
        head -c 3000000 /dev/urandom >work/large; git -C work add large; git -C work commit -qm three
        {both}; reason git -c protocol.version=0 clone -q -b main $url copy"
    );
    run(&no_post, &script).prints(&["outbound no-http"; 4]);
    run(&format!("{open}\npolicy.guards = [{{ handler = 'readOnly' }}]"), push)
        .prints(&["outbound read-only"]);
    assert!(origin.seen()[before..].iter().all(|seen| seen.0.method == "GET"));
    run(open, &both).prints(&["succeeded"; 2]);
}

#[test]
fn git_lfs_gets_the_message_where_its_api_has_it() {
    let script = "get -H 'Accept: application/vnd.git-lfs+json' -d {} https://git.test/a.git/info/lfs/objects/batch";
    let error: serde_json::Value =
        serde_json::from_str(&Lab::new().run(&[], script).stdout).unwrap();
    assert!(error["message"].as_str().unwrap().contains("git.test:443 is not among"), "{error}");
}
