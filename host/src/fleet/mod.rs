//! One host among many that share a database. `docs/fleet.md` says what holds, and why.
//!
//! A host has one lease, and under it owns some containers, which it serves from memory as a single host does.

mod errands;
mod lease;
mod ownership;
mod shared;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Acquire};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

pub use self::errands::{Delivery, Errand};
pub use self::ownership::{Location, Tenure};
use crate::container::Restrictions;
use crate::gateway::{Gateway, Rejection};
use crate::history::uptime_ms;
use crate::store::State;
use crate::store::postgres::Database;

/// How long a call waits for other hosts, besides the time in which one that is dead loses its lease.
const PATIENCE: Duration = Duration::from_secs(60);

/// On what terms a host is a member.
pub struct Membership {
    pub name: String,
    /// The same only for hosts that cannot run at once.
    pub place: String,
    pub lease: Duration,
}

pub struct Fleet {
    pub database: Arc<Database>,
    pub membership: Membership,
    /// Until when this host may decide anything, in milliseconds since the machine's boot.
    deadline_ms: AtomicI64,
    /// The session for which it has applied all shared records, and the last that was found to have ended.
    ready: AtomicI64,
    ended: AtomicI64,
    /// The database's clock less the machine's. Unlike the history's, this follows a step at once.
    clock_offset_ms: AtomicI64,
    /// Since when shared records could not be applied, although the database answers.
    failing_since: parking_lot::Mutex<Option<Instant>>,
    /// Of containers that it gave up before these could be stored: by ID, with the incarnation.
    unsaved: parking_lot::Mutex<HashMap<String, (String, Restrictions)>>,
    /// Held while shared records are applied.
    applying: Mutex<()>,
}

impl Fleet {
    pub fn new(database: Arc<Database>, membership: Membership) -> Self {
        Self {
            database,
            membership,
            deadline_ms: 0.into(),
            ready: 0.into(),
            ended: 0.into(),
            clock_offset_ms: 0.into(),
            failing_since: parking_lot::Mutex::default(),
            unsaved: parking_lot::Mutex::default(),
            applying: Mutex::default(),
        }
    }

    /// By the clock, so it is right even in a process that has just been stopped or suspended.
    pub fn has_lease(&self) -> bool {
        uptime_ms() < self.deadline_ms.load(Acquire)
    }

    fn now_ms(&self) -> u64 {
        (uptime_ms() + self.clock_offset_ms.load(Acquire)).cast_unsigned()
    }

    fn is_stuck(&self) -> bool {
        self.failing_since.lock().is_some_and(|since| since.elapsed() > self.membership.lease)
    }

    pub fn patience(&self) -> Duration {
        PATIENCE + 2 * self.membership.lease
    }
}

impl Gateway {
    /// A single host always has.
    pub fn has_lease(&self) -> bool {
        self.fleet.as_ref().is_none_or(Fleet::has_lease)
    }

    pub fn check_lease(&self) -> Result<(), Rejection> {
        self.has_lease().then_some(()).ok_or_else(|| {
            Rejection::Unavailable(
                "this host has lost touch with the database; call another, or try again shortly"
                    .to_owned(),
            )
        })
    }

    pub fn in_fleet(&self) -> Option<(&Fleet, &State)> {
        self.fleet.as_ref().zip(self.state.as_ref())
    }
}
