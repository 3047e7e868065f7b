//! A job ID runs once, and its result is kept for a limited time.

use serde_json::{Value, json};

use super::{JobFixture, fixtures, outcome, result_of};
use crate::containers::machine::docker;
use crate::fleet::{KEY, Postgres};
use crate::lab::server::Server;
use crate::lab::{eventually, skip_without};

const RANDOM: &str = "cat /proc/sys/kernel/random/uuid >/output/result";

/// Submits the job to all servers at once, checks that their results are equal, and returns one.
#[track_caller]
fn race(servers: &[&Server], manifest: &Value) -> Value {
    let send = |server: &&Server| {
        let mut api = server.api();
        move || api.exchange("POST /v1/jobs", "", manifest.to_string().as_bytes()).unwrap().json()
    };
    let mut results = std::thread::scope(|scope| {
        let racers: Vec<_> = servers.iter().map(|server| scope.spawn(send(server))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect::<Vec<_>>()
    });
    results.dedup();
    assert!(results.len() == 1 && results[0]["status"] == "succeeded", "{results:?}");
    results.remove(0)
}

#[test]
fn resubmitting_returns_the_recorded_result_and_a_different_manifest_is_an_error() {
    for fixture in fixtures() {
        let (server, manifest) = (fixture.serve(), fixture.manifest("a", RANDOM, json!({})));
        let first = race(&[&server; 4], &manifest);
        fixture.lab.write("job.json", format!("{manifest:#}"));
        assert_eq!(
            result_of(
                &fixture
                    .machine
                    .run(&fixture.lab, "outbound job run job.json --json --state-dir state")
            ),
            first
        );
        let other =
            server.try_call("POST /jobs", fixture.manifest("a", RANDOM, json!({"user": "nobody"})));
        assert!(other.status == 409 && other.body.contains("another manifest"), "{other:?}");
        drop(server);
        assert_eq!(fixture.run(&manifest), first);
        assert_ne!(
            outcome(&fixture.run(&fixture.manifest("b", RANDOM, json!({})))),
            outcome(&first)
        );
    }
}

#[test]
fn a_result_expires_and_its_id_cannot_be_reused() {
    let Some(fixture) = docker().map(JobFixture::new) else { return };
    fixture.configure("keepSeconds = 1");
    let manifest = fixture.manifest("a", &format!("echo noise; {RANDOM}"), json!({}));
    assert_eq!(fixture.run(&manifest)["status"], "succeeded");
    eventually(|| fixture.run(&manifest)["status"] == "expired", || "the expiry".into());
    assert_eq!(fixture.run(&manifest)["output"], Value::Null);
    fixture.start("log a").finish().reports("has expired");
    let state = rusqlite::Connection::open(fixture.lab.path("state/state.db")).unwrap();
    assert_eq!(state.query_row("SELECT count(*) FROM results", [], |row| row.get(0)), Ok(0));
}

#[test]
fn a_running_job_is_shown_and_ends_with_its_container() {
    let Some(fixture) = docker().map(JobFixture::new) else { return };
    let (server, manifest) =
        (fixture.serve(), fixture.manifest("a", "sleep 1000; : to-be-deleted", json!({})));
    let mut waiting = super::post(&server, "", &manifest);
    fixture.await_command("to-be-deleted", true);
    let running = server.get("/jobs/a");
    assert_eq!(
        (&running["status"], server.try_call("GET /jobs/a/log", Value::Null).status),
        (&json!("running"), 409)
    );
    server.call(
        &format!("DELETE /containers/{}", running["container"].as_str().unwrap()),
        Value::Null,
    );
    assert_eq!(
        (outcome(&waiting.receive().unwrap().json()), &*fixture.leftovers()),
        ("cancelled", "")
    );
}

#[test]
fn in_a_fleet_a_job_runs_on_one_server_and_any_server_reports_its_crash() {
    let Some(fixture) = docker().filter(|_| !skip_without(&["initdb"])).map(JobFixture::new) else {
        return;
    };
    let postgres = Postgres::new(&fixture.lab, "");
    fixture.lab.export("OUTBOUND_KEY", KEY).export("OUTBOUND_DATABASE_URL", &postgres.url());
    let (a, b) = (fixture.serve(), fixture.serve_in("other"));
    for id in ["a", "b", "c"] {
        race(&[&a, &b, &a, &b], &fixture.manifest(id, RANDOM, json!({})));
    }
    let manifest = fixture.manifest("lost", "sleep 1000; : in-a-fleet", json!({}));
    fixture.lab.write("job.json", manifest.to_string());
    let _caller =
        fixture.machine.as_user(&fixture.lab, "exec outbound job run job.json --state-dir state");
    fixture.await_command("in-a-fleet", true);
    assert_eq!(b.get("/jobs/lost")["status"], "running");
    drop(a);
    assert_eq!(outcome(&b.call("POST /jobs", manifest)), "crashed");
    fixture.await_command("in-a-fleet", false);
    let _again = fixture.serve();
    eventually(|| fixture.leftovers().is_empty(), || fixture.leftovers());
}
