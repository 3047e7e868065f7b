//! Shares a limited resource, such as memory or connections, among containers.
//!
//! The process has a [`Budget`], each container has an [`Account`] in it, and each user of the
//! resource holds a [`Reservation`]. The last quarter of a budget is kept for accounts that use
//! little, so only heavy users wait or are refused. [`Idle`] connections are closed before a
//! reservation is refused.

mod idle;
pub mod machine;
mod memory;
mod reservation;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::idle::Connections;
pub use self::idle::Idle;
pub use self::memory::{Memory, MemoryBudget, NoMemory};
pub use self::reservation::{Exhausted, Reservation, Wait};

/// In the last quarter of a budget, an account must leave this multiple of its own usage free.
const FREE_MULTIPLE: usize = 8;

#[derive(Clone)]
pub struct Budget(Arc<Usage>);

#[derive(Clone)]
pub struct Account(Arc<AccountState>);

struct AccountState {
    own: Usage,
    budget: Budget,
    /// When a waiting reservation was last granted.
    last_granted: Mutex<Option<Instant>>,
}

struct Usage {
    limit: usize,
    used: AtomicUsize,
    connections: Mutex<Connections>,
}

/// How much more an account that uses `own` may take from a budget of `total`, of which `used` is
/// taken.
pub fn available(total: usize, used: usize, own: usize) -> usize {
    let free = total.saturating_sub(used);
    let in_last_quarter = match own {
        0 => free.div_ceil(FREE_MULTIPLE + 1),
        _ => free.saturating_sub(own.saturating_mul(FREE_MULTIPLE)) / (FREE_MULTIPLE + 1),
    };
    free.saturating_sub(total / 4).max(in_last_quarter)
}

impl Usage {
    fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), connections: Mutex::default() }
    }
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self(Usage::new(total).into())
    }

    /// Creates an account that may use up to `limit`.
    pub fn account(&self, limit: usize) -> Account {
        let (own, budget) = (Usage::new(limit), self.clone());
        Account(AccountState { own, budget, last_granted: Mutex::default() }.into())
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Tells some of the idle connections of all accounts to close.
    pub fn close_idle(&self) {
        self.0.connections.lock().close_idle(0);
    }
}

impl Account {
    pub fn limit(&self) -> usize {
        self.0.own.limit
    }

    pub fn used(&self) -> usize {
        self.0.own.used.load(Relaxed)
    }

    /// The most that this account could reserve now.
    pub fn available(&self) -> usize {
        self.available_at(self.used(), self.0.budget.used())
    }

    /// Creates an empty reservation, to be resized later.
    pub fn reservation(&self) -> Reservation {
        Reservation::new(self.clone(), false)
    }

    pub fn try_reserve(&self, amount: usize) -> Result<Reservation, Exhausted> {
        let mut reservation = self.reservation();
        reservation.try_resize(amount).map(|()| reservation)
    }

    pub async fn reserve(&self, amount: usize, wait: Wait) -> Result<Reservation, Exhausted> {
        let mut reservation = self.reservation();
        reservation.resize(amount, wait).await.map(|()| reservation)
    }

    fn available_at(&self, own: usize, all: usize) -> usize {
        self.limit().saturating_sub(own).min(available(self.0.budget.0.limit, all, own))
    }

    /// Takes `amount` if at least `headroom` remains available afterwards.
    fn try_add(&self, amount: usize, headroom: usize) -> bool {
        let needed = amount.saturating_add(headroom);
        // Check before adding too, so that an attempt that must fail cannot make a concurrent one
        // fail.
        if needed > self.available() {
            return false;
        }
        let (own, all) = self.add(amount);
        let fits = needed <= self.available_at(own, all);
        if !fits {
            self.remove(amount);
        }
        fits
    }

    /// Returns the previous usage of the account and of the whole budget.
    fn add(&self, amount: usize) -> (usize, usize) {
        let AccountState { own, budget, .. } = &*self.0;
        (own.used.fetch_add(amount, Relaxed), budget.0.used.fetch_add(amount, Relaxed))
    }

    fn remove(&self, amount: usize) {
        self.0.own.used.fetch_sub(amount, Relaxed);
        self.0.budget.0.used.fetch_sub(amount, Relaxed);
    }

    /// Closes idle connections to make room for `amount` more. Returns whether any are idle.
    fn close_idle(&self, amount: usize) -> bool {
        let used = self.used();
        let is_at_own_limit = used.saturating_add(amount) > self.limit();
        let usage = if is_at_own_limit { &self.0.own } else { &*self.0.budget.0 };
        usage.connections.lock().close_idle(used)
    }
}
