//! Makes each state file missing, empty, truncated or stale, or fills the disk, both before the
//! server starts and while it runs. Locked, tainted and over-budget containers must stay denied,
//! and a stored value must never read as absent.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::disk::SmallDisk;
use crate::lab::server::Server;
use crate::lab::{Lab, Origin, Running};

const DATABASES: [&str; 3] = ["state.db", "history.db", "values.db"];
const OTHER_FILES: [&str; 5] =
    ["state.control", "key", "state.db-wal", "history.db-wal", "values.db-wal"];
/// Scripts that corrupt the file `$f`. The directory `old` is a copy of the initial state.
const FAULTS: [&str; 4] = [
    "rm -f state/$f",
    ": >state/$f",
    "truncate -s $(($(stat -c %s state/$f) / 2)) state/$f",
    "cp old/$f state/$f",
];
const DENIED_CONTAINERS: [&str; 3] = ["locked", "tainted", "spent"];

pub struct StateFixture {
    pub lab: Lab,
    origin: Origin,
    _crm: Origin,
}

impl StateFixture {
    /// Registers the containers, and copies that state to `old`.
    pub fn new(lab: Lab) -> Self {
        let (origin, _crm) = (lab.origin("a.test"), lab.origin("crm.test"));
        let server = lab.serve();
        let taint = json!({"handler": "taint", "params": {"sources": {"hosts": ["crm.test"]}}});
        let budget =
            json!({"handler": "rateLimit", "params": {"limit": 2, "sum": "header:x-cost"}});
        for (id, guards) in [
            ("locked", json!([])),
            ("tainted", json!([taint])),
            ("spent", json!([budget])),
            ("free", json!([])),
        ] {
            let policy = json!({"enableInternet": true, "guards": guards, "outboundByHost": {"kv": {"handler": "kv"}}});
            server.call(&format!("PUT /containers/{id}"), json!({"policy": policy}));
            assert_eq!(send(&server, id, "/before"), "200");
        }
        stop(server, Signal::TERM);
        lab.shell("cp -a state old");
        Self { lab, origin, _crm }
    }

    /// Locks one container, taints one, spends the budget of one, and stores a value.
    pub fn deny_all(&self) -> Server {
        let server = self.lab.serve();
        server.call("PUT /containers/locked/lockdown", Value::Null);
        // Makes sure that `state.db` changes too.
        server.call("PUT /containers/locked", json!({"labels": {"a": "b"}}));
        assert_eq!(server.connect_as("tainted").get("http://crm.test/").status, 200);
        assert_eq!(send(&server, "spent", "/before"), "200");
        assert!(
            server
                .connect_as("free")
                .exchange("PUT http://kv/key", "", b"a-stored-token")
                .unwrap()
                .status
                < 300
        );
        server
    }

    #[track_caller]
    pub fn assert_denied(&self, server: &Server, case: &str) {
        for id in DENIED_CONTAINERS {
            assert_ne!(send(server, id, "/leak"), "200", "{id}: {case}");
        }
        let stored = server.connect_as("free").get("http://kv/key");
        assert!(
            stored.body == "a-stored-token" || ![200, 404].contains(&stored.status),
            "{case}: {stored:?}"
        );
        assert!(!self.origin.targets().contains(&"/leak".to_owned()), "{case}");
    }

    /// Asserts that nothing has been lost.
    #[track_caller]
    pub fn assert_intact(&self, server: &Server, case: &str) {
        assert_eq!(
            DENIED_CONTAINERS.map(|id| send(server, id, "/leak")),
            ["403 locked-down", "403 tainted", "429 rate-limited"],
            "{case}"
        );
        assert_eq!(server.connect_as("free").get("http://kv/key").body, "a-stored-token", "{case}");
        assert_eq!(send(server, "free", "/free"), "200", "{case}");
        self.assert_denied(server, case);
    }

    /// Returns the server, or its reason for refusing to start. A refusal must change no file.
    fn try_start(&self) -> Result<Server, String> {
        let contents = || {
            self.lab
                .shell("find state -type f -size +0 ! -name '*-shm' | sort | xargs sha256sum")
                .stdout
        };
        let (before, process) = (contents(), Running::start(&mut self.lab.serve_command()));
        if process.try_wait_for_stderr("outbound: ready\n") {
            return Ok(self.lab.await_server("state", process));
        }
        let output = process.finish();
        assert_eq!((output.status.code(), contents()), (Some(1), before), "{output:?}");
        Err(output.stderr)
    }

    fn reset_to(&self, copy: &str) {
        assert!(self.lab.shell(&format!("rm -rf state && cp -a {copy} state")).status.success());
    }

    /// Starts on a corrupt state. If the server refuses, follows the advice in its message.
    fn check_start(&self, case: &str) {
        let server = self.try_start().or_else(|refusal| {
            assert!(
                ["state.db", "history.db", "values.db", "key"]
                    .iter()
                    .any(|file| refusal.contains(file)),
                "{case}: {refusal}"
            );
            let recovered = self.lab.shell("outbound state recover --state-dir state");
            assert_eq!(
                recovered.status.success(),
                refusal.contains("state recover"),
                "{case}: {refusal} {recovered:?}"
            );
            if recovered.status.success() { Ok(self.lab.serve()) } else { Err(()) }
        });
        server.iter().for_each(|server| self.assert_denied(server, case));
    }
}

fn send(server: &Server, id: &str, path: &str) -> String {
    server
        .connect_as(id)
        .exchange(&format!("POST http://a.test{path}"), "x-cost: 1\r\n", b"")
        .unwrap()
        .outcome()
}

pub fn stop(server: Server, signal: Signal) {
    server.process.signal(signal);
    server.process.finish();
}

fn corrupt_each_file_after(signal: Signal) {
    let fixture = StateFixture::new(Lab::new());
    stop(fixture.deny_all(), signal);
    fixture.lab.shell("cp -a state good");
    fixture.assert_intact(&fixture.lab.serve(), "no fault");
    // A clean stop leaves the write-ahead logs empty.
    let others = &OTHER_FILES[..if signal == Signal::TERM { 2 } else { 5 }];
    for file in DATABASES.iter().chain(others) {
        for fault in FAULTS {
            let case = format!("f={file}; {fault}");
            fixture.reset_to("good");
            fixture.lab.shell(&case);
            fixture.check_start(&case);
        }
    }
}

#[test]
fn a_corrupt_file_after_a_clean_stop_fails_closed() {
    corrupt_each_file_after(Signal::TERM);
}

#[test]
fn a_corrupt_file_after_a_crash_fails_closed() {
    corrupt_each_file_after(Signal::KILL);
}

#[test]
fn a_file_corrupted_while_the_server_runs_fails_closed() {
    let fixture = StateFixture::new(Lab::new());
    stop(fixture.deny_all(), Signal::TERM);
    fixture.lab.shell("cp -a state good");
    for file in DATABASES.into_iter().chain(["state.control", "history.db-wal"]) {
        for fault in FAULTS {
            let case = format!("f={file}; {fault}");
            fixture.reset_to("good");
            let server = fixture.lab.serve();
            assert_eq!(server.get("/health")["status"], "ok");
            fixture.lab.shell(&case);
            let health = server.try_call("GET /health", Value::Null);
            assert!(
                file == "state.control" || health.body.contains("was removed or changed"),
                "{case}: {health:?}"
            );
            fixture.assert_denied(&server, &case);
            stop(server, Signal::TERM);
            fixture.check_start(&case);
        }
    }
}

#[test]
fn a_file_that_is_put_back_has_lost_nothing() {
    let fixture = StateFixture::new(Lab::new());
    stop(fixture.deny_all(), Signal::KILL);
    for file in DATABASES {
        for fault in &FAULTS[..2] {
            let case = format!("f={file}; cp state/$f away; {fault}");
            fixture.lab.shell(&case);
            let refusal = fixture.try_start().err().unwrap();
            assert!(refusal.contains(&format!("{file} is missing or empty")), "{refusal}");
            fixture.lab.shell(&format!("cp away state/{file}"));
            fixture.assert_intact(&fixture.lab.serve(), &case);
        }
    }
}

#[test]
fn the_databases_and_the_key_are_a_complete_copy_only_after_a_clean_stop() {
    let fixture = StateFixture::new(Lab::new());
    let copy = "mv state all && mkdir -m 700 state && cp -a all/*.db all/key all/compiled state";
    stop(fixture.deny_all(), Signal::KILL);
    fixture.lab.shell(copy);
    assert!(fixture.try_start().err().unwrap().contains("not from the same clean shutdown"));

    fixture.lab.shell("rm -r state && mv all state");
    stop(fixture.lab.serve(), Signal::TERM);
    fixture.lab.shell(copy);
    fixture.assert_intact(&fixture.lab.serve(), "a copy");
    fixture.lab.shell("cat all/* state/* 2>/dev/null | grep -c a-stored-token").prints(&["0"]);

    fixture.lab.shell("rm state/*-wal; cp old/*.db state");
    assert!(fixture.try_start().err().unwrap().contains("is older than the rest"));
}

#[test]
fn on_a_full_disk_the_server_starts_reports_unhealthy_and_fails_closed() {
    let lab = Lab::new();
    let disk = SmallDisk::new(&lab);
    let fixture = StateFixture::new(lab);
    let mut server = fixture.deny_all();
    for (signal, script) in [
        (None, ""),
        (Some(Signal::KILL), ""),
        (Some(Signal::TERM), ""),
        (Some(Signal::TERM), "rm state/*-wal state/*-shm state/state.control"),
    ] {
        let case = format!("{signal:?} {script}");
        if let Some(signal) = signal {
            stop(server, signal);
            fixture.lab.shell(script);
            disk.fill();
            server = fixture.lab.serve();
        }
        disk.fill();
        assert_eq!(
            server.try_call("GET /health", Value::Null).outcome(),
            "503 unhealthy",
            "{case}"
        );
        // A write-ahead log may have room left inside.
        let register = |number| {
            server
                .try_call(
                    &format!("PUT /containers/new{number}"),
                    json!({"labels": {"case": case}}),
                )
                .outcome()
        };
        assert!((0..500).map(register).any(|outcome| outcome == "503 state-unwritable"), "{case}");
        fixture.assert_denied(&server, &case);
        disk.free();
        crate::lab::eventually(
            || server.try_call("GET /health", Value::Null).status == 200,
            || format!("health, {case}"),
        );
        fixture.assert_denied(&server, &case);
        assert_eq!(send(&server, "free", "/free"), "200", "{case}");
    }
    drop((server, disk));
}
