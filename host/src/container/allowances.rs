//! Ends the allowances that were given for a while.

use super::{Condition, Container};
use crate::gateway::Rejection;

impl Container {
    /// The time by which allowances end. It never goes back.
    pub fn allowance_time_ms(&self) -> i64 {
        (self.gateway.journal.clock.time().unix_timestamp_nanos() / 1_000_000) as i64
    }

    /// If that cannot be stored the container is blocked, so none outlasts its time.
    pub async fn end_allowances(&self) {
        let now = self.allowance_time_ms();
        let is_over = |end: &Option<i64>| end.is_some_and(|end| end <= now);
        if !self.current().settings.overrides.allowances.values().any(is_over) {
            return;
        }
        let ending = self.change("host", |old, settings| {
            settings.overrides.allowances.retain(|_, end| !is_over(end));
            // A block is not the host's to lift.
            (old.condition == Condition::Open).then_some(()).ok_or(Rejection::Precondition)
        });
        let _ = ending.await;
    }
}
