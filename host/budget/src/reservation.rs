//! An amount that is taken from an account until it is dropped.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::{Account, Idle};

/// A reservation that waits tries again after a pause, which doubles from the first of these to the second.
/// A queue would be stopped by one whose owner no longer polls it.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
/// How long [`Wait::ForIdle`] waits when no connection is idle, and when some are. One may become closable only
/// after 1.5 s, and a busy server needs a margin beyond that.
const FOR_IDLE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(4));
const FOR_RELEASE: Duration = Duration::from_secs(60);
/// A buffer leaves this fraction of its account for new connections and requests.
const HEADROOM_FRACTION: usize = 8;

pub struct Reservation {
    account: Account,
    amount: usize,
    /// Whether it leaves some of the account for new connections and requests.
    leaves_headroom: bool,
    /// Its key among the connections that can be closed.
    key: Option<u64>,
    waiting: Option<Box<Waiting>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Only for idle connections to close.
    ForIdle,
    /// Also for others to finish, until a minute has passed in which the account got nothing that it waited for.
    ForRelease,
}

#[derive(Debug, PartialEq)]
pub struct Exhausted;

struct Waiting {
    since: Instant,
    pause: Duration,
    timer: Pin<Box<Sleep>>,
}

impl Reservation {
    pub(crate) fn new(account: Account, leaves_headroom: bool) -> Self {
        Self { account, amount: 0, leaves_headroom, key: None, waiting: None }
    }

    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Whether its account has no more left than the headroom for new work.
    pub fn is_scarce(&self) -> bool {
        self.account.available() < self.account.limit() / HEADROOM_FRACTION
    }

    pub fn is_of(&self, account: &Account) -> bool {
        std::sync::Arc::ptr_eq(&self.account.0, &account.0)
    }

    /// Has the connection that holds it closed, if that is idle when the amount is needed.
    #[must_use]
    pub fn released_when(mut self, idle: &Idle) -> Self {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let key = *self.key.get_or_insert_with(|| KEYS.fetch_add(1, Relaxed));
        for usage in [&self.account.0.own, &*self.account.0.budget.0] {
            usage.connections.lock().open.insert(key, (self.account.clone(), idle.clone()));
        }
        self
    }

    /// For what is in use already, so it may go past the limits. Others then have to wait.
    pub fn force(&mut self, amount: usize) {
        match amount.checked_sub(self.amount) {
            Some(0) => {}
            Some(more) => drop(self.account.add(more)),
            None => self.account.remove(self.amount - amount),
        }
        self.amount = amount;
    }

    pub fn shrink_to(&mut self, amount: usize) {
        self.force(amount.min(self.amount));
    }

    pub fn try_resize(&mut self, amount: usize) -> Result<(), Exhausted> {
        if amount <= self.amount {
            self.force(amount);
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
                let (since, pause) = (Instant::now(), PAUSES.0);
                Box::new(Waiting { since, pause, timer: Box::pin(sleep(pause)) })
            });
            ready!(waiting.timer.as_mut().poll(cx));
            waiting.pause = PAUSES.1.min(waiting.pause * 2);
            waiting.timer.as_mut().reset(Instant::now() + waiting.pause);
        }
        if self.waiting.take().is_some() {
            *self.account.0.last_granted.lock() = Some(Instant::now());
        }
        Poll::Ready(Ok(()))
    }

    /// Closes idle connections, and says whether to go on waiting.
    fn make_room(&self, amount: usize, wait: Wait) -> bool {
        if amount > self.account.limit() {
            return false;
        }
        let has_idle = self.account.close_idle(amount - self.amount + self.headroom());
        let Some(Waiting { since, .. }) = self.waiting.as_deref() else { return true };
        let deadline = match wait {
            Wait::ForIdle => *since + if has_idle { FOR_IDLE.1 } else { FOR_IDLE.0 },
            Wait::ForRelease => {
                self.account.0.last_granted.lock().map_or(*since, |at| at.max(*since)) + FOR_RELEASE
            }
        };
        Instant::now() < deadline
    }

    /// An account that uses little needs little, and may be getting the last of the budget. Work that has
    /// begun may use half of it, so that it can finish when new work cannot start.
    fn headroom(&self) -> usize {
        let part = if self.amount == 0 { HEADROOM_FRACTION } else { 2 * HEADROOM_FRACTION };
        if self.leaves_headroom { self.account.used().min(self.account.limit() / part) } else { 0 }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force(0);
        let Some(key) = self.key else { return };
        for usage in [&self.account.0.own, &*self.account.0.budget.0] {
            // Dropped without the lock, as its waker may be the last owner of another connection.
            let removed = usage.connections.lock().open.remove(&key);
            drop(removed);
        }
    }
}
