//! An amount that is charged to an account until the reservation is dropped.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::{Account, Idle};

/// The minimum and maximum backoff of a waiting reservation. Reservations retry instead of
/// queueing, because a queue would stall behind a reservation that its owner no longer polls.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
/// How long [`Wait::ForIdle`] waits when no connection is idle, and when some are. A connection may
/// take 1.5 s to become closable, and a busy server needs a margin beyond that.
const IDLE_TIMEOUTS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(4));
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);
/// A buffer leaves this fraction of its account for new connections and requests.
const HEADROOM_FRACTION: usize = 8;

pub struct Reservation {
    account: Account,
    amount: usize,
    /// Whether to leave part of the account free for new connections and requests.
    leaves_headroom: bool,
    /// The key in `Connections::open`, if the reservation belongs to a closable connection.
    key: Option<u64>,
    waiting: Option<Box<Waiting>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Waits only for idle connections to close.
    ForIdle,
    /// Also waits for other reservations to be released. Gives up after a minute in which none of
    /// the account's waiting reservations was granted.
    ForRelease,
}

#[derive(Debug, PartialEq)]
pub struct Exhausted;

struct Waiting {
    since: Instant,
    backoff: Duration,
    timer: Pin<Box<Sleep>>,
}

impl Reservation {
    pub(crate) fn new(account: Account, leaves_headroom: bool) -> Self {
        Self { account, amount: 0, leaves_headroom, key: None, waiting: None }
    }

    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Whether the account has less left than the headroom for new work.
    pub fn is_scarce(&self) -> bool {
        self.account.available() < self.account.limit() / HEADROOM_FRACTION
    }

    pub fn belongs_to(&self, account: &Account) -> bool {
        std::sync::Arc::ptr_eq(&self.account.0, &account.0)
    }

    /// Registers the owning connection, so that it is closed if it is idle when the amount is
    /// needed.
    #[must_use]
    pub fn released_when(mut self, idle: &Idle) -> Self {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let key = *self.key.get_or_insert_with(|| KEYS.fetch_add(1, Relaxed));
        for usage in [&self.account.0.own, &*self.account.0.budget.0] {
            usage.connections.lock().open.insert(key, (self.account.clone(), idle.clone()));
        }
        self
    }

    /// Resizes without checking the limits, for an amount that is already in use. Other
    /// reservations may then have to wait.
    pub fn force_resize(&mut self, amount: usize) {
        match amount.checked_sub(self.amount) {
            Some(0) => {}
            Some(more) => drop(self.account.add(more)),
            None => self.account.remove(self.amount - amount),
        }
        self.amount = amount;
    }

    pub fn shrink_to(&mut self, amount: usize) {
        self.force_resize(amount.min(self.amount));
    }

    pub fn try_resize(&mut self, amount: usize) -> Result<(), Exhausted> {
        if amount <= self.amount {
            self.force_resize(amount);
        } else if self.account.try_add(amount - self.amount, self.headroom()) {
            self.amount = amount;
        } else {
            return Err(Exhausted);
        }
        Ok(())
    }

    pub async fn resize(&mut self, amount: usize, wait: Wait) -> Result<(), Exhausted> {
        poll_fn(|cx| self.poll_resize(amount, wait, cx)).await
    }

    pub fn poll_resize(
        &mut self,
        amount: usize,
        wait: Wait,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Exhausted>> {
        while self.try_resize(amount).is_err() {
            if !self.make_room(amount, wait) {
                self.waiting = None;
                return Poll::Ready(Err(Exhausted));
            }
            let waiting = self.waiting.get_or_insert_with(|| {
                let (since, backoff) = (Instant::now(), BACKOFF.0);
                Box::new(Waiting { since, backoff, timer: Box::pin(sleep(backoff)) })
            });
            ready!(waiting.timer.as_mut().poll(cx));
            waiting.backoff = BACKOFF.1.min(waiting.backoff * 2);
            waiting.timer.as_mut().reset(Instant::now() + waiting.backoff);
        }
        if self.waiting.take().is_some() {
            *self.account.0.last_granted.lock() = Some(Instant::now());
        }
        Poll::Ready(Ok(()))
    }

    /// Closes idle connections. Returns whether to keep waiting.
    fn make_room(&self, amount: usize, wait: Wait) -> bool {
        if amount > self.account.limit() {
            return false;
        }
        let has_idle = self.account.close_idle(amount - self.amount + self.headroom());
        let Some(Waiting { since, .. }) = self.waiting.as_deref() else { return true };
        let deadline = match wait {
            Wait::ForIdle => *since + if has_idle { IDLE_TIMEOUTS.1 } else { IDLE_TIMEOUTS.0 },
            Wait::ForRelease => {
                self.account.0.last_granted.lock().map_or(*since, |at| at.max(*since))
                    + RELEASE_TIMEOUT
            }
        };
        Instant::now() < deadline
    }

    /// The headroom is capped at the account's usage, because a light user needs little and may be
    /// taking the last of the budget. Work in progress may use half of the headroom, so that it can
    /// finish even when new work cannot start.
    fn headroom(&self) -> usize {
        let part = if self.amount == 0 { HEADROOM_FRACTION } else { 2 * HEADROOM_FRACTION };
        if self.leaves_headroom { self.account.used().min(self.account.limit() / part) } else { 0 }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force_resize(0);
        let Some(key) = self.key else { return };
        for usage in [&self.account.0.own, &*self.account.0.budget.0] {
            // Drop the entry after unlocking, because its waker may be the last owner of another
            // connection.
            let removed = usage.connections.lock().open.remove(&key);
            drop(removed);
        }
    }
}
