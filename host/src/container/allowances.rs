//! Ends the allowances that were given for a while.

use std::sync::Arc;

use super::{Container, Part, Snapshot};
use crate::history::SERVER;

impl Container {
    /// The time by which allowances end. It never goes back.
    pub fn allowance_time_ms(&self) -> i64 {
        self.gateway.journal.clock.unix_ms()
    }

    /// Takes those that are over out of the policy. That needs no write, as their ends are stored with them.
    pub(super) fn expire_allowances(&self) {
        self.snapshot.rcu(|old| {
            if old.next_expiry_ms.is_none_or(|end| end > self.allowance_time_ms()) {
                return old.clone();
            }
            let new =
                Snapshot::new(old.settings.clone(), old.version, &old.settings, &self.gateway);
            let new = new.expect("a policy stays valid with fewer allowances");
            Arc::new(Snapshot {
                condition: old.condition,
                policy_version: old.policy_version,
                ..new
            })
        });
    }

    /// Takes them out of the settings too, and notes that in the history.
    pub async fn forget_expired_allowances(&self) {
        let now = self.allowance_time_ms();
        let is_over = |end: &Option<i64>| end.is_some_and(|end| end <= now);
        if self.current().settings.overrides.allowances.values().any(is_over) {
            let forgetting = self.change(SERVER, Part::Other, |_, settings| {
                settings.overrides.allowances.retain(|_, end| !is_over(end));
                Ok(())
            });
            let _ = forgetting.await;
        }
    }
}
