//! The store in PostgreSQL, which the hosts of a fleet share.
//!
//! A host is a member for as long as it has a row in `hosts`. Whoever would take its containers, or not wait
//! for it, deletes that row first, and each write of the host's locks it. That is the fence.

mod address;
mod archive;
mod directory;
mod errands;
mod hosts;
mod pool;
mod records;
mod schema;
mod transfer;
mod values;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::broadcast;

pub use self::address::{Address, URL_VARIABLE};
pub use self::directory::Listed;
pub use self::hosts::{Host, Member, News};
pub use self::pool::RUNTIME;
use self::pool::{Pool, Server};
pub(super) use self::transfer::Standing;
use super::vault::Vault;
use crate::random;

pub struct Database {
    server: Arc<Server>,
    /// Apart, so that no flood of entries or values holds up a change, and nothing holds up the lease.
    lease: Pool,
    control: Pool,
    journal: Pool,
    bulk: Pool,
    /// Of this host's row. It is a new one each time that the host joins.
    session: AtomicI64,
    /// The generation up to which the shared records are in force here.
    applied: AtomicI64,
    values_key: Vault,
}

impl Database {
    /// Migrates the schema. None if `vault` is the wrong key.
    pub(super) fn open(
        address: Address,
        lease: Duration,
        vault: &Vault,
    ) -> Result<Option<Arc<Self>>> {
        let server = Arc::new(Server::new(address, lease));
        let control = Pool::new(&server, 4);
        let Some(values_key) = wait(schema::migrate(&control, vault))? else { return Ok(None) };
        Ok(Some(Arc::new(Self {
            lease: Pool::listening(&server),
            control,
            journal: Pool::new(&server, 1),
            bulk: Pool::new(&server, 3),
            server,
            session: 0.into(),
            applied: 0.into(),
            values_key,
        })))
    }

    pub fn session(&self) -> i64 {
        self.session.load(SeqCst)
    }

    /// Fails all that waits for the database, which has stopped answering.
    pub fn give_up(&self) {
        self.server.give_up();
    }

    /// What other hosts notify this one of, from now on. Any of them may be missed.
    pub fn hints(&self) -> Hints {
        Hints(self.server.hints.subscribe())
    }

    pub fn hint_self(&self, hint: &str) {
        let _ = self.server.hints.send(hint.to_owned());
    }
}

pub struct Hints(broadcast::Receiver<String>);

impl Hints {
    /// A shared record has changed.
    pub const CHANGE: &str = "change";
    /// There is an errand for this host. The hint of a reply is the number of its errand.
    pub const ERRAND: &str = "errand";

    /// Waits until `wanted` may have come, or `patience` is over.
    pub async fn wait(&mut self, wanted: &str, patience: Duration) {
        let coming = async { while self.0.recv().await.is_ok_and(|hint| hint != wanted) {} };
        let _ = tokio::time::timeout(patience, coming).await;
        // The caller is about to look, which does for all that have come.
        self.0 = self.0.resubscribe();
    }
}

/// A number above zero that nothing else has.
pub fn unique() -> i64 {
    (i64::from_ne_bytes(random::bytes()) & i64::MAX).max(1)
}

/// Blocks this thread, whatever it is: the connections are driven by [`RUNTIME`].
pub(super) fn wait<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (_timers, waker) = (RUNTIME.enter(), Waker::from(Arc::new(Unpark(std::thread::current()))));
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(done) => return done,
            Poll::Pending => std::thread::park(),
        }
    }
}

fn unsigned(row: &tokio_postgres::Row, column: usize) -> u64 {
    row.get::<_, i64>(column).cast_unsigned()
}
