//! Detects contention: more than one task queue has run recently.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

/// Time is counted in coarse steps, so that threads rarely write to memory that other threads read.
const STEP_MS: u128 = 100;
const CONTENTION_STEPS: u64 = 10;

pub(crate) struct Contention {
    start: Instant,
    /// The task queue that ran last, and the step in which it ran.
    task_queue: AtomicUsize,
    step: AtomicU64,
    /// The step at which contention ends.
    until: AtomicU64,
}

impl Contention {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), task_queue: 0.into(), step: 0.into(), until: 0.into() }
    }

    /// Records that `task_queue` is running. Returns whether there is contention.
    pub(crate) fn record(&self, task_queue: usize, now: Instant) -> bool {
        let step = ((now - self.start).as_millis() / STEP_MS) as u64;
        let (last, last_step) = (self.task_queue.load(Relaxed), self.step.load(Relaxed));
        if last != task_queue {
            self.task_queue.store(task_queue, Relaxed);
            if last != 0 && self.until.load(Relaxed) < last_step + CONTENTION_STEPS {
                self.until.store(last_step + CONTENTION_STEPS, Relaxed);
            }
        }
        if last_step != step {
            self.step.store(step, Relaxed);
        }
        step < self.until.load(Relaxed)
    }

    /// Whether there was contention at the last call of `record`.
    pub(crate) fn is_contended(&self) -> bool {
        self.step.load(Relaxed) < self.until.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn contention_needs_two_queues_within_a_second() {
        let contention = Contention::new();
        let record = |task_queue, ms| {
            contention.record(task_queue, contention.start + Duration::from_millis(ms))
        };
        assert!(!record(1, 0) && !record(1, 500));
        assert!(record(2, 600) && record(2, 1400) && contention.is_contended());
        assert!(!record(2, 1500) && !contention.is_contended());
        assert!(!record(1, 9000), "the other queue last ran long ago");
    }
}
