//! Knows whether more than one lane is at work.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

/// Time is counted in these, so that threads seldom write what others read.
const STEP_MS: u128 = 100;
const STEPS_KEPT: u64 = 10;

pub(crate) struct Company {
    start: Instant,
    /// The lane that last ran, and when.
    lane: AtomicUsize,
    step: AtomicU64,
    /// The step up to which there is company.
    until: AtomicU64,
}

impl Company {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), lane: 0.into(), step: 0.into(), until: 0.into() }
    }

    /// Notes that `lane` runs, and says whether there is company.
    pub(crate) fn note(&self, lane: usize, now: Instant) -> bool {
        let step = ((now - self.start).as_millis() / STEP_MS) as u64;
        let (last, last_step) = (self.lane.load(Relaxed), self.step.load(Relaxed));
        if last != lane {
            self.lane.store(lane, Relaxed);
            if last != 0 && self.until.load(Relaxed) < last_step + STEPS_KEPT {
                self.until.store(last_step + STEPS_KEPT, Relaxed);
            }
        }
        if last_step != step {
            self.step.store(step, Relaxed);
        }
        step < self.until.load(Relaxed)
    }

    /// As of the last note.
    pub(crate) fn is_there(&self) -> bool {
        self.step.load(Relaxed) < self.until.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn it_takes_two_lanes_within_a_second() {
        let company = Company::new();
        let note = |lane, ms| company.note(lane, company.start + Duration::from_millis(ms));
        assert!(!note(1, 0) && !note(1, 500));
        assert!(note(2, 600) && note(2, 1400) && company.is_there());
        assert!(!note(2, 1500) && !company.is_there());
        assert!(!note(1, 9000), "the other had long ended");
    }
}
