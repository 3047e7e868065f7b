//! `outbound state backup` and `restore`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::fault_matrix::{Scene, stop};
use crate::lab::Lab;

#[test]
fn a_backup_of_a_running_server_restores_on_another_machine() {
    let scene = Scene::new(Lab::new());
    let (lab, host) = (&scene.lab, scene.close_all());
    lab.write("state/inputs/tenant/data.csv", "rows");
    lab.shell("outbound state backup copy.tar --state-dir state; stat -c %a copy.tar")
        .prints(&["Wrote copy.tar. It holds the key, so keep it secret.", "600"]);
    lab.shell("outbound state backup copy.tar --state-dir state").tells("already exists");
    lab.shell("outbound state restore copy.tar --state-dir state").tells("is using it");
    scene.assert_intact(&host, "the original");
    assert_eq!(host.get("/health")["status"], "ok");
    drop(host);

    lab.shell("rm -r state; outbound state restore copy.tar --state-dir state --danger-no-gap")
        .prints(&["Restored the state. Containers: 4"]);
    let host = lab.serve();
    scene.assert_intact(&host, "restored");
    assert_eq!(lab.read("state/inputs/tenant/data.csv"), "rows");
    lab.shell("outbound audit verify --state-dir state >&2 && outbound audit export --state-dir state | grep -c state.restore").prints(&["1"]);
}

#[test]
fn restoring_an_older_backup_forgets_no_lockdown_taint_or_spending() {
    let scene = Scene::new(Lab::new());
    let lab = &scene.lab;
    let host = lab.serve();
    host.connect_as("free").exchange("PUT http://kv/key", "", b"a-stored-token").unwrap();
    stop(host, Signal::SIGTERM);
    lab.shell("outbound state backup copy.tar --state-dir state");
    stop(scene.close_all(), Signal::SIGTERM);

    let restored = lab.shell("outbound state restore copy.tar --state-dir state").stdout;
    assert!(restored.contains("has a gap") && restored.contains("replaced-"), "{restored}");
    lab.shell("ls state/replaced-*/*.db | wc -l").prints(&["3"]);
    for _ in 0..2 {
        let host = lab.serve();
        scene.assert_closed(&host, "restored");
        assert_eq!(host.connect_as("free").get("http://a.test/").status, 200);
    }
}

#[test]
fn neither_a_restore_nor_a_recovery_undoes_a_revocation() {
    let lab = Lab::new();
    let host = lab.serve();
    for name in ["kept", "revoked"] {
        host.call("POST /tokens", json!({"name": name, "scope": "read"}));
    }
    host.call("PUT /containers/deleted", Value::Null);
    lab.shell("outbound state backup copy.tar --state-dir state");
    host.call("DELETE /containers/deleted", Value::Null);
    host.call("DELETE /tokens/revoked", Value::Null);
    stop(host, Signal::SIGTERM);
    lab.shell("outbound state restore copy.tar --state-dir state");
    lab.shell("cp state/state.db stale");
    let host = lab.serve();
    let tokens = host.get("/tokens").to_string();
    assert!(tokens.contains("kept") && !tokens.contains("revoked"), "{tokens}");
    assert_eq!(host.get("/containers/deleted")["locked"], true);

    host.call("DELETE /tokens/kept", Value::Null);
    stop(host, Signal::SIGTERM);
    let recovered =
        lab.shell("cp stale state/state.db; outbound state recover --state-dir state").stdout;
    assert!(recovered.contains("Every token is revoked"), "{recovered}");
    assert_eq!(lab.serve().get("/tokens")["items"], json!([]));
}

#[test]
fn recover_finds_a_damaged_page_that_a_start_does_not_read() {
    let scene = Scene::new(Lab::new());
    let lab = &scene.lab;
    stop(scene.close_all(), Signal::SIGTERM);
    lab.shell("dd if=/dev/zero of=state/values.db bs=4096 seek=1 count=1 conv=notrunc status=none");
    let recovered = lab.shell("outbound state recover --state-dir state").stdout;
    assert!(recovered.contains("replaced-"), "{recovered}");
    scene.assert_closed(&lab.serve(), "recovered");
}

#[test]
fn what_is_no_complete_backup_is_refused_and_replaces_nothing() {
    let scene = Scene::new(Lab::new());
    let lab = &scene.lab;
    stop(scene.close_all(), Signal::SIGTERM);
    lab.shell("outbound state backup copy.tar --state-dir state; head -c 70000 copy.tar >cut.tar; : >empty");
    for file in ["cut.tar", "empty", "outbound.toml", "state/state.db"] {
        lab.shell(&format!("outbound state restore {file} --state-dir state"))
            .tells("not a file from `outbound state backup`");
    }
    lab.shell("OUTBOUND_KEY=$(head -c 32 /dev/zero | base64) outbound state restore copy.tar --state-dir state").tells("is not the one");
    let host = lab.serve();
    scene.assert_intact(&host, "untouched");
    host.call("DELETE /containers/locked/lockdown", Value::Null);
    drop(host);
    lab.shell("rm state/values.db; outbound state backup broken.tar --state-dir state")
        .tells("values.db is missing");
    assert!(!lab.path("broken.tar").exists());
}
