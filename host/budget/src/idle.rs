//! Connections that give up what they hold when it is needed and they are idle.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Account;

/// However many are waiting, the connections are searched only this often.
const SEARCH_INTERVAL: Duration = Duration::from_millis(5);
/// Each search closes one in this many of those that could be closed.
const CLOSED_AT_ONCE: usize = 8;
/// How much longer a connection must have been idle to be closed for an account that uses more than its
/// own does. So a container that is over its share cannot keep another from reusing connections.
const LIGHTER_USERS_GRACE: Duration = Duration::from_secs(1);

/// Whether one connection is idle. It starts out busy.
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

/// Those of an account, or of a whole budget.
#[derive(Default)]
pub(crate) struct Connections {
    pub open: BTreeMap<u64, (Account, Idle)>,
    /// When the last search was, and whether it found any that was idle.
    searched: Option<(Instant, bool)>,
}

impl Idle {
    /// Marks it as idle, unless it is already. Ready once it is to close, which is not before `grace` has passed.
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

    /// It is then left open, even if it has just been told to close.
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
    /// For an account that uses `needed_by`. The heaviest users' go first, and of those the oldest. Says
    /// whether any is idle, so that waiting could help.
    pub fn close_idle(&mut self, needed_by: usize) -> bool {
        let now = Instant::now();
        if let Some((_, found)) = self.searched.filter(|(at, _)| now < *at + SEARCH_INTERVAL) {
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
        closable.truncate(closable.len().div_ceil(CLOSED_AT_ONCE));
        closable.iter().for_each(|(_, idle)| idle.close());
        self.searched = Some((now, found));
        found
    }
}
