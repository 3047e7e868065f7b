//! An ID runs once, and its result is kept for a time.

use serde_json::{Value, json};

use super::{Shop, outcome, result_of, shops};
use crate::containers::machine::docker;
use crate::fleet::{KEY, Postgres};
use crate::lab::host::Host;
use crate::lab::{eventually, lacks};

const RANDOM: &str = "cat /proc/sys/kernel/random/uuid >/output/result";

/// Sends it to each at once, and returns the one result that all give.
#[track_caller]
fn race(hosts: &[&Host], manifest: &Value) -> Value {
    let send = |host: &&Host| {
        let mut api = host.api();
        move || api.exchange("POST /v1/jobs", "", manifest.to_string().as_bytes()).unwrap().json()
    };
    let mut results = std::thread::scope(|scope| {
        let racers: Vec<_> = hosts.iter().map(|host| scope.spawn(send(host))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect::<Vec<_>>()
    });
    results.dedup();
    assert!(results.len() == 1 && results[0]["status"] == "succeeded", "{results:?}");
    results.remove(0)
}

#[test]
fn asking_again_returns_the_recorded_result_and_another_manifest_is_an_error() {
    for shop in shops() {
        let (host, manifest) = (shop.serve(), shop.manifest("a", RANDOM, json!({})));
        let first = race(&[&host; 4], &manifest);
        shop.lab.write("job.json", format!("{manifest:#}"));
        assert_eq!(
            result_of(
                &shop.machine.run(&shop.lab, "outbound job run job.json --json --state-dir state")
            ),
            first
        );
        let other =
            host.try_call("POST /jobs", shop.manifest("a", RANDOM, json!({"user": "nobody"})));
        assert!(other.status == 409 && other.body.contains("another manifest"), "{other:?}");
        drop(host);
        assert_eq!(shop.run(&manifest), first);
        assert_ne!(outcome(&shop.run(&shop.manifest("b", RANDOM, json!({})))), outcome(&first));
    }
}

#[test]
fn a_result_expires_and_its_id_stays_spent() {
    let Some(shop) = docker().map(Shop::new) else { return };
    shop.configure("keepSeconds = 1");
    let manifest = shop.manifest("a", &format!("echo noise; {RANDOM}"), json!({}));
    assert_eq!(shop.run(&manifest)["status"], "succeeded");
    eventually(|| shop.run(&manifest)["status"] == "expired", || "the expiry".into());
    assert_eq!(shop.run(&manifest)["output"], Value::Null);
    shop.start("log a").finish().tells("has expired");
    let state = rusqlite::Connection::open(shop.lab.path("state/state.db")).unwrap();
    assert_eq!(state.query_row("SELECT count(*) FROM results", [], |row| row.get(0)), Ok(0));
}

#[test]
fn a_running_job_is_shown_and_ends_with_its_container() {
    let Some(shop) = docker().map(Shop::new) else { return };
    let (host, manifest) =
        (shop.serve(), shop.manifest("a", "sleep 1000; : to-be-deleted", json!({})));
    let mut waiting = super::post(&host, "", &manifest);
    shop.awaits("to-be-deleted", true);
    let running = host.get("/jobs/a");
    assert_eq!(
        (&running["status"], host.try_call("GET /jobs/a/log", Value::Null).status),
        (&json!("running"), 409)
    );
    host.call(
        &format!("DELETE /containers/{}", running["container"].as_str().unwrap()),
        Value::Null,
    );
    assert_eq!((outcome(&waiting.receive().unwrap().json()), &*shop.remains()), ("cancelled", ""));
}

#[test]
fn in_a_fleet_it_runs_on_one_host_and_any_reports_its_crash() {
    let Some(shop) = docker().filter(|_| !lacks(&["initdb"])).map(Shop::new) else { return };
    let postgres = Postgres::new(&shop.lab, "");
    shop.lab.export("OUTBOUND_KEY", KEY).export("OUTBOUND_DATABASE_URL", &postgres.url());
    let (a, b) = (shop.serve(), shop.serve_in("other"));
    for id in ["a", "b", "c"] {
        race(&[&a, &b, &a, &b], &shop.manifest(id, RANDOM, json!({})));
    }
    let manifest = shop.manifest("lost", "sleep 1000; : in-a-fleet", json!({}));
    shop.lab.write("job.json", manifest.to_string());
    let _caller =
        shop.machine.as_user(&shop.lab, "exec outbound job run job.json --state-dir state");
    shop.awaits("in-a-fleet", true);
    assert_eq!(b.get("/jobs/lost")["status"], "running");
    drop(a);
    assert_eq!(outcome(&b.call("POST /jobs", manifest)), "crashed");
    shop.awaits("in-a-fleet", false);
    let _again = shop.serve();
    eventually(|| shop.remains().is_empty(), || shop.remains());
}
