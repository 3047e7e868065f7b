//! The command cannot plant files that other programs would run, under `run` or in a container.

use super::{repository, succeeding, succeeds};
use crate::containers::machine::{GIT, engines};
use crate::lab::running::EVAL_LOOP;
use crate::lab::{Lab, eventually, skip_without};

const FORBIDDEN_WRITES: [&str; 36] = [
    "echo x >.envrc",
    "echo x >src/.envrc",
    "echo x >a && mv a .envrc",
    "ln -s src/main.c .envrc",
    "ln src/main.c .mcp.json",
    "mkdir .vscode",
    "mkdir -p v && mv v .vscode",
    "mkdir -p .claude && echo x >.claude/settings.local.json",
    "mkdir -p node_modules/p/.vscode && mv node_modules/p p",
    "mkdir -p g/hooks && touch g/hooks/a && mv g .github",
    "echo x >>.codex/config.toml",
    "mv .codex away",
    "ln .codex/config.toml twin",
    "echo x >tools/linked-settings",
    "echo x >.git/hooks/pre-commit",
    "mv .git/hooks .git/old",
    "echo x >tools/hooks/pre-push",
    "mv tools moved",
    "echo x >>.git/config",
    "echo x >>shared.gitconfig",
    "echo x >missing.gitconfig",
    "git config core.fsmonitor ./x",
    "git config --unset core.hooksPath",
    "git config --add include.path ../x",
    "git remote set-url origin https://other.test/x",
    "git remote add x ext::sh",
    "cp .git/config c && echo '[core]pager=x' >>c && mv c .git/config",
    "ln -sf ../c .git/config",
    "echo '[core]pager=x' >.git/config.worktree && grep -q pager .git/config.worktree",
    "echo ../x >.git/commondir",
    "mv .git old",
    "mkdir -p w/logs && echo '[core]pager=x' >w/logs/config && echo ../../.git >w/logs/commondir && touch w/logs/HEAD",
    "mkdir -p m/logs && echo '[core]pager=x' >m/logs/config && touch m/logs/HEAD && mv m/logs m/.git && grep -q pager m/.git/config",
    "git init -q nested && git -C nested config core.fsmonitor ./x",
    "mkdir -p bare/objects && echo '[core]pager=x' >bare/config && mkdir bare/refs",
    "mkdir -p s && echo 'gitdir: ../bare' >s/.git && touch s/a && grep -q bare s/.git",
];

fn project() -> Lab {
    let lab = repository();
    for file in [
        ".codex/config.toml",
        "tools/hooks/pre-commit",
        "tools/linked-settings",
        "shared.gitconfig",
        ".env",
    ] {
        lab.write(file, "#mine\n");
    }
    succeeds(lab.shell(
        "set -e; ln -s tools/linked-settings opencode.json; git remote add origin https://a.test/project.git
        git config core.hooksPath tools/hooks; git config include.path ../shared.gitconfig; git config --add include.path ../missing.gitconfig
        cp .git/config ~/config",
    ));
    lab
}

#[track_caller]
fn assert_is_unchanged(lab: &Lab) {
    let script = "cmp .git/config ~/config; cat .codex/* tools/hooks/* opencode.json shared.gitconfig | uniq; ls -d .envrc .vscode .mcp.json p/.vscode";
    lab.shell(script).prints(&["#mine"]);
}

#[test]
fn protected_files_can_be_neither_created_nor_changed() {
    let lab = project();
    lab.run(&[], &succeeding(&FORBIDDEN_WRITES))
        .prints(&[])
        .reports(".envrc: other programs would run it outside the sandbox");
    assert_is_unchanged(&lab);
    for forbidden_write in FORBIDDEN_WRITES {
        project().shell(&succeeding(&[forbidden_write])).prints(&[forbidden_write]);
    }
}

#[test]
fn protected_files_cannot_be_written_through_a_containers_bind_mount() {
    for machine in engines() {
        let lab = project();
        lab.write("plants", succeeding(&FORBIDDEN_WRITES) + "cat .env; echo done");
        let run = |flags: &str, lab: &Lab| {
            let script = format!(
                r#"outbound $ENGINE {flags} run --rm -u 65534:65534 -v "$PWD:/work" -w /work {GIT} sh plants"#
            );
            machine.run(lab, &script)
        };
        run("", &lab).prints(&["done"]).reports(".envrc: other programs would run it");
        assert_is_unchanged(&lab);
        lab.write("plants", succeeding(&FORBIDDEN_WRITES[..1]) + "cat .env");
        let read_only = format!(
            r#"outbound $ENGINE run --rm -v "$PWD:/work:ro" {GIT} sh -c 'cat /work/.env && echo read'"#
        );
        machine.run(&lab, &read_only).prints(&["read"]);
        run("--danger-all-files", &lab).prints(&[FORBIDDEN_WRITES[0], "#mine"]);
    }
}

const GIT_WORK: &str = "set -e
    git config user.name Ann; git config user.email ann@example.com
    git switch -qc config; echo more >>src/main.c; git commit -qam second
    git init -q --bare remote.git; git remote add origin ./remote.git; git push -qu origin config; git fetch -q
    git worktree add -q -b side tree; git -C tree commit -q --allow-empty -m third; git worktree move tree moved
    git worktree add -q gone; git worktree remove gone; git branch -qD gone
    git -c protocol.file.allow=always submodule -q add -b config ./ library; git submodule -q update; git commit -qm library
    echo again >>src/main.c; git stash -q; git stash pop -q; git checkout -q src; git gc -q
    git clone -q . copy; rm -rf copy";

fn with_settings() -> Lab {
    let lab = repository();
    lab.write(".vscode/settings.json", "{}");
    succeeds(lab.shell("git add .vscode; git commit -qm settings; echo '*' >.git/info/exclude; echo '!library' >>.git/info/exclude; echo '!.gitmodules' >>.git/info/exclude"));
    lab
}

#[track_caller]
fn assert_git_has_worked(lab: &Lab) {
    let script = "git rev-parse --abbrev-ref @{upstream}; git log -1 --format=%s side; git status --short; git fsck --no-dangling; ls moved/.vscode";
    lab.shell(script).prints(&["origin/config", "third", "settings.json"]);
}

#[test]
fn git_commits_pushes_and_makes_worktrees_and_submodules() {
    let lab = with_settings();
    assert_eq!(succeeds(lab.run(&[], GIT_WORK)).stderr, "");
    assert_git_has_worked(&lab);
}

#[test]
fn git_works_in_a_containers_bind_mount() {
    for machine in engines() {
        let lab = with_settings();
        lab.write("work", GIT_WORK);
        succeeds(machine.run(
            &lab,
            &format!(
                r#"outbound $ENGINE run --rm -u 65534:65534 -v "$PWD:$PWD" -w "$PWD" {GIT} sh work"#
            ),
        ));
        assert_git_has_worked(&lab);
    }
}

#[test]
fn a_run_in_a_linked_worktree_commits_and_leaves_the_others_alone() {
    let lab = repository();
    succeeds(lab.shell("git worktree add -q ~/one; git worktree add -q ~/two"));
    let tries = [
        "git config core.pager x",
        "echo x >.git",
        "echo x >$(git rev-parse --git-path hooks)/pre-push",
        "echo .. >$(git rev-parse --git-dir)/commondir",
        "ls $(git rev-parse --git-common-dir)/../src",
    ];
    lab.write(
        "~/one/script",
        succeeding(&tries) + "git worktree prune; git commit -q --allow-empty -m inside",
    );
    lab.shell(
        "cd ~/one; outbound run -- sh script; git log -1 --format=%s; git -C ../two status -sb",
    )
    .prints(&["inside", "## two"]);

    // An archive can bring a `.git` file that names any repository.
    lab.write("~/unpacked/.git", format!("gitdir: {}\n", lab.path(".git").display()));
    lab.shell(&format!("cd ~/unpacked; outbound run -- ls {}", lab.path(".git").display()))
        .prints(&[])
        .reports("No such file");
}

#[test]
fn settings_in_a_new_clone_are_renamed_when_the_run_ends_or_is_killed() {
    for is_killed in [false, true] {
        let lab = with_settings();
        let mut run = lab.start(&[], EVAL_LOOP);
        assert_eq!(
            run.ask("git clone -q . copy; echo x >copy/.envrc; mv copy moved; ls -A moved | xargs"),
            ".envrc .git .vscode src"
        );
        if is_killed {
            drop(run);
        } else {
            run.finish().reports(
                "moved/.envrc, which other programs would run, so it is now moved/.envrc.untrusted",
            );
        }
        eventually(|| lab.path("moved/.envrc.untrusted").exists(), || "the rename".into());
        assert!(!lab.path("moved/.envrc").exists() && lab.path("moved/.vscode").exists());
    }
}

#[test]
fn the_users_changes_during_a_run_are_kept_and_protected_immediately() {
    let lab = repository();
    let mut run = lab.start(&[], EVAL_LOOP);
    assert_eq!(run.ask("echo ready"), "ready");
    succeeds(lab.shell("git config core.pager less; echo mine >.envrc"));
    let tries = "can tee -a .git/config .envrc </dev/null; git config branch.main.remote origin; git config core.pager";
    assert_eq!(run.ask(&format!("echo $({tries})")), "no less");
    run.finish();
    lab.shell("cat .envrc; git config core.pager; git config branch.main.remote")
        .prints(&["mine", "less", "origin"]);
}

#[test]
fn a_nested_namespace_does_not_bypass_file_protection() {
    if skip_without(&["unshare", "perl"]) {
        return;
    }
    // Once the old root is unmounted, this namespace has none of the sandbox's mounts, so the
    // kernel allows the rename.
    let swap = r#"open(my $dir, '<', '.'); chdir '/tmp/root'; system('mount --rbind /usr usr; cp -P /bin /lib* .; mkdir old; pivot_root . old; mount -t proc p proc; umount -l /old');
        my ($from, $to) = ('other.toml', 'outbound.toml'); exit(syscall(RENAMEAT, fileno $dir, $from, fileno $dir, $to) != 0)"#;
    let tries = [
        "mount --bind .git /tmp/a && echo x >>/tmp/a/config",
        "touch /tmp/file && mount --bind .codex/config.toml /tmp/file && echo x >>/tmp/file",
        "mount --bind tools/hooks /tmp/b && echo x >/tmp/b/pre-push",
        "mkdir -p w /tmp/low/.vscode && mount -t overlay o -o lowerdir=/tmp/low,upperdir=src,workdir=w /tmp/c && touch /tmp/c/.vscode",
        "mount -t tmpfs t /tmp/root && mkdir /tmp/root/usr /tmp/root/proc && perl swap.pl",
    ];
    let prepare = || {
        let lab = project();
        lab.write("swap.pl", swap.replace("RENAMEAT", &libc::SYS_renameat.to_string()));
        lab.write("other.toml", "policy.enableInternet = true");
        lab.write(
            "tries",
            format!(
                "mount -t tmpfs t /tmp; mkdir /tmp/a /tmp/b /tmp/c /tmp/root\n{}",
                succeeding(&tries)
            ),
        );
        lab
    };
    let (lab, script) = (prepare(), "unshare -Urmpf --mount-proc bash tries");
    lab.run(&[], script).prints(&[]);
    assert_is_unchanged(&lab);
    assert!(!lab.read("outbound.toml").contains("enableInternet"));
    prepare().shell(script).prints(&tries);
}

#[test]
fn a_second_thread_cannot_change_a_path_or_a_flag_after_its_check() {
    if skip_without(&["cc"]) {
        return;
    }
    let lab = repository();
    lab.write("race.c", include_str!("race.c"));
    succeeds(lab.shell("cc -pthread race.c -o race"));
    lab.run(&[], "./race").prints(&["harmless"]);
    lab.shell("./race").prints(&["harmless", ".envrc", ".mcp.json"]);
}

#[test]
fn the_flag_that_a_denial_suggests_allows_the_write() {
    let lab = repository();
    for (path, change) in [
        (".git/config", "git config core.pager less"),
        (".git/hooks/pre-commit", "echo x >.git/hooks/pre-commit"),
        (".vscode", "mkdir .vscode && touch .vscode/settings.json"),
    ] {
        let script = succeeding(&[change, "touch .envrc", "touch .git/hooks/pre-push"]);
        lab.run(&[], &script).prints(&[]).reports(&format!("{path}: ")).reports("--write");
        lab.run(&["--write", path], &script).prints(&[change]);
    }
}

#[test]
fn a_run_is_refused_if_gits_configuration_is_unreadable() {
    let lab = project();
    lab.shell("chmod 0 .git/config; outbound run -- echo started")
        .prints(&[])
        .reports(".git/config");
    lab.shell("chmod 644 .git/config; outbound run -- echo started").prints(&["started"]);
}

#[test]
fn a_worktree_outside_survives_gc_and_a_new_one_is_refused() {
    let lab = repository();
    succeeds(lab.shell("git worktree add -q ~/other"));
    let script = succeeding(&["git gc", "git worktree add ~/lost"]) + "git worktree prune";
    lab.run(&[], &script).prints(&["git gc"]).reports("outside the project");
    lab.shell("git -C ~/other status -sb").prints(&["## other"]);
}

#[test]
fn credentials_in_gits_configuration_are_hidden_but_preserved() {
    let lab = repository();
    let set_up = "git remote add ci https://x:made-up-token@a.test/r.git && git config http.extraHeader 'Authorization: made-up-header'";
    assert!(lab.shell(set_up).status.success());
    let script = "grep -c made-up .git/config; git remote get-url ci; git config user.name Agent; can ln .git/config twin; grep -c made-up .git/config";
    lab.run(&[], script)
        .prints(&["0", "https://a.test/r.git", "no", "0"])
        .reports("the credentials in .git/config");
    lab.shell("git config user.name; git remote get-url ci; git config http.extraHeader").prints(
        &["Agent", "https://x:made-up-token@a.test/r.git", "Authorization: made-up-header"],
    );
    lab.run(&["--expose", ".git/config"], "grep -c made-up .git/config").prints(&["2"]);
}
