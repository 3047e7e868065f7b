//! Chromium, whatever NSS database the user has.

use super::{CHROMIUM, PYTHON, lab, prepare, python_server, run, site};
use crate::lab::{Lab, lacks};

const OLD: &str = "~/.pki/nssdb";
const NEW: &str = "~/.local/share/pki/nssdb";

/// Twice, as the first start changes the database.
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
    if lacks(&["chromium", PYTHON]) {
        return;
    }
    let lab = lab();
    load_page(&lab);
    assert!(!lab.path(OLD).exists());
}

#[test]
fn chromium_loads_a_page_and_leaves_the_users_database_as_it_was() {
    if lacks(&["chromium", "certutil", PYTHON]) {
        return;
    }
    for (place, other) in [(OLD, NEW), (NEW, OLD)] {
        let lab = lab();
        let make = format!("mkdir -p {place}; certutil -N --empty-password -d sql:$(echo {place})");
        prepare(&lab, &format!("{make}; cp -r {place} before"));
        load_page(&lab);
        prepare(&lab, &format!("diff -r before {place}; [ ! -e {other} ]"));
    }
}

#[test]
fn a_database_that_is_exposed_or_a_link_to_elsewhere_is_not_covered() {
    let lab = Lab::new();
    lab.write(&format!("{NEW}/own"), "");
    let (all, new) = ("--danger-all-files", lab.path(NEW).display().to_string());
    lab.run(&[all], &format!("ls {NEW}")).prints(&["cert9.db"]);
    lab.run(&[all, "--expose", &new], &format!("ls {NEW}")).prints(&["own"]);
    prepare(&lab, &format!("mkdir ~/.pki work; touch work/own; ln -s $PWD/work {OLD}"));
    lab.run(&[all], "ls work").prints(&["own"]);
}
