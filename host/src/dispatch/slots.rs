//! Bounds the requests of one container that are inside handlers.

use std::sync::Arc;
use std::time::Duration;

use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Slots {
    running: Arc<Semaphore>,
    waiting: Semaphore,
    patience: Duration,
}

/// One slot serves all the handlers of a chain, so a chain never waits for a slot that it holds.
pub type Slot = Arc<OwnedSemaphorePermit>;

impl Slots {
    pub fn new(limits: Limits) -> Self {
        Self {
            running: Arc::new(Semaphore::new(limits.instances.get() as usize)),
            waiting: Semaphore::new(limits.queue as usize),
            patience: Duration::from_secs(limits.handler_wait_seconds.get().into()),
        }
    }

    pub async fn take(&self) -> Result<Slot, Problem> {
        if let Ok(slot) = self.running.clone().try_acquire_owned() {
            return Ok(Arc::new(slot));
        }
        let overloaded = || {
            Code::Overloaded.because("this container has too many requests inside handlers (limits.instances); try again shortly")
        };
        let _place = self.waiting.try_acquire().map_err(|_| overloaded())?;
        match Box::pin(tokio::time::timeout(self.patience, self.running.clone().acquire_owned()))
            .await
        {
            Ok(Ok(slot)) => Ok(Arc::new(slot)),
            _ => Err(overloaded()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_waits_in_a_bounded_queue_for_a_bounded_time() {
        let slots =
            Slots::new(Limits { instances: NonZeroU32::MIN, queue: 1, ..Limits::default() });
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
