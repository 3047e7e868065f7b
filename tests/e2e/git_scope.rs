//! `gitScope`, with real git at both ends.

use crate::lab::{Lab, Origin, Output, git, skip_without};

const PREPARE: &str = "
    git config --global user.name me; git config --global user.email me@git.test; git config --global init.defaultBranch main
    git init -q --bare server/other.git; git init -q work; cd work; git commit -q --allow-empty -m one; git tag v1
    git push -q ../server/project.git main main:agent/old; git push -q ../server/other.git main; git -C ../server/project.git symbolic-ref HEAD refs/heads/main
    git remote add origin https://git.test/project.git; git commit -q --allow-empty -m two";

fn lab() -> (Lab, Origin) {
    let lab = Lab::new();
    let origin = git::serve(&lab, "git.test");
    assert!(
        lab.export("TOKEN", "real-git-token").shell(&format!("set -e{PREPARE}")).status.success()
    );
    (lab, origin)
}

fn run(lab: &Lab, guard: &str, script: &str) -> Output {
    let credentials = "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['git.test'] }
        policy.outbound = { handler = 'injectSecret', params = { secret = 'TOKEN', basicUser = 'me' } }";
    lab.configure(&format!("{credentials}\npolicy.guards = [{{ handler = 'gitScope', {guard} }}]"));
    lab.run(
        &["--record", "record"],
        &format!("cd work; ok() {{ if \"$@\" >&2; then echo yes; else echo no; fi; }}\n{script}"),
    )
}

fn refs(lab: &Lab) -> String {
    lab.shell("git -C server/project.git for-each-ref --format '%(refname:short) %(subject)' | paste -sd,").stdout.trim().to_owned()
}

#[test]
fn git_reads_only_the_named_repositories_and_prints_why() {
    if skip_without(&["git"]) {
        return;
    }
    let (lab, origin) = lab();
    let script = "ok git clone https://git.test/project ../clone; ok git -c protocol.version=0 fetch --depth 1
        ok git ls-remote https://git.test/other.git; ok git push origin main; status https://git.test/api/repos";
    run(&lab, "params = { repositories = ['proj*'] }", script)
        .prints(&["yes", "yes", "no", "no", "403 git-only"])
        .reports("remote: outbound: this container may not use other.git; it may use proj*")
        .reports("remote: outbound: this container may only read project.git");
    assert!(
        origin
            .targets()
            .iter()
            .all(|target| target.starts_with("/project") && !target.contains("receive"))
    );
    run(
        &lab,
        "params = { push = ['main'] }",
        "ok git ls-remote https://git.test/other.git; ok git push origin main",
    )
    .prints(&["yes"; 2]);
}

#[test]
fn git_archive_is_a_read() {
    let lab = Lab::new();
    let origin = lab.origin("git.test");
    // Git sends this request since version 2.44, which Debian 12 does not have.
    let script = r"archive() {
            status -H content-type:application/x-git-upload-archive-request --data-binary $'0012argument HEAD\n0000' https://git.test/$1
        }
        archive own.git/git-upload-archive; archive other.git/git-upload-archive; archive own.git/git-receive-pack";
    lab.run(&["--handler", "gitScope", "--params", r#"{"repositories": ["own"]}"#], script)
        .prints(&["200", "403 git-repository", "403 git-only"]);
    lab.run(&["--handler", "readOnly"], script).prints(&["200", "200", "405 read-only"]);
    assert_eq!(origin.seen().len(), 3);
}

#[test]
fn a_push_is_denied_entirely_unless_every_ref_is_allowed() {
    if skip_without(&["git"]) {
        return;
    }
    let (lab, _origin) = lab();
    let script = "ok git push origin main; ok git push origin main:agent/new main:release; ok git push origin v1; ok git push origin :agent/old
        head -c 8M /dev/urandom >large; git add large; git commit -qm large; ok git push origin main:large; ok git push origin main:agent/a/b
        for number in $(seq 300); do git branch many/$number; done; ok git push origin 'refs/heads/many/*:refs/heads/agent/many/*' main:zzz";
    run(&lab, "params = { push = ['agent/*'] }", script)
        .prints(&["no", "no", "no", "no", "no", "yes", "no"])
        .reports("main -> main (outbound: this container may push only to agent/*)")
        .reports("main -> agent/new (outbound: another ref in this push was denied)")
        .reports("agent/old (outbound: this container may not delete this ref)")
        .reports("main -> large (outbound: this container may push only to agent/*)")
        .reports("main -> zzz (outbound: this");
    assert_eq!(refs(&lab), "agent/a/b large,agent/old one,main one");
    assert_eq!(
        lab.read("record")
            .lines()
            .filter(|line| line.contains(r#""denied""#) && line.contains("git-ref"))
            .count(),
        6
    );

    run(
        &lab,
        "params = { push = ['agent/*', 'refs/tags/v*'], delete = true }",
        "ok git push origin v1 :agent/old",
    )
    .prints(&["yes"]);
    run(&lab, "params = { push = ['agent/*'] }, mode = 'observe'", "ok git push origin main")
        .prints(&["yes"])
        .reports("only observes");
    assert_eq!(refs(&lab), "agent/a/b large,main large,v1 one");
}

#[test]
fn a_push_carries_only_the_options_that_are_listed() {
    if skip_without(&["git"]) {
        return;
    }
    let (lab, _origin) = lab();
    lab.shell(
        "cd server/project.git; git config receive.advertisePushOptions true; mkdir -p hooks
        printf '#!/bin/sh\necho $GIT_PUSH_OPTION_0 $GIT_PUSH_OPTION_1 >>../../options' >hooks/pre-receive; chmod +x hooks/pre-receive",
    );
    let script = "ok git push -o merge_request.auto_merge origin main:agent/a
        ok git push -o ci.skip -o ci.variable=KEY=hidden origin main:agent/b
        ok git push -o ci.skip -o merge_request.title=$(printf %06000d 0) -o merge_request.auto_merge origin :agent/old
        ok git push origin main:refs/for/main%submit
        ok git push -o ci.skip -o 'merge_request.title=a b' origin main:agent/c; ok git push origin main:agent/d";
    let params = "push = ['agent/*', 'refs/for/*'], delete = true";
    run(&lab, &format!("params = {{ {params} }}"), script)
        .prints(&["no", "no", "no", "no", "no", "yes"])
        .reports("(outbound: this container may not use the push option merge_request.auto_merge; it may use none)");
    assert_eq!(refs(&lab), "agent/d two,agent/old one,main one");
    let listed =
        format!("params = {{ {params}, pushOptions = ['ci.skip', 'merge_request.title=*'] }}");
    run(&lab, &listed, script)
        .prints(&["no", "no", "no", "no", "yes", "yes"])
        .reports("push option ci.variable;");
    assert_eq!(refs(&lab), "agent/c two,agent/d two,agent/old one,main one");
    assert_eq!(lab.read("options"), "\nci.skip merge_request.title=a b\n");
}

#[test]
fn ambiguous_git_requests_are_refused() {
    let lab = Lab::new();
    let origin = lab.origin("git.test");
    let script = r#"
        id=$(printf '1%.0s' {1..40}); url=https://git.test/own/repo.git
        line() { printf "$1" >line; printf %04x $(($(wc -c <line) + 4)); cat line; }
        push() { { for command; do line "$command"; done; printf "${end-0000}"; } | $encode >body; status --data-binary @body -H content-type:${type-application/x-git-receive-pack-request} $header $url/git-receive-pack; }
        encode=cat; push "$id $id refs/heads/agent/a"
        push "$id $id refs/heads/agent/../main"; push "$id $id refs/heads/agent/a\n$id $id refs/heads/main"
        push "$id $id refs/heads/agent/a" "$id $id refs/heads/main"; push 'push-cert\0' "$id $id refs/heads/agent/a"
        end= push "$id $id refs/heads/agent/a"; end=0001 push "$id $id refs/heads/agent/a"
        encode=gzip header=-Hcontent-encoding:gzip push "$id $id refs/heads/main"
        for path in own/repo/../../x/y own/repo%2f..%2fx own/repo/deeper 'own/repo;x' own//repo; do
            status --path-as-is "https://git.test/$path/info/refs?service=git-upload-pack"
        done
        status "$url/info/refs?service=git-upload-pack&service=git-receive-pack"; status $url/HEAD
        type=application/x-www-form-urlencoded push; header=-Hx-http-method-override:DELETE push; end='0000&branch=main' push"#;
    let params = r#"{"repositories": ["own/*"], "push": ["agent/*"]}"#;
    let (malformed, other) = ("403 git-malformed", "403 git-only");
    lab.run(&["--handler", "gitScope", "--params", params], script).prints(&[
        "200",
        malformed,
        malformed,
        "403 git-ref",
        malformed,
        malformed,
        malformed,
        "403 git-ref",
        other,
        other,
        "403 git-repository",
        other,
        other,
        other,
        other,
        other,
        other,
        malformed,
    ]);
    assert_eq!(origin.seen().len(), 1);

    let large_files = r#"for operation in '"download"' '"upload"' '"download", "Operation": "upload"'; do
        status -d "{\"operation\": $operation, \"objects\": []}" https://git.test/own/repo.git/info/lfs/objects/batch; done"#;
    lab.run(&["--handler", "gitScope"], large_files).prints(&[
        "200",
        "403 git-read-only",
        "403 git-read-only",
    ]);
    lab.run(&["--handler", "gitScope", "--params", params], large_files).prints(&["200"; 3]);
    lab.run(&["--handler", "gitScope", "--params", r#"{"push": ["agent/*"]}"#], large_files)
        .prints(&["200", "403 git-repository", "403 git-repository"]);
    lab.run(
        &["--handler", "gitScope", "--params", r#"{"repositories": ["https://git.test/a"]}"#],
        "",
    )
    .reports("as a path without its host");
}
