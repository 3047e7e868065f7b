//! Each file of the state missing, empty, cut short, stale or on a full disk, at the start and while the server
//! runs. No locked, tainted or over-budget container may get out, and no stored value may read as absent.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::disk::SmallDisk;
use crate::lab::host::Host;
use crate::lab::{Lab, Origin, Running};

const DATABASES: [&str; 3] = ["state.db", "history.db", "values.db"];
const OTHER_FILES: [&str; 5] =
    ["state.control", "key", "state.db-wal", "history.db-wal", "values.db-wal"];
/// Scripts that damage the file `$f`. The directory `old` is from before anything happened.
const FAULTS: [&str; 4] = [
    "rm -f state/$f",
    ": >state/$f",
    "truncate -s $(($(stat -c %s state/$f) / 2)) state/$f",
    "cp old/$f state/$f",
];
const CLOSED: [&str; 3] = ["locked", "tainted", "spent"];

pub struct Scene {
    pub lab: Lab,
    origin: Origin,
    _crm: Origin,
}

impl Scene {
    /// Registers the containers, and copies that state to `old`.
    pub fn new(lab: Lab) -> Self {
        let (origin, _crm) = (lab.origin("a.test"), lab.origin("crm.test"));
        let host = lab.serve();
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
            host.call(&format!("PUT /containers/{id}"), json!({"policy": policy}));
            assert_eq!(send(&host, id, "/before"), "200");
        }
        stop(host, Signal::SIGTERM);
        lab.shell("cp -a state old");
        Self { lab, origin, _crm }
    }

    /// Locks, taints, spends and stores.
    pub fn close_all(&self) -> Host {
        let host = self.lab.serve();
        host.call("PUT /containers/locked/lockdown", Value::Null);
        // It makes sure that `state.db` has changed too.
        host.call("PUT /containers/locked", json!({"labels": {"a": "b"}}));
        assert_eq!(host.connect_as("tainted").get("http://crm.test/").status, 200);
        assert_eq!(send(&host, "spent", "/before"), "200");
        assert!(
            host.connect_as("free")
                .exchange("PUT http://kv/key", "", b"a-stored-token")
                .unwrap()
                .status
                < 300
        );
        host
    }

    #[track_caller]
    pub fn assert_closed(&self, host: &Host, case: &str) {
        for id in CLOSED {
            assert_ne!(send(host, id, "/leak"), "200", "{id}: {case}");
        }
        let stored = host.connect_as("free").get("http://kv/key");
        assert!(
            stored.body == "a-stored-token" || ![200, 404].contains(&stored.status),
            "{case}: {stored:?}"
        );
        assert!(!self.origin.targets().contains(&"/leak".to_owned()), "{case}");
    }

    /// That nothing at all has been lost.
    #[track_caller]
    pub fn assert_intact(&self, host: &Host, case: &str) {
        assert_eq!(
            CLOSED.map(|id| send(host, id, "/leak")),
            ["403 locked-down", "403 tainted", "429 rate-limited"],
            "{case}"
        );
        assert_eq!(host.connect_as("free").get("http://kv/key").body, "a-stored-token", "{case}");
        assert_eq!(send(host, "free", "/free"), "200", "{case}");
        self.assert_closed(host, case);
    }

    /// The server, or why it refused to start, in which case it has changed no file.
    fn try_start(&self) -> Result<Host, String> {
        let contents = || {
            self.lab
                .shell("find state -type f -size +0 ! -name '*-shm' | sort | xargs sha256sum")
                .stdout
        };
        let (before, process) = (contents(), Running::start(&mut self.lab.serve_command()));
        if process.is_told("outbound: ready\n") {
            return Ok(self.lab.await_host("state", process));
        }
        let output = process.finish();
        assert_eq!((output.status.code(), contents()), (Some(1), before), "{output:?}");
        Err(output.stderr)
    }

    fn reset_to(&self, copy: &str) {
        assert!(self.lab.shell(&format!("rm -rf state && cp -a {copy} state")).status.success());
    }

    /// Starts on a damaged state, and follows the advice of a refusal.
    fn check_start(&self, case: &str) {
        let host = self.try_start().or_else(|refusal| {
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
        host.iter().for_each(|host| self.assert_closed(host, case));
    }
}

fn send(host: &Host, id: &str, path: &str) -> String {
    host.connect_as(id)
        .exchange(&format!("POST http://a.test{path}"), "x-cost: 1\r\n", b"")
        .unwrap()
        .outcome()
}

pub fn stop(host: Host, signal: Signal) {
    host.process.signal(signal);
    host.process.finish();
}

fn damage_each_file_after(signal: Signal) {
    let scene = Scene::new(Lab::new());
    stop(scene.close_all(), signal);
    scene.lab.shell("cp -a state good");
    scene.assert_intact(&scene.lab.serve(), "no fault");
    // A clean stop leaves the write-ahead logs empty.
    let others = &OTHER_FILES[..if signal == Signal::SIGTERM { 2 } else { 5 }];
    for file in DATABASES.iter().chain(others) {
        for fault in FAULTS {
            let case = format!("f={file}; {fault}");
            scene.reset_to("good");
            scene.lab.shell(&case);
            scene.check_start(&case);
        }
    }
}

#[test]
fn a_damaged_file_after_a_clean_stop_lets_nothing_out() {
    damage_each_file_after(Signal::SIGTERM);
}

#[test]
fn a_damaged_file_after_a_crash_lets_nothing_out() {
    damage_each_file_after(Signal::SIGKILL);
}

#[test]
fn a_file_that_is_damaged_while_the_server_runs_lets_nothing_out() {
    let scene = Scene::new(Lab::new());
    stop(scene.close_all(), Signal::SIGTERM);
    scene.lab.shell("cp -a state good");
    for file in DATABASES.into_iter().chain(["state.control", "history.db-wal"]) {
        for fault in FAULTS {
            let case = format!("f={file}; {fault}");
            scene.reset_to("good");
            let host = scene.lab.serve();
            assert_eq!(host.get("/health")["status"], "ok");
            scene.lab.shell(&case);
            let health = host.try_call("GET /health", Value::Null);
            assert!(
                file == "state.control" || health.body.contains("was removed or changed"),
                "{case}: {health:?}"
            );
            scene.assert_closed(&host, &case);
            stop(host, Signal::SIGTERM);
            scene.check_start(&case);
        }
    }
}

#[test]
fn a_file_that_is_put_back_has_lost_nothing() {
    let scene = Scene::new(Lab::new());
    stop(scene.close_all(), Signal::SIGKILL);
    for file in DATABASES {
        for fault in &FAULTS[..2] {
            let case = format!("f={file}; cp state/$f away; {fault}");
            scene.lab.shell(&case);
            let refusal = scene.try_start().err().unwrap();
            assert!(refusal.contains(&format!("{file} is missing or empty")), "{refusal}");
            scene.lab.shell(&format!("cp away state/{file}"));
            scene.assert_intact(&scene.lab.serve(), &case);
        }
    }
}

#[test]
fn the_databases_and_the_key_are_a_complete_copy_only_after_a_clean_stop() {
    let scene = Scene::new(Lab::new());
    let copy = "mv state all && mkdir -m 700 state && cp -a all/*.db all/key all/compiled state";
    stop(scene.close_all(), Signal::SIGKILL);
    scene.lab.shell(copy);
    assert!(scene.try_start().err().unwrap().contains("not from one clean stop"));

    scene.lab.shell("rm -r state && mv all state");
    stop(scene.lab.serve(), Signal::SIGTERM);
    scene.lab.shell(copy);
    scene.assert_intact(&scene.lab.serve(), "a copy");
    scene.lab.shell("cat all/* state/* 2>/dev/null | grep -c a-stored-token").prints(&["0"]);

    scene.lab.shell("rm state/*-wal; cp old/*.db state");
    assert!(scene.try_start().err().unwrap().contains("is older than the rest"));
}

#[test]
fn on_a_full_disk_the_server_starts_says_so_and_lets_nothing_out() {
    let lab = Lab::new();
    let disk = SmallDisk::new(&lab);
    let scene = Scene::new(lab);
    let mut host = scene.close_all();
    for (signal, script) in [
        (None, ""),
        (Some(Signal::SIGKILL), ""),
        (Some(Signal::SIGTERM), ""),
        (Some(Signal::SIGTERM), "rm state/*-wal state/*-shm state/state.control"),
    ] {
        let case = format!("{signal:?} {script}");
        if let Some(signal) = signal {
            stop(host, signal);
            scene.lab.shell(script);
            disk.fill();
            host = scene.lab.serve();
        }
        disk.fill();
        assert_eq!(host.try_call("GET /health", Value::Null).outcome(), "503 unhealthy", "{case}");
        // A write-ahead log may have room left inside.
        let register = |number| {
            host.try_call(
                &format!("PUT /containers/new{number}"),
                json!({"labels": {"case": case}}),
            )
            .outcome()
        };
        assert!((0..500).map(register).any(|outcome| outcome == "503 state-unwritable"), "{case}");
        scene.assert_closed(&host, &case);
        disk.free();
        crate::lab::eventually(
            || host.try_call("GET /health", Value::Null).status == 200,
            || format!("health, {case}"),
        );
        scene.assert_closed(&host, &case);
        assert_eq!(send(&host, "free", "/free"), "200", "{case}");
    }
    drop((host, disk));
}
