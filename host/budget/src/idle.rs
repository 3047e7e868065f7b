//! Closes idle connections when their memory or permits are needed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Account;

/// The minimum time between searches for idle connections, however many reservations are waiting.
const SEARCH_INTERVAL: Duration = Duration::from_millis(5);
/// Each search closes one in this many of the closable connections.
const CLOSE_FRACTION: usize = 8;
/// Extra idle time before a connection is closed for the benefit of an account that uses more than
/// the connection's own account. This stops a container that is over its share from preventing
/// another from reusing connections.
const LIGHTER_USERS_GRACE: Duration = Duration::from_secs(1);

/// Tracks whether one connection is idle. A connection starts out busy.
#[derive(Clone, Default)]
pub struct Idle(Arc<Mutex<State>>);

#[derive(Default)]
enum State {
    #[default]
    Busy,
    Idle {
        closable_at: Instant,
        waker: Waker,
    },
    Closing,
}

/// The closable connections of an account, or of a whole budget.
#[derive(Default)]
pub(crate) struct Connections {
    pub open: BTreeMap<u64, (Account, Idle)>,
    /// The time of the last search, and whether it found an idle connection.
    last_search: Option<(Instant, bool)>,
}

impl Idle {
    /// Marks the connection as idle, if it is not already. Returns `Ready` when the connection
    /// should close, which is never before `grace` has passed.
    pub fn poll_close(&self, grace: Duration, waker: &Waker) -> Poll<()> {
        match &mut *self.0.lock() {
            State::Closing => return Poll::Ready(()),
            State::Idle { waker: known, .. } => known.clone_from(waker),
            busy => {
                *busy = State::Idle { closable_at: Instant::now() + grace, waker: waker.clone() };
            }
        }
        Poll::Pending
    }

    /// Keeps the connection open, even if it has just been told to close.
    pub fn set_busy(&self) {
        *self.0.lock() = State::Busy;
    }

    pub fn is_closing(&self) -> bool {
        matches!(*self.0.lock(), State::Closing)
    }

    fn close(&self) {
        let mut state = self.0.lock();
        if let State::Idle { waker, .. } = &*state {
            let waker = waker.clone();
            *state = State::Closing;
            drop(state);
            waker.wake();
        }
    }
}

impl Connections {
    /// Closes some idle connections for an account whose usage is `needed_by`. The heaviest users'
    /// connections close first, oldest first. Returns whether any connection is idle, in which case
    /// waiting could help.
    pub fn close_idle(&mut self, needed_by: usize) -> bool {
        let now = Instant::now();
        if let Some((_, found)) = self.last_search.filter(|(at, _)| now < *at + SEARCH_INTERVAL) {
            return found;
        }
        let (mut closable, mut found) = (Vec::new(), false);
        for (account, idle) in self.open.values() {
            let state = idle.0.lock();
            found |= !matches!(*state, State::Busy);
            let State::Idle { closable_at, .. } = *state else { continue };
            let used = account.used();
            let grace = if used < needed_by { LIGHTER_USERS_GRACE } else { Duration::ZERO };
            if closable_at + grace <= now {
                closable.push(((Reverse(used), closable_at), idle));
            }
        }
        closable.sort_unstable_by_key(|(order, _)| *order);
        closable.truncate(closable.len().div_ceil(CLOSE_FRACTION));
        closable.iter().for_each(|(_, idle)| idle.close());
        self.last_search = Some((now, found));
        found
    }
}
