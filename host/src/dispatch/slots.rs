//! Bounds the requests of one container that are inside handlers.
//!
//! A handler gives its slot up in a long wait. Its container's share of memory bounds those that wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use outbound_lanes::Lane;
use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

/// How long a request waits for a slot while none is freed and the handlers that have them compute.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// Past this, a request is told to come again after its approval, so that others still have memory.
const APPROVAL_WAITS: usize = 256;
/// Each container has this fraction of `limits.hostInstances` besides, which no other can take.
const RESERVED_FRACTION: u32 = 256;

pub struct Slots {
    lane: Lane,
    /// Counts the slots that were waited for and got.
    handed_on: AtomicU64,
    running: Arc<Semaphore>,
    /// The same, for all containers together.
    running_on_host: Arc<Semaphore>,
    /// Used when `running_on_host` has none left.
    reserved: Arc<Semaphore>,
    waiting: Semaphore,
    pub(super) approval_waits: Semaphore,
    patience: Duration,
}

/// One slot serves all the handlers of a chain, so a chain never waits for a slot that it holds.
pub type Slot = Arc<[OwnedSemaphorePermit; 2]>;

impl Slots {
    pub fn new(limits: Limits, running_on_host: Arc<Semaphore>, lane: Lane) -> Self {
        let reserved = limits.host_instances.get().div_ceil(RESERVED_FRACTION);
        Self {
            lane,
            handed_on: 0.into(),
            running: Arc::new(Semaphore::new(limits.instances.get() as usize)),
            running_on_host,
            reserved: Arc::new(Semaphore::new(reserved as usize)),
            approval_waits: Semaphore::new(APPROVAL_WAITS),
            waiting: Semaphore::new(limits.queue as usize),
            patience: crate::clock::seconds(limits.handler_wait_seconds),
        }
    }

    pub async fn take(&self) -> Result<Slot, Problem> {
        if let Ok(own) = self.running.clone().try_acquire_owned()
            && let Ok(shared) = self
                .running_on_host
                .clone()
                .try_acquire_owned()
                .or_else(|_| self.reserved.clone().try_acquire_owned())
        {
            return Ok(Arc::new([own, shared]));
        }
        Box::pin(self.wait()).await.ok_or_else(|| {
            Code::Overloaded.because("too many requests are inside handlers (limits.instances, limits.hostInstances); try again shortly")
        })
    }

    async fn wait(&self) -> Option<Slot> {
        let _place = self.waiting.try_acquire().ok()?;
        let both = async {
            let own = self.running.clone().acquire_owned().await.ok()?;
            let shared = tokio::select! {
                shared = self.running_on_host.clone().acquire_owned() => shared.ok()?,
                reserved = self.reserved.clone().acquire_owned() => reserved.ok()?,
            };
            self.handed_on.fetch_add(1, Relaxed);
            Some(Arc::new([own, shared]))
        };
        let stuck = async {
            loop {
                let before = self.handed_on.load(Relaxed);
                sleep(STUCK_AFTER).await;
                if self.handed_on.load(Relaxed) == before && self.lane.is_heavy() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            slot = timeout(self.patience, both) => slot.ok().flatten(),
            () = stuck => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use outbound_budget::Memory;
    use outbound_lanes::Lanes;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn containers_share_the_servers_slots_and_none_can_take_all() {
        let host = Arc::new(Semaphore::new(1));
        let limits = Limits { host_instances: NonZeroU32::MIN, ..Limits::default() };
        let [one, other] = [(); 2]
            .map(|()| Slots::new(limits, host.clone(), Lanes::new().lane(Memory::current())));
        let (shared, _reserved) = (one.take().await.unwrap(), one.take().await.unwrap());
        assert_eq!(one.take().await.unwrap_err().kind, Code::Overloaded);

        let first = other.take().await.unwrap();
        let (second, ()) = tokio::join!(biased; other.take(), async { drop(first) });
        assert!(second.is_ok());
        assert_eq!(other.take().await.unwrap_err().kind, Code::Overloaded);
        drop(shared);
        assert!(other.take().await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_waits_in_a_bounded_queue_for_a_bounded_time() {
        let slots = Slots::new(
            Limits { instances: NonZeroU32::MIN, queue: 1, ..Limits::default() },
            Semaphore::new(9).into(),
            Lanes::new().lane(Memory::current()),
        );
        let held = slots.take().await.unwrap();
        let (queued, refused, ()) =
            tokio::join!(biased; slots.take(), slots.take(), async { drop(held) });
        assert_eq!(refused.unwrap_err().kind, Code::Overloaded);
        assert!(queued.is_ok());

        let start = tokio::time::Instant::now();
        assert_eq!(slots.take().await.unwrap_err().kind, Code::Overloaded);
        assert_eq!(start.elapsed(), slots.patience);
    }
}
