//! What a host keeps across restarts.
//!
//! [`Store`] is the seam that a database fills: a few tables of keys and bytes, changed in atomic and
//! durable batches. [`State`] says what the bytes are, and seals those that are secret.

pub mod archive;
pub mod backup;
mod consistency;
mod control;
mod fleet;
mod jobs;
mod local;
mod maintenance;
mod open;
mod packed;
pub mod postgres;
mod records;
mod sqlite;
mod sqlite_file;
#[cfg(test)]
mod suite;
pub mod values;
mod vault;

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

pub use self::open::{
    DATABASE_FILE, FLEET_FILE, INPUTS_DIRECTORY, InUse, KEY_FILE, KEY_VARIABLE, Loss,
    WEBHOOK_SECRET_FILE, is_a_hosts, is_live, lock, open, open_shared, open_to_move,
};
pub use self::records::{Outline, Stored, StoredContainer, StoredHandler};
use self::vault::Vault;
use crate::gateway::Rejection;
use crate::log::{self, Level};

/// Calls block.
pub trait Store: Send + Sync {
    fn read(&self, table: Table) -> Result<Vec<(String, Vec<u8>)>>;
    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>>;
    /// Makes all of the writes or none. Once it has returned they outlive a crash.
    fn commit(&self, writes: &[Write]) -> Result<()>;
    fn drop_results_before(&self, key: &str) -> Result<()>;
    /// Of those whose key is `TIME/TENANT/ID`, in bytes.
    fn results_size(&self, tenant: &str) -> Result<u64>;
    /// Leaves nothing of what was replaced in a log of its own.
    fn flush(&self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    /// Facts about the state itself.
    Meta,
    Containers,
    /// The DNS map of each container.
    Names,
    /// Whether each container is locked down or blocked, by its incarnation.
    Restrictions,
    Secrets,
    Handlers,
    /// The `.wasm` of each handler.
    Code,
    Tokens,
    Approvals,
    /// That each job has begun, for good.
    Jobs,
    /// What came of each, by when that expires.
    Results,
}

/// Sets a key, or with no value removes it.
pub struct Write {
    pub table: Table,
    pub key: String,
    pub value: Option<Bytes>,
    pub fence: Fence,
}

/// What must hold for a write, where other hosts write too.
pub enum Fence {
    /// What its table always asks.
    Usual,
    /// The key has no value.
    New,
    /// This container is the host's.
    Container(String),
}

/// Nothing was written, as another host came first.
#[derive(Debug, thiserror::Error)]
#[error("another host came first")]
pub struct Overtaken;

pub struct State {
    store: Arc<dyn Store>,
    pub archive: Arc<dyn archive::Archive>,
    pub values: Arc<dyn values::Values>,
    /// All three of those, in a fleet.
    pub database: Option<Arc<postgres::Database>>,
    /// Otherwise, their files.
    local: Option<local::Local>,
    vault: Vault,
}

impl Table {
    /// Each after those that it depends on.
    const ALL: [Self; 11] = [
        Self::Meta,
        Self::Containers,
        Self::Names,
        Self::Restrictions,
        Self::Secrets,
        Self::Handlers,
        Self::Code,
        Self::Tokens,
        Self::Approvals,
        Self::Jobs,
        Self::Results,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::Containers => "containers",
            Self::Names => "names",
            Self::Restrictions => "restrictions",
            Self::Secrets => "secrets",
            Self::Handlers => "handlers",
            Self::Code => "code",
            Self::Tokens => "tokens",
            Self::Approvals => "approvals",
            Self::Jobs => "jobs",
            Self::Results => "results",
        }
    }

    /// Whether every host of a fleet holds all of it.
    fn is_shared(self) -> bool {
        matches!(self, Self::Meta | Self::Secrets | Self::Handlers | Self::Code | Self::Tokens)
    }
}

impl Write {
    fn new(table: Table, key: &str, value: Option<Bytes>) -> Self {
        Self { table, key: key.to_owned(), value, fence: Fence::Usual }
    }

    fn behind(self, fence: Fence) -> Self {
        Self { fence, ..self }
    }
}

impl State {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), Rejection> {
        self.with_store(move |store| store.commit(&writes)).await.map_err(|error| {
            if error.is::<Overtaken>() {
                return Rejection::Overtaken;
            }
            log::line(Level::Error, format_args!("cannot write the state: {error}"));
            Rejection::Unwritable(error.to_string())
        })
    }

    async fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>> {
        let key = key.to_owned();
        self.with_store(move |store| store.get(table, &key)).await
    }

    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || work(&*store)).await?
    }
}

fn check_format(found: usize, known: usize) -> Result<()> {
    anyhow::ensure!(
        found <= known,
        "it has format {found}, from a newer release, and this one reads up to {known}; upgrade outbound"
    );
    Ok(())
}
