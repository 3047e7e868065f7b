//! `outbound state backup` and `restore`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::fault_matrix::{StateFixture, stop};
use crate::lab::Lab;

#[test]
fn a_backup_of_a_running_server_restores_on_another_machine() {
    let fixture = StateFixture::new(Lab::new());
    let (lab, server) = (&fixture.lab, fixture.deny_all());
    lab.write("state/inputs/tenant/data.csv", "rows");
    lab.shell("outbound state backup copy.tar --state-dir state; stat -c %a copy.tar")
        .prints(&["Wrote copy.tar. It holds the key, so keep it secret.", "600"]);
    lab.shell("outbound state backup copy.tar --state-dir state").reports("already exists");
    lab.shell("outbound state restore copy.tar --state-dir state").reports("is using it");
    fixture.assert_intact(&server, "the original");
    assert_eq!(server.get("/health")["status"], "ok");
    drop(server);

    lab.shell("rm -r state; outbound state restore copy.tar --state-dir state --danger-no-gap")
        .prints(&["Restored the state. Containers: 4"]);
    let server = lab.serve();
    fixture.assert_intact(&server, "restored");
    assert_eq!(lab.read("state/inputs/tenant/data.csv"), "rows");
    lab.shell("outbound audit verify --state-dir state >&2 && outbound audit export --state-dir state | grep -c state.restore").prints(&["1"]);
}

#[test]
fn restoring_an_older_backup_forgets_no_lockdown_taint_or_spending() {
    let fixture = StateFixture::new(Lab::new());
    let lab = &fixture.lab;
    let server = lab.serve();
    server.connect_as("free").exchange("PUT http://kv/key", "", b"a-stored-token").unwrap();
    stop(server, Signal::TERM);
    lab.shell("outbound state backup copy.tar --state-dir state");
    stop(fixture.deny_all(), Signal::TERM);

    let restored = lab.shell("outbound state restore copy.tar --state-dir state").stdout;
    assert!(restored.contains("has a gap") && restored.contains("replaced-"), "{restored}");
    lab.shell("ls state/replaced-*/*.db | wc -l").prints(&["3"]);
    for _ in 0..2 {
        let server = lab.serve();
        fixture.assert_denied(&server, "restored");
        assert_eq!(server.connect_as("free").get("http://a.test/").status, 200);
    }
}

#[test]
fn neither_a_restore_nor_a_recovery_undoes_a_revocation() {
    let lab = Lab::new();
    let server = lab.serve();
    for name in ["kept", "revoked"] {
        server.call("POST /tokens", json!({"name": name, "scope": "read"}));
    }
    server.call("PUT /containers/deleted", Value::Null);
    lab.shell("outbound state backup copy.tar --state-dir state");
    server.call("DELETE /containers/deleted", Value::Null);
    server.call("DELETE /tokens/revoked", Value::Null);
    stop(server, Signal::TERM);
    lab.shell("outbound state restore copy.tar --state-dir state");
    lab.shell("cp state/state.db stale");
    let server = lab.serve();
    let tokens = server.get("/tokens").to_string();
    assert!(tokens.contains("kept") && !tokens.contains("revoked"), "{tokens}");
    assert_eq!(server.get("/containers/deleted")["locked"], true);

    server.call("DELETE /tokens/kept", Value::Null);
    stop(server, Signal::TERM);
    let recovered =
        lab.shell("cp stale state/state.db; outbound state recover --state-dir state").stdout;
    assert!(recovered.contains("Every token is revoked"), "{recovered}");
    assert_eq!(lab.serve().get("/tokens")["items"], json!([]));
}

#[test]
fn recover_finds_a_corrupt_page_that_startup_does_not_read() {
    let fixture = StateFixture::new(Lab::new());
    let lab = &fixture.lab;
    stop(fixture.deny_all(), Signal::TERM);
    lab.shell("dd if=/dev/zero of=state/values.db bs=4096 seek=1 count=1 conv=notrunc status=none");
    let recovered = lab.shell("outbound state recover --state-dir state").stdout;
    assert!(recovered.contains("replaced-"), "{recovered}");
    fixture.assert_denied(&lab.serve(), "recovered");
}

#[test]
fn an_incomplete_or_invalid_backup_is_refused_and_replaces_nothing() {
    let fixture = StateFixture::new(Lab::new());
    let lab = &fixture.lab;
    stop(fixture.deny_all(), Signal::TERM);
    lab.shell("outbound state backup copy.tar --state-dir state; head -c 70000 copy.tar >cut.tar; : >empty");
    for file in ["cut.tar", "empty", "outbound.toml", "state/state.db"] {
        lab.shell(&format!("outbound state restore {file} --state-dir state"))
            .reports("not a file from `outbound state backup`");
    }
    lab.shell("OUTBOUND_KEY=$(head -c 32 /dev/zero | base64) outbound state restore copy.tar --state-dir state").reports("is not the one");
    let server = lab.serve();
    fixture.assert_intact(&server, "untouched");
    server.call("DELETE /containers/locked/lockdown", Value::Null);
    drop(server);
    lab.shell("rm state/values.db; outbound state backup broken.tar --state-dir state")
        .reports("values.db is missing");
    assert!(!lab.path("broken.tar").exists());
}
