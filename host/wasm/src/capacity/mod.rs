//! The memory and mappings that the instances of all containers may use together.
//!
//! Both are counted in bytes: an instance counts for its memory, or for the same fraction of the
//! limit as it takes of the mappings, whichever is more. Idle instances are evicted first. The last
//! part of the limit is only for containers within an equal share, and when they need it, calls of
//! the containers that are over theirs are stopped.

mod idle;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outbound_budget::machine;
use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, oneshot};

use self::idle::{IdleInstances, Key};

/// An idle instance, or anything else that must not be dropped while the ledger is locked.
type Opaque = Box<dyn Any + Send>;

pub struct Capacity {
    limit: usize,
    bytes_per_mapping: usize,
    next_account: AtomicU64,
    ledger: Mutex<Ledger>,
    freed: Notify,
}

/// How much of a [`Capacity`] is taken.
#[derive(Debug, PartialEq, Eq)]
pub struct Usage {
    pub busy_instances: usize,
    pub idle_instances: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Ledger {
    /// The bytes of all reservations, and of each account that has any.
    reserved: usize,
    by_account: BTreeMap<u64, usize>,
    calls: BTreeMap<u64, Call>,
    next_call: u64,
    idle: IdleInstances,
    has_waiters: bool,
    /// Dropped after the lock is released, as unmapping is slow and a drop may take the lock.
    garbage: Vec<Opaque>,
}

struct Call {
    account: u64,
    bytes: usize,
    /// Dropped to stop the call.
    stop: Option<oneshot::Sender<()>>,
}

/// One container's part of a [`Capacity`].
#[derive(Clone)]
pub(crate) struct Account {
    capacity: Arc<Capacity>,
    id: u64,
}

/// Bytes that count against an account until this is dropped.
pub(crate) struct Reservation {
    pub(crate) account: Account,
    call: Option<u64>,
    bytes: usize,
}

/// A call that may begin.
pub(crate) struct Admitted {
    pub(crate) reservation: Reservation,
    /// Resolves if the call must be dropped to make room for another container.
    pub(crate) stopped: oneshot::Receiver<()>,
    pub(crate) idle: Option<Opaque>,
}

/// What room is asked for. The value is the eighths of the limit that any container may fill for it.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A new request, which can wait, and so leaves room for those that have begun.
    Begin = 6,
    Continue = 7,
}

impl Capacity {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let [all, one] = [limits.host_handler_memory_mb, limits.handler_memory_mb]
            .map(|mb| (mb.get() as usize).saturating_mul(1 << 20));
        let limit = all.min(machine::memory() / 2).max(one.saturating_mul(2));
        Self::of(limit, machine::mappings() / 4 * 3)
    }

    fn of(limit: usize, mappings: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            bytes_per_mapping: limit.div_ceil(mappings.max(1)),
            next_account: AtomicU64::new(0),
            ledger: Mutex::default(),
            freed: Notify::new(),
        })
    }

    pub fn usage(&self) -> Usage {
        let ledger = self.ledger.lock();
        Usage {
            busy_instances: ledger.calls.len(),
            idle_instances: ledger.idle.len(),
            bytes: ledger.reserved + ledger.idle.bytes(),
        }
    }

    pub(crate) fn account(self: &Arc<Self>) -> Account {
        Account { capacity: self.clone(), id: self.next_account.fetch_add(1, Relaxed) }
    }

    fn mark(&self, purpose: Purpose) -> usize {
        self.limit / 8 * purpose as usize
    }

    /// Adds `bytes` to an account, if it may have them.
    fn reserve(&self, ledger: &mut Ledger, account: u64, bytes: usize, purpose: Purpose) -> bool {
        let own = ledger.by_account.get(&account).copied();
        let share = self.mark(purpose) / (ledger.by_account.len() + usize::from(own.is_none()));
        let (own, total) = (own.unwrap_or(0) + bytes, ledger.reserved + bytes);
        let is_granted = total <= self.mark(purpose) || own <= share && total <= self.limit;
        if is_granted {
            ledger.reserved = total;
            ledger.by_account.insert(account, own);
        }
        if own <= share && total > self.mark(Purpose::Continue) {
            ledger.stop_calls(total, self.mark(Purpose::Continue), account);
        }
        is_granted
    }

    /// Evicts the idle instances for which there is no more room, and unlocks.
    fn settle(&self, mut ledger: MutexGuard<'_, Ledger>) {
        let Ledger { reserved, idle, garbage, .. } = &mut *ledger;
        let room = (self.limit - *reserved).min(self.limit / 2);
        while idle.bytes() > room {
            garbage.extend(idle.take_oldest());
        }
        let garbage = std::mem::take(garbage);
        drop(ledger);
        drop(garbage);
    }
}

impl Ledger {
    /// Stops calls of the accounts that are over their share of `mark`, until `total` less the
    /// stopped calls is within it. The largest account loses its largest call first.
    fn stop_calls(&mut self, mut total: usize, mark: usize, asking: u64) {
        let mut held = self.by_account.clone();
        held.entry(asking).or_default();
        let share = mark / held.len();
        let mut calls: Vec<_> = self.calls.iter_mut().collect();
        calls.sort_by_key(|(id, call)| {
            Reverse((call.stop.is_none(), held[&call.account], call.bytes, **id))
        });
        for (_, call) in calls {
            let own = held.entry(call.account).or_default();
            if call.stop.is_none() || total > mark && *own > share {
                (total, *own) = (total - call.bytes, *own - call.bytes);
                self.garbage.extend(call.stop.take().map(|stop| Box::new(stop) as Opaque));
            }
        }
    }
}

impl Account {
    /// What an instance counts for.
    pub(crate) fn cost(&self, bytes: usize, mappings: usize) -> usize {
        bytes.max(mappings.saturating_mul(self.capacity.bytes_per_mapping))
    }

    /// Reserves for an idle instance of `module`, or else `bytes` for a new one.
    pub(crate) fn admit(
        &self,
        module: Option<u64>,
        bytes: usize,
        purpose: Purpose,
    ) -> Option<Admitted> {
        let (stop, stopped) = oneshot::channel();
        let mut ledger = self.capacity.ledger.lock();
        let idle = module.and_then(|module| ledger.idle.newest(self.id, module));
        let bytes = idle.map_or(bytes, |(_, bytes)| bytes).max(1);
        let admitted = self.capacity.reserve(&mut ledger, self.id, bytes, purpose).then(|| {
            ledger.next_call += 1;
            let call = ledger.next_call;
            ledger.calls.insert(call, Call { account: self.id, bytes, stop: Some(stop) });
            Admitted {
                reservation: Reservation { account: self.clone(), call: Some(call), bytes },
                stopped,
                idle: idle.and_then(|(key, _)| ledger.idle.take(key)),
            }
        });
        ledger.has_waiters |= admitted.is_none();
        self.capacity.settle(ledger);
        admitted
    }

    /// If [`admit`](Self::admit) fails after this is called, it resolves when something is freed.
    pub(crate) fn freed(&self) -> Notified<'_> {
        self.capacity.freed.notified()
    }

    /// Whether half of the room for new requests is taken, and this account has half of its share.
    pub(crate) fn is_crowded(&self) -> bool {
        let (ledger, half) = (self.capacity.ledger.lock(), self.capacity.mark(Purpose::Begin) / 2);
        let own = ledger.by_account.get(&self.id);
        ledger.reserved > half && own.is_some_and(|own| *own > half / ledger.by_account.len())
    }

    /// For what may outlast its call, such as a list of patterns.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<Reservation, Problem> {
        let mut reservation = Reservation { account: self.clone(), call: None, bytes: 0 };
        reservation.grow_to(bytes).map(|()| reservation)
    }

    pub(crate) fn keep_idle(&self, module: u64, bytes: usize, instance: Opaque) {
        let mut ledger = self.capacity.ledger.lock();
        ledger.idle.add(self.id, module, bytes, instance);
        self.capacity.settle(ledger);
    }

    /// Drops the instances that have been idle since the last sweep.
    pub(crate) fn sweep(&self) {
        let mut ledger = self.capacity.ledger.lock();
        let stale: Vec<Key> = ledger.idle.mark(self.id);
        let Ledger { idle, garbage, .. } = &mut *ledger;
        garbage.extend(stale.into_iter().filter_map(|key| idle.take(key)));
        self.capacity.settle(ledger);
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn grow_to(&mut self, bytes: usize) -> Result<(), Problem> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let Account { capacity, id } = &self.account;
        let mut ledger = capacity.ledger.lock();
        let is_granted = capacity.reserve(&mut ledger, *id, bytes - self.bytes, Purpose::Continue);
        if is_granted {
            self.bytes = bytes;
            if let Some(call) = self.call.and_then(|call| ledger.calls.get_mut(&call)) {
                call.bytes = bytes;
            }
        }
        capacity.settle(ledger);
        is_granted.then_some(()).ok_or_else(no_room)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Account { capacity, id } = &self.account;
        let mut ledger = capacity.ledger.lock();
        ledger.reserved -= self.bytes;
        match ledger.by_account.get_mut(id) {
            Some(own) if *own > self.bytes => *own -= self.bytes,
            _ => drop(ledger.by_account.remove(id)),
        }
        let call = self.call.and_then(|call| ledger.calls.remove(&call));
        let has_waiters = std::mem::take(&mut ledger.has_waiters);
        drop(ledger);
        drop(call);
        if has_waiters {
            capacity.freed.notify_waiters();
        }
    }
}

/// The message follows the name of a handler.
pub(crate) fn no_room() -> Problem {
    Code::Overloaded.because(
        "needs more than this container's share of the memory for handlers (limits.hostHandlerMemoryMb); try again shortly",
    )
}
