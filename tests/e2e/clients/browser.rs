//! Chromium, whatever NSS database the user has, and Firefox.

use std::path::Path;

use super::{CHROMIUM, PYTHON, lab, prepare, python_server, run, site};
use crate::lab::{Lab, skip_without};

const OLD: &str = "~/.pki/nssdb";
const NEW: &str = "~/.local/share/pki/nssdb";

/// Loads the page twice, because the first start changes the database.
#[track_caller]
fn load_page(lab: &Lab) {
    let _site = site(lab);
    let _server = python_server(lab, "websocket_server.py", &["a.test:9443"]);
    for name in ["page.html", "page.mjs"] {
        lab.write(&format!("site/{name}"), lab.read(name));
    }
    let load = format!("{CHROMIUM} --dump-dom https://a.test/page.html | grep -o 'got: [^<]*'\n");
    run(lab, &load.repeat(2)).prints(&["got: hello, sent, event, greeting, frame"; 2]);
}

#[test]
fn chromium_loads_a_page_in_a_fresh_home() {
    if skip_without(&["chromium", PYTHON]) {
        return;
    }
    let lab = lab();
    load_page(&lab);
    assert!(!lab.path(OLD).exists());
}

#[test]
fn chromium_loads_a_page_and_leaves_the_users_database_as_it_was() {
    if skip_without(&["chromium", "certutil", PYTHON]) {
        return;
    }
    for (database, other) in [(OLD, NEW), (NEW, OLD)] {
        let lab = lab();
        let make =
            format!("mkdir -p {database}; certutil -N --empty-password -d sql:$(echo {database})");
        prepare(&lab, &format!("{make}; cp -r {database} before"));
        load_page(&lab);
        prepare(&lab, &format!("diff -r before {database}; [ ! -e {other} ]"));
    }
}

#[test]
fn an_exposed_or_symlinked_nss_database_is_not_overlaid() {
    let lab = Lab::new();
    lab.write(&format!("{NEW}/own"), "");
    let (all, new) = ("--danger-all-files", lab.path(NEW).display().to_string());
    lab.run(&[all], &format!("ls {NEW}")).prints(&["cert9.db"]);
    lab.run(&[all, "--expose", &new], &format!("ls {NEW}")).prints(&["own"]);
    prepare(&lab, &format!("mkdir ~/.pki work; touch work/own; ln -s $PWD/work {OLD}"));
    lab.run(&[all], "ls work").prints(&["own"]);
}

#[test]
#[ignore = "`scripts/test firefox` installs Firefox and runs this"]
fn firefox_loads_a_page_in_a_new_profile_and_in_one_from_an_earlier_run() {
    let lab = lab();
    let site = site(&lab);
    lab.write("site/a.html", "hello");
    for _ in 0..2 {
        run(
            &lab,
            "timeout 60 firefox-esr --headless --screenshot $PWD/page.png https://a.test/a.html",
        );
    }
    assert_eq!(site.targets().iter().filter(|target| *target == "/a.html").count(), 2);
}

#[test]
fn an_installed_firefox_gets_a_policy_with_the_ca_and_keeps_its_files() {
    if skip_without(&["root", "unshare", PYTHON]) {
        return;
    }
    let lab = Lab::new();
    lab.write(
        "inside",
        r#"cd /opt/firefox; echo $(ls; cat link)
        for policies in distribution/policies.json $PLAYWRIGHT_FIREFOX_POLICIES_JSON; do
            python3.13 -c 'import json, sys; print(*json.load(sys.stdin)["policies"]["Certificates"]["Install"])' <$policies |
                sed "s|$OUTBOUND_CA_FILE|CA|"
        done"#,
    );
    lab.write(
        "set-up",
        r#"set -e
        mount -t tmpfs -o mode=755 opt /opt
        mkdir /opt/firefox; echo kept >/opt/firefox/application.ini; ln -s application.ini /opt/firefox/link
        outbound run -- sh inside
        mkdir /opt/firefox/distribution
        echo '{"policies": {"Certificates": {"Install": ["corp.pem"]}}}' >/opt/firefox/distribution/policies.json
        outbound run -- sh inside"#,
    );
    let files = "application.ini distribution link kept";
    lab.start_with(Path::new("/nowhere"), true, "unshare --mount bash set-up").finish().prints(&[
        files,
        "CA",
        "CA",
        files,
        "corp.pem CA",
        "CA",
    ]);
}
