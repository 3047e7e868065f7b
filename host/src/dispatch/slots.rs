//! Bounds the requests of one container that are inside handlers.

use std::sync::Arc;
use std::time::Duration;

use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Slots {
    running: Arc<Semaphore>,
    /// The same, for all containers together.
    running_on_host: Arc<Semaphore>,
    waiting: Semaphore,
    patience: Duration,
}

/// One slot serves all the handlers of a chain, so a chain never waits for a slot that it holds.
pub type Slot = Arc<[OwnedSemaphorePermit; 2]>;

impl Slots {
    pub fn new(limits: Limits, running_on_host: Arc<Semaphore>) -> Self {
        Self {
            running: Arc::new(Semaphore::new(limits.instances.get() as usize)),
            running_on_host,
            waiting: Semaphore::new(limits.queue as usize),
            patience: Duration::from_secs(limits.handler_wait_seconds.get().into()),
        }
    }

    pub async fn take(&self) -> Result<Slot, Problem> {
        if let Ok(own) = self.running.clone().try_acquire_owned()
            && let Ok(shared) = self.running_on_host.clone().try_acquire_owned()
        {
            return Ok(Arc::new([own, shared]));
        }
        let overloaded = || {
            Code::Overloaded.because("too many requests are inside handlers (limits.instances, limits.hostInstances); try again shortly")
        };
        let _place = self.waiting.try_acquire().map_err(|_| overloaded())?;
        let both = async {
            Some([
                self.running.clone().acquire_owned().await.ok()?,
                self.running_on_host.clone().acquire_owned().await.ok()?,
            ])
        };
        Box::pin(tokio::time::timeout(self.patience, both))
            .await
            .ok()
            .flatten()
            .map(Arc::new)
            .ok_or_else(overloaded)
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn containers_share_the_hosts_slots() {
        let host = Arc::new(Semaphore::new(1));
        let [one, other] = [(); 2].map(|()| Slots::new(Limits::default(), host.clone()));
        let held = one.take().await.unwrap();
        assert_eq!(other.take().await.unwrap_err().kind, Code::Overloaded);
        drop(held);
        assert!(other.take().await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_waits_in_a_bounded_queue_for_a_bounded_time() {
        let slots = Slots::new(
            Limits { instances: NonZeroU32::MIN, queue: 1, ..Limits::default() },
            Semaphore::new(9).into(),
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
