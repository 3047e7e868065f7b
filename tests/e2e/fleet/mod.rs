//! Three real hosts on one PostgreSQL.

mod database;
mod faults;
mod moving;
mod sharing;
mod starting;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use self::database::Cable;
pub use self::database::Postgres;
use crate::lab::host::Host;
use crate::lab::{Lab, lacks};
use crate::policies::guard;
use crate::policies::scene::Scene;

pub const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
const GET: &str = "GET http://a.test/";
const POST: &str = "POST http://a.test/";
const LIMITED: &str = "429 rate-limited";

/// The scene's host has the container `box`.
struct Fleet {
    b: Host,
    c: Host,
    /// To the database, from each host in that order.
    cables: [Cable; 3],
    postgres: Postgres,
    /// Last, as it has the others' files.
    scene: Scene,
}

/// Tells a load to end, even after a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Fleet {
    fn new(guards: &[Value]) -> Option<Self> {
        let lab = lab()?;
        let postgres = Postgres::new(&lab, "");
        let cables = [(); 3].map(|()| postgres.cable());
        lab.export("OUTBOUND_DATABASE_URL", &cables[0].url());
        let scene = Scene::in_lab(lab, guards);
        let [b, c] = [("b", &cables[1]), ("c", &cables[2])]
            .map(|(name, cable)| start(&scene.lab, name, cable));
        Some(Self { b, c, cables, postgres, scene })
    }

    /// The scene's host and `b` change places.
    fn swap(&mut self) {
        std::mem::swap(&mut self.scene.host, &mut self.b);
    }

    /// That it is one chain, and its entries.
    #[track_caller]
    fn audit(&self) -> Vec<Value> {
        let output = self.scene.lab.shell(
            "set -e; outbound audit verify --state-dir c >&2; outbound audit export --state-dir c",
        );
        assert!(output.status.success(), "{}", output.stderr);
        output
            .stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["entry"].take())
            .collect()
    }
}

fn lab() -> Option<Lab> {
    let lab = (!lacks(&["initdb", "psql"])).then(Lab::with_probe)?;
    lab.export("OUTBOUND_KEY", KEY);
    Some(lab)
}

fn start(lab: &Lab, name: &str, cable: &Cable) -> Host {
    lab.serve_in(
        name,
        &["--host-name", name, "--database-url", &cable.url(), "--listen", "127.0.0.1:0"],
    )
}

fn limit(count: usize) -> Value {
    let mut limit = guard("rateLimit", json!({"limit": count, "windowSeconds": 3600}));
    limit["match"] = json!({"methods": ["POST"]});
    limit
}

fn approval() -> Value {
    let mut approval = guard("requireApproval", json!({}));
    approval["match"] = json!({"methods": ["DELETE"]});
    approval
}

fn names(host: &Host, collection: &str, key: &str) -> Vec<String> {
    let page = host.get(&format!("/{collection}?limit=1000"));
    let mut names: Vec<_> = page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    names
}
