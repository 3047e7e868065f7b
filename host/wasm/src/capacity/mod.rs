//! Limits the memory and the memory mappings that all containers' instances use together.
//!
//! Both are counted in bytes. An instance that uses 1% of the available mappings is charged 1% of
//! the memory limit, or its actual memory if that is more. Idle instances are evicted first. The
//! top of the limit is reserved for containers that are within an equal share. When one of them
//! needs it, calls of containers that exceed their share are stopped.

mod idle;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use outbound_budget::machine;
use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, oneshot};

use self::idle::{IdleInstances, Key};

/// An idle instance, or any other value that must not be dropped while the ledger is locked.
type DeferredDrop = Box<dyn Any + Send>;

pub struct Capacity {
    limit: usize,
    bytes_per_mapping: usize,
    next_account: AtomicU64,
    ledger: Mutex<Ledger>,
    freed: Notify,
}

#[derive(Debug, PartialEq, Eq)]
pub struct CapacityUsage {
    pub busy_instances: usize,
    pub idle_instances: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Ledger {
    /// The total bytes of all reservations. `by_account` has the total of each account that has
    /// any.
    reserved: usize,
    by_account: BTreeMap<u64, usize>,
    calls: BTreeMap<u64, ActiveCall>,
    next_call: u64,
    idle: IdleInstances,
    has_waiters: bool,
    /// Dropped after the lock is released, because unmapping is slow and a destructor may take the
    /// lock.
    garbage: Vec<DeferredDrop>,
}

struct ActiveCall {
    account: u64,
    bytes: usize,
    /// Dropped to stop the call.
    stop: Option<oneshot::Sender<()>>,
}

/// One container's part of a [`Capacity`].
#[derive(Clone)]
pub(crate) struct CapacityAccount {
    capacity: Arc<Capacity>,
    id: u64,
}

/// Bytes that count against an account until this is dropped.
pub(crate) struct CapacityReservation {
    pub(crate) account: CapacityAccount,
    call: Option<u64>,
    bytes: usize,
}

/// A call that has been granted memory and may start.
pub(crate) struct Admitted {
    pub(crate) reservation: CapacityReservation,
    /// Resolves if the call must be dropped to make room for another container.
    pub(crate) stopped: oneshot::Receiver<()>,
    pub(crate) idle: Option<DeferredDrop>,
}

/// Why memory is requested. The discriminant is how many eighths of the limit any container may
/// fill for this purpose.
#[derive(Clone, Copy)]
pub(crate) enum ReservePurpose {
    /// A new request. It can wait, so it leaves memory for requests that have already started.
    NewRequest = 6,
    Continue = 7,
}

impl Capacity {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let [total, per_instance] = [limits.host_handler_memory_mb, limits.handler_memory_mb]
            .map(|mb| (mb.get() as usize).saturating_mul(1 << 20));
        let limit = total.min(machine::memory_limit() / 2).max(per_instance.saturating_mul(2));
        Self::with_limits(limit, machine::max_mappings() / 4 * 3)
    }

    fn with_limits(limit: usize, mappings: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            bytes_per_mapping: limit.div_ceil(mappings.max(1)),
            next_account: AtomicU64::new(0),
            ledger: Mutex::default(),
            freed: Notify::new(),
        })
    }

    pub fn usage(&self) -> CapacityUsage {
        let ledger = self.ledger.lock();
        CapacityUsage {
            busy_instances: ledger.calls.len(),
            idle_instances: ledger.idle.len(),
            bytes: ledger.reserved + ledger.idle.bytes(),
        }
    }

    pub(crate) fn account(self: &Arc<Self>) -> CapacityAccount {
        CapacityAccount { capacity: self.clone(), id: self.next_account.fetch_add(1, Relaxed) }
    }

    fn threshold(&self, purpose: ReservePurpose) -> usize {
        self.limit / 8 * purpose as usize
    }

    /// Adds `bytes` to an account if the limits allow it, and returns whether they did.
    fn reserve(
        &self,
        ledger: &mut Ledger,
        account: u64,
        bytes: usize,
        purpose: ReservePurpose,
    ) -> bool {
        let own = ledger.by_account.get(&account).copied();
        let share =
            self.threshold(purpose) / (ledger.by_account.len() + usize::from(own.is_none()));
        let (own, total) = (own.unwrap_or(0) + bytes, ledger.reserved + bytes);
        let is_granted = total <= self.threshold(purpose) || own <= share && total <= self.limit;
        if is_granted {
            ledger.reserved = total;
            ledger.by_account.insert(account, own);
        }
        if own <= share && total > self.threshold(ReservePurpose::Continue) {
            ledger.stop_calls(total, self.threshold(ReservePurpose::Continue), account);
        }
        is_granted
    }

    /// Evicts the idle instances that no longer fit, and releases the lock.
    fn evict_and_unlock(&self, mut ledger: MutexGuard<'_, Ledger>) {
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
    /// Stops calls of accounts that exceed their share of `threshold`, until `total` minus the
    /// stopped calls is within `threshold`. The largest call of the largest account is stopped
    /// first.
    fn stop_calls(&mut self, mut total: usize, threshold: usize, requester: u64) {
        let mut held = self.by_account.clone();
        held.entry(requester).or_default();
        let share = threshold / held.len();
        let mut calls: Vec<_> = self.calls.iter_mut().collect();
        calls.sort_by_key(|(id, call)| {
            Reverse((call.stop.is_none(), held[&call.account], call.bytes, **id))
        });
        for (_, call) in calls {
            let own = held.entry(call.account).or_default();
            if call.stop.is_none() || total > threshold && *own > share {
                (total, *own) = (total - call.bytes, *own - call.bytes);
                self.garbage.extend(call.stop.take().map(|stop| Box::new(stop) as DeferredDrop));
            }
        }
    }
}

impl CapacityAccount {
    /// Returns the bytes to charge for an instance.
    pub(crate) fn cost(&self, bytes: usize, mappings: usize) -> usize {
        bytes.max(mappings.saturating_mul(self.capacity.bytes_per_mapping))
    }

    /// Reserves memory for an idle instance of `module` if there is one, or else `bytes` for a new
    /// one.
    pub(crate) fn admit(
        &self,
        module: Option<u64>,
        bytes: usize,
        purpose: ReservePurpose,
    ) -> Option<Admitted> {
        let (stop, stopped) = oneshot::channel();
        let mut ledger = self.capacity.ledger.lock();
        let idle = module.and_then(|module| ledger.idle.newest(self.id, module));
        let bytes = idle.map_or(bytes, |(_, bytes)| bytes).max(1);
        let admitted = self.capacity.reserve(&mut ledger, self.id, bytes, purpose).then(|| {
            ledger.next_call += 1;
            let call = ledger.next_call;
            ledger.calls.insert(call, ActiveCall { account: self.id, bytes, stop: Some(stop) });
            Admitted {
                reservation: CapacityReservation { account: self.clone(), call: Some(call), bytes },
                stopped,
                idle: idle.and_then(|(key, _)| ledger.idle.take(key)),
            }
        });
        ledger.has_waiters |= admitted.is_none();
        self.capacity.evict_and_unlock(ledger);
        admitted
    }

    /// Resolves when memory is freed. Call this before the [`admit`](Self::admit) that may fail.
    pub(crate) fn freed(&self) -> Notified<'_> {
        self.capacity.freed.notified()
    }

    /// Whether over half of the memory for new requests is in use, and this account holds over half
    /// of its share.
    pub(crate) fn is_near_memory_limit(&self) -> bool {
        let (ledger, half) =
            (self.capacity.ledger.lock(), self.capacity.threshold(ReservePurpose::NewRequest) / 2);
        let own = ledger.by_account.get(&self.id);
        ledger.reserved > half && own.is_some_and(|own| *own > half / ledger.by_account.len())
    }

    /// Reserves memory for an object that may outlive its call, such as a pattern set.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<CapacityReservation, Problem> {
        let mut reservation = CapacityReservation { account: self.clone(), call: None, bytes: 0 };
        reservation.grow_to(bytes).map(|()| reservation)
    }

    pub(crate) fn keep_idle(&self, module: u64, bytes: usize, instance: DeferredDrop) {
        let mut ledger = self.capacity.ledger.lock();
        ledger.idle.add(self.id, module, bytes, instance);
        self.capacity.evict_and_unlock(ledger);
    }

    /// Drops the instances that have been idle since the last sweep.
    pub(crate) fn sweep(&self) {
        let mut ledger = self.capacity.ledger.lock();
        let stale: Vec<Key> = ledger.idle.mark(self.id);
        let Ledger { idle, garbage, .. } = &mut *ledger;
        garbage.extend(stale.into_iter().filter_map(|key| idle.take(key)));
        self.capacity.evict_and_unlock(ledger);
    }
}

impl CapacityReservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn grow_to(&mut self, bytes: usize) -> Result<(), Problem> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let CapacityAccount { capacity, id } = &self.account;
        let mut ledger = capacity.ledger.lock();
        let is_granted =
            capacity.reserve(&mut ledger, *id, bytes - self.bytes, ReservePurpose::Continue);
        if is_granted {
            self.bytes = bytes;
            if let Some(call) = self.call.and_then(|call| ledger.calls.get_mut(&call)) {
                call.bytes = bytes;
            }
        }
        capacity.evict_and_unlock(ledger);
        is_granted.then_some(()).ok_or_else(capacity_exceeded)
    }
}

impl Drop for CapacityReservation {
    fn drop(&mut self) {
        let CapacityAccount { capacity, id } = &self.account;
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

/// The caller prefixes the message with the handler's name.
pub(crate) fn capacity_exceeded() -> Problem {
    Code::Overloaded.because(
        "needs more than this container's share of the memory for handlers (limits.hostHandlerMemoryMb); try again shortly",
    )
}
