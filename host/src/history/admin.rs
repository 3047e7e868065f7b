//! The audit log's lines about administration. They are in no container's log.

use outbound_history::{Entry, Kind, State};
use serde_json::Value;

use super::Journal;
use super::journal::Ticket;

/// Who made a change that the server made by itself.
pub const SERVER: &str = "host";

#[derive(Default)]
pub struct AdminChange<'a> {
    pub by: &'a str,
    /// Such as `secret.set`.
    pub action: &'a str,
    /// Empty if it is about no container.
    pub container: &'a str,
    /// Of the handler, the secret or the token.
    pub name: Option<&'a str>,
    /// An object, or null. It never has a secret's value or a binding's params.
    pub details: Value,
}

impl AdminChange<'_> {
    /// Who makes a change with a command that needs no server.
    pub fn this_user() -> String {
        format!("uid:{}", rustix::process::getuid().as_raw())
    }
}

impl Journal {
    /// Returns once the line is stored. If it cannot be now, it is later: the change has been made either way.
    pub async fn audit_and_wait(&self, change: AdminChange<'_>) {
        if self.is_lasting {
            let _ = self.stored(self.audit(change)).await;
        }
    }

    pub fn audit(
        &self,
        AdminChange { by, action, container, name, details }: AdminChange<'_>,
    ) -> Ticket {
        let clock_ms = self.clock.now_ms();
        let entry = Entry {
            time: self.clock.time_of(clock_ms),
            clock_ms,
            state: State::Succeeded,
            action: Some(action.to_owned()),
            path: name.map(str::to_owned),
            source: Some(by.to_owned()),
            attributes: serde_json::from_value(details).ok(),
            ..Entry::new(container.into(), crate::random::hex::<8>(), Kind::Admin)
        };
        self.push_entry(None, entry.into(), Ticket::default())
    }
}
