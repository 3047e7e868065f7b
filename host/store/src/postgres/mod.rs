//! The PostgreSQL store, which the servers of a fleet share.
//!
//! A server is a member of the fleet while it has a row in `hosts`. That row fences its writes: every write locks the
//! row, and another server must delete the row before it takes over the containers or stops waiting for their owner.

mod address;
mod archive;
mod containers;
mod failover;
mod membership;
mod pool;
mod records;
mod rpc;
mod schema;
mod transfer;
mod values;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use outbound_common::random;
use tokio::sync::broadcast;

pub use self::address::{DatabaseAddress, URL_VARIABLE};
pub use self::containers::ContainerRow;
pub use self::membership::{FleetMember, FleetStatus, ServerSession};
pub use self::pool::RUNTIME;
use self::pool::{Connector, Pool};
pub use self::transfer::JournalPosition;
use super::cipher::Cipher;

pub struct Database {
    connector: Arc<Connector>,
    /// The pools are separate so that a flood of history entries or values cannot delay a change, and nothing delays
    /// lease renewal.
    lease: Pool,
    control: Pool,
    journal: Pool,
    bulk: Pool,
    /// The key of this server's row in `hosts`. It changes each time the server joins.
    session: AtomicI64,
    /// The newest generation of the shared records that this server has applied.
    applied: AtomicI64,
    values_cipher: Cipher,
}

impl Database {
    /// Connects and migrates the schema. Returns `None` if `cipher` has the wrong key.
    pub(crate) async fn open(
        address: DatabaseAddress,
        lease: Duration,
        cipher: &Cipher,
    ) -> Result<Option<Arc<Self>>> {
        let connector = Arc::new(Connector::new(address, lease));
        let control = Pool::new(&connector, 4);
        let Some(values_cipher) = schema::migrate(&control, cipher).await? else { return Ok(None) };
        Ok(Some(Arc::new(Self {
            lease: Pool::listening(&connector),
            control,
            journal: Pool::new(&connector, 1),
            bulk: Pool::new(&connector, 3),
            connector,
            session: 0.into(),
            applied: 0.into(),
            values_cipher,
        })))
    }

    pub fn session(&self) -> i64 {
        self.session.load(SeqCst)
    }

    /// Fails every pending query and discards all connections. Call this when the database has stopped answering.
    pub fn abort_connections(&self) {
        self.connector.abort_connections();
    }

    /// Subscribes to notifications from other servers. Delivery is not guaranteed.
    pub fn notifications(&self) -> Notifications {
        Notifications(self.connector.notifications.subscribe())
    }

    pub fn notify_self(&self, payload: &str) {
        let _ = self.connector.notifications.send(payload.to_owned());
    }
}

pub struct Notifications(broadcast::Receiver<String>);

impl Notifications {
    /// A shared record has changed.
    pub const CHANGE: &str = "change";
    /// An RPC is waiting for this server. The notification for a reply is the RPC's ID instead.
    pub const RPC: &str = "errand";

    /// Waits until `wanted` arrives, a notification is missed, or `timeout` passes.
    pub async fn wait(&mut self, wanted: &str, timeout: Duration) {
        let receiving =
            async { while self.0.recv().await.is_ok_and(|payload| payload != wanted) {} };
        let _ = tokio::time::timeout(timeout, receiving).await;
        // The caller is about to query the database, which covers every notification received so far.
        self.0 = self.0.resubscribe();
    }
}

/// A random positive number, unique in practice.
pub fn random_id() -> i64 {
    (i64::from_ne_bytes(random::bytes()) & i64::MAX).max(1)
}

fn unsigned(row: &tokio_postgres::Row, column: usize) -> u64 {
    row.get::<_, i64>(column).cast_unsigned()
}
