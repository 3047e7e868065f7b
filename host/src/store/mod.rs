//! What a host keeps across restarts.
//!
//! [`Store`] is the seam that a database fills: a few tables of keys and bytes, changed in atomic and
//! durable batches. [`State`] says what the bytes are, and seals those that are secret.

pub mod archive;
mod open;
mod packed;
mod records;
mod rotate;
mod sqlite;
pub mod values;
mod vault;

use std::sync::Arc;

use bytes::Bytes;

pub use self::open::{DATABASE_FILE, KEY_VARIABLE, open};
pub use self::records::Stored;
use self::vault::Vault;
use crate::gateway::Rejection;
use crate::log::{self, Level};

/// Calls block.
pub trait Store: Send + Sync {
    fn read(&self, table: Table) -> anyhow::Result<Vec<(String, Vec<u8>)>>;
    /// Makes all of the writes or none. Once it has returned they outlive a crash.
    fn commit(&self, writes: &[Write]) -> anyhow::Result<()>;
    /// Leaves nothing of what was replaced in a log of its own.
    fn flush(&self) -> anyhow::Result<()>;
}

#[derive(Clone, Copy)]
pub enum Table {
    /// Facts about the state itself.
    Meta,
    Containers,
    /// The DNS map of each container.
    Names,
    Secrets,
    Handlers,
    /// The `.wasm` of each handler.
    Code,
    Tokens,
    Approvals,
}

/// Sets a key, or with no value removes it.
pub struct Write {
    pub table: Table,
    pub key: String,
    pub value: Option<Bytes>,
}

pub struct State {
    store: Arc<dyn Store>,
    pub archive: Arc<dyn archive::Archive>,
    pub values: Arc<dyn values::Values>,
    vault: Vault,
    /// Keeps other hosts away.
    _lock: std::fs::File,
}

impl State {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), Rejection> {
        let store = self.store.clone();
        let committed = tokio::task::spawn_blocking(move || store.commit(&writes)).await;
        committed.map_err(anyhow::Error::from).flatten().map_err(|error| {
            log::line(Level::Error, format_args!("cannot write the state: {error}"));
            Rejection::Unwritable(error.to_string())
        })
    }
}
