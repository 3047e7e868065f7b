//! Limits how many of a container's requests are running in handlers.
//!
//! A handler releases its slot during a long wait. Waiting handlers are limited by the container's share of memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;
use outbound_scheduler::TaskQueue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

/// How long a request waits for a slot while none is released and the running handlers are CPU-bound.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// Beyond this many, requests are told to retry after approval instead of waiting, to leave memory for others.
const APPROVAL_WAITS: usize = 256;
/// Each container also has a private reserve of `limits.hostInstances` divided by this.
const RESERVED_FRACTION: u32 = 256;

pub struct HandlerSlots {
    task_queue: TaskQueue,
    acquired_after_wait: AtomicU64,
    running: Arc<Semaphore>,
    /// Permits shared by all containers.
    running_on_server: Arc<Semaphore>,
    /// Used when `running_on_server` has no permits left.
    reserved: Arc<Semaphore>,
    waiting: Semaphore,
    pub approval_waits: Semaphore,
    wait_timeout: Duration,
}

/// One slot serves all the handlers of a chain, so a chain never waits for a slot that it holds.
pub type HandlerSlot = Arc<[OwnedSemaphorePermit; 2]>;

impl HandlerSlots {
    pub fn new(limits: Limits, running_on_server: Arc<Semaphore>, task_queue: TaskQueue) -> Self {
        let reserved = limits.host_instances.get().div_ceil(RESERVED_FRACTION);
        Self {
            task_queue,
            acquired_after_wait: 0.into(),
            running: Arc::new(Semaphore::new(limits.instances.get() as usize)),
            running_on_server,
            reserved: Arc::new(Semaphore::new(reserved as usize)),
            approval_waits: Semaphore::new(APPROVAL_WAITS),
            waiting: Semaphore::new(limits.queue as usize),
            wait_timeout: outbound_common::clock::seconds(limits.handler_wait_seconds),
        }
    }

    pub async fn take(&self) -> Result<HandlerSlot, Problem> {
        if let Ok(own) = self.running.clone().try_acquire_owned()
            && let Ok(shared) = self
                .running_on_server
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

    async fn wait(&self) -> Option<HandlerSlot> {
        let _permit = self.waiting.try_acquire().ok()?;
        let both = async {
            let own = self.running.clone().acquire_owned().await.ok()?;
            let shared = tokio::select! {
                shared = self.running_on_server.clone().acquire_owned() => shared.ok()?,
                reserved = self.reserved.clone().acquire_owned() => reserved.ok()?,
            };
            self.acquired_after_wait.fetch_add(1, Relaxed);
            Some(Arc::new([own, shared]))
        };
        let stuck = async {
            loop {
                let before = self.acquired_after_wait.load(Relaxed);
                sleep(STUCK_AFTER).await;
                if self.acquired_after_wait.load(Relaxed) == before && self.task_queue.is_heavy() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            slot = timeout(self.wait_timeout, both) => slot.ok().flatten(),
            () = stuck => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use outbound_budget::Memory;
    use outbound_scheduler::Scheduler;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn containers_share_the_servers_slots_and_none_can_take_all() {
        let server = Arc::new(Semaphore::new(1));
        let limits = Limits { host_instances: NonZeroU32::MIN, ..Limits::default() };
        let [one, other] = [(); 2].map(|()| {
            HandlerSlots::new(
                limits,
                server.clone(),
                Scheduler::new().task_queue(Memory::current()),
            )
        });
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
        let slots = HandlerSlots::new(
            Limits { instances: NonZeroU32::MIN, queue: 1, ..Limits::default() },
            Semaphore::new(9).into(),
            Scheduler::new().task_queue(Memory::current()),
        );
        let held = slots.take().await.unwrap();
        let (queued, refused, ()) =
            tokio::join!(biased; slots.take(), slots.take(), async { drop(held) });
        assert_eq!(refused.unwrap_err().kind, Code::Overloaded);
        assert!(queued.is_ok());

        let start = tokio::time::Instant::now();
        assert_eq!(slots.take().await.unwrap_err().kind, Code::Overloaded);
        assert_eq!(start.elapsed(), slots.wait_timeout);
    }
}
