//! Expires temporary allowances.

use std::sync::Arc;

use super::{ChangeScope, Container, Snapshot};
use crate::history::SERVER;

impl Container {
    /// The monotonic time that allowances expire by.
    pub fn allowance_time_ms(&self) -> i64 {
        self.services.journal.clock.unix_ms()
    }

    /// Removes expired allowances from the policy. No write is needed, because their expiry times are stored.
    pub(super) fn expire_allowances(&self) {
        self.snapshot.rcu(|old| {
            if old.next_expiry_ms.is_none_or(|end| end > self.allowance_time_ms()) {
                return old.clone();
            }
            let new =
                Snapshot::new(old.settings.clone(), old.version, &old.settings, &self.services);
            let new = new.expect("a policy stays valid with fewer allowances");
            Arc::new(Snapshot {
                lifecycle: old.lifecycle,
                policy_version: old.policy_version,
                ..new
            })
        });
    }

    /// Removes expired allowances from the stored settings too, and records that in the history.
    pub async fn forget_expired_allowances(&self) {
        let now = self.allowance_time_ms();
        let has_ended = |end: &Option<i64>| end.is_some_and(|end| end <= now);
        if self.current().settings.overrides.allowances.values().any(has_ended) {
            let forgetting = self.change(SERVER, ChangeScope::Other, |_, settings| {
                settings.overrides.allowances.retain(|_, end| !has_ended(end));
                Ok(())
            });
            let _ = forgetting.await;
        }
    }
}
