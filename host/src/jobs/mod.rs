//! Runs untrusted code from a manifest, once, in a container of an engine's. `docs/jobs.md` says what holds.
//!
//! ```text
//! manifest -> terms -> inputs -> cell (the engine) -> warden (inside) -> output -> report
//! ```
//!
//! A job has a container of the host's too, for as long as it has no result. That has its history, and in a
//! fleet says which host runs it.

mod cell;
mod effects;
mod inputs;
mod manifest;
mod once;
mod output;
mod report;
mod schema;
mod share;
mod terms;
mod warden;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use outbound_policy::config::{EngineName, JobsConfig, check_name};
use outbound_policy::{Invalid, Place};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell, Semaphore, SetOnce, watch};

pub use self::manifest::Manifest;
pub use self::report::{JobLog, JobRecord, Kept, Report, Status};
pub use self::schema::{SCHEMA_ARGUMENT, schema_main};
pub use self::warden::{WARDEN_ARGUMENT, warden_main};
use crate::container::check_id;

pub const DEFAULT_TENANT: &str = "default";
/// For the jobs that are cancelled to clear up and store that.
const CANCEL_WITHIN: Duration = Duration::from_secs(15);

pub struct Jobs {
    config: JobsConfig,
    /// The state's.
    directory: Option<PathBuf>,
    places: Semaphore,
    shares: dashmap::DashMap<String, Arc<share::Share>>,
    /// One is held by whoever runs a job, or looks whether it has been abandoned.
    turns: parking_lot::Mutex<HashMap<Key, Weak<Mutex<()>>>>,
    /// Those that wait for a place too.
    running: watch::Sender<HashSet<Key>>,
    cancelled: SetOnce<()>,
    /// Set once what an earlier host left is gone.
    cleared: OnceCell<()>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Key {
    tenant: String,
    pub id: String,
}

/// What a container has of the job that it was made for.
#[derive(Clone, Deserialize, Serialize)]
pub struct Tie {
    key: Key,
    /// The only ones of the host's that it may use.
    pub secrets: Option<Vec<String>>,
}

pub struct Submission {
    pub key: Key,
    pub manifest: Manifest,
    pub engine: Option<EngineName>,
    /// In the place of the tenant's folder.
    pub inputs: Option<PathBuf>,
    pub is_admin: bool,
}

/// A job counts as running until this is dropped.
struct Running<'a>(&'a Jobs, Key);

impl Jobs {
    pub fn new(config: JobsConfig, directory: Option<PathBuf>) -> Self {
        Self {
            places: Semaphore::new(config.concurrent.get() as usize),
            shares: dashmap::DashMap::new(),
            config,
            directory,
            turns: parking_lot::Mutex::default(),
            running: watch::Sender::default(),
            cancelled: SetOnce::new(),
            cleared: OnceCell::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.running.borrow().len()
    }

    /// For the host's end.
    pub async fn cancel_all(&self) {
        let _ = self.cancelled.set(());
        let _ = tokio::time::timeout(
            CANCEL_WITHIN,
            self.running.subscribe().wait_for(HashSet::is_empty),
        )
        .await;
    }

    fn turn(&self, key: &Key) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key.clone(), Arc::downgrade(&turn));
        turn
    }

    fn mark(&self, key: &Key) -> Running<'_> {
        self.running.send_modify(|running| _ = running.insert(key.clone()));
        Running(self, key.clone())
    }

    /// Where the files of jobs are while they run.
    fn stage(&self) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join("jobs"))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.send_modify(|running| _ = running.remove(&self.1));
    }
}

impl Key {
    pub fn new(tenant: &str, id: &str) -> Result<Self, Invalid> {
        check_name(tenant).map_err(|why| Place::at("tenant").invalid(why))?;
        check_id(id).map_err(|why| Place::at("request_id").invalid(why))?;
        Ok(Self { tenant: tenant.to_owned(), id: id.to_owned() })
    }

    /// The ID of its container.
    pub fn container(&self) -> String {
        format!("job-{}", &crate::crypto::sha256(self.to_string())[..24])
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.tenant, self.id)
    }
}
