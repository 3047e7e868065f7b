//! Approvals: a person's word that one request may go, once.
//!
//! A request claims a granted approval while its handlers decide, and spends it as it leaves. If it is
//! denied in between, the approval is free again.

mod ask;
mod record;
mod signature;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use outbound_history::{Kind, State};
use outbound_message::{Code, Problem};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;

pub use self::record::{Approval, ApprovalState, Record, digest_of};
pub use self::webhook::Webhook;
use crate::container::Container;
use crate::gateway::{Gateway, Principal, Rejection};

/// How long one that has expired can still be looked at, and how many of one container's.
const KEEP: Duration = Duration::from_secs(3600);
const KEPT_ENDED: usize = 256;

pub struct Approvals {
    records: Mutex<BTreeMap<String, Record>>,
    /// Held from the start of a change until it is in force.
    changing: tokio::sync::Mutex<()>,
    changed: watch::Sender<()>,
    webhook: Option<Webhook>,
}

/// A request's hold on a granted approval.
pub struct Claim {
    gateway: Arc<Gateway>,
    id: String,
    pub digest: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Ruling {
    Grant,
    Deny,
    Revoke,
}

impl Approvals {
    pub fn new(stored: Vec<Record>, webhook: Option<Webhook>) -> Self {
        let records = stored.into_iter().map(|record| (record.shown.id.clone(), record)).collect();
        Self {
            records: Mutex::new(records),
            changing: tokio::sync::Mutex::default(),
            changed: watch::Sender::new(()),
            webhook,
        }
    }
}

impl Gateway {
    /// Those of this host, each as it stands now, by ID.
    pub fn approvals(&self) -> Vec<Approval> {
        self.approvals.records.lock().values().map(|record| self.shown(record)).collect()
    }

    /// The first `limit` that are `wanted` after an ID, of all hosts.
    pub async fn find_approvals(
        &self,
        (after, container): (&str, Option<&str>),
        limit: usize,
        wanted: impl Fn(&Approval) -> bool,
    ) -> Result<Vec<Approval>, Rejection> {
        let Some((_, state)) = self.in_fleet() else {
            let is_within = |approval: &Approval| {
                *approval.id > *after && container.is_none_or(|id| id == approval.container)
            };
            return Ok(self
                .approvals()
                .into_iter()
                .filter(is_within)
                .filter(wanted)
                .take(limit)
                .collect());
        };
        let (mut found, mut after) = (Vec::new(), after.to_owned());
        while found.len() < limit {
            let records =
                state.approvals(&after, container).await.map_err(Rejection::unavailable)?;
            let Some(last) = records.last() else { break };
            after.clone_from(&last.shown.id);
            found.extend(records.iter().map(|record| self.shown(record)).filter(&wanted));
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Those of a container that has come to this host.
    pub fn adopt_approvals(&self, records: Vec<Record>) {
        records.into_iter().for_each(|record| self.put_approval(record, &[]));
    }

    /// Those of one that has left it.
    pub async fn forget_approvals(&self, container: &Container) {
        let _turn = self.approvals.changing.lock().await;
        self.approvals.records.lock().retain(|_, record| record.shown.container != container.id);
        self.approvals.changed.send_replace(());
    }

    pub fn approval(&self, id: &str) -> Result<Approval, Rejection> {
        self.approval_record(id).map(|record| self.shown(&record))
    }

    /// `digest`, if the approver gives one, must be that of the request.
    pub async fn rule_on(
        &self,
        id: &str,
        ruling: Ruling,
        digest: Option<&str>,
        approver: &Principal,
    ) -> Result<Approval, Rejection> {
        let _turn = self.approvals.changing.lock().await;
        let mut record = self.approval_record(id)?;
        if digest.is_some_and(|digest| digest != record.shown.digest) {
            return Err(Rejection::Conflict(format!(
                "the approval {id} is for a request with another digest"
            )));
        }
        let (state, outcome, code) = match (self.state_of(&record), ruling) {
            (ApprovalState::Pending, Ruling::Grant) => {
                (ApprovalState::Granted, State::Succeeded, "granted")
            }
            (ApprovalState::Pending | ApprovalState::Granted, Ruling::Deny) => {
                (ApprovalState::Denied, State::Failed, "denied")
            }
            (
                ApprovalState::Pending | ApprovalState::Granted | ApprovalState::Denied,
                Ruling::Revoke,
            ) => (ApprovalState::Revoked, State::Failed, "revoked"),
            (state, _) => {
                return Err(Rejection::Conflict(
                    format!("the approval {id} is already {state:?}").to_lowercase(),
                ));
            }
        };
        let container = self.container(&record.shown.container)?;
        let noting = container.history.note(Kind::Approval, outcome, |entry| {
            (entry.approval, entry.source, entry.code) =
                (Some(id.to_owned()), Some(approver.name.clone()), Some(code.to_owned()));
        });
        // Only a grant needs the audit log to have it first.
        if let Err(problem) = noting.await
            && ruling == Ruling::Grant
        {
            return Err(Rejection::Unwritable(problem.message.clone()));
        }
        record.shown.expires_at =
            self.journal.clock.time() + Duration::from_millis(record.valid_ms);
        (record.shown.state, record.shown.approver, record.token) =
            (state, Some(approver.name.clone()), approver.token.clone());
        if ruling != Ruling::Grant {
            self.put_approval(record.clone(), &[]);
        }
        self.store_approval(record.clone()).await.map(|()| record.shown)
    }

    fn approval_record(&self, id: &str) -> Result<Record, Rejection> {
        self.approvals
            .records
            .lock()
            .get(id)
            .cloned()
            .ok_or_else(|| Rejection::missing("approval", id))
    }

    fn shown(&self, record: &Record) -> Approval {
        Approval { state: self.state_of(record), ..record.shown.clone() }
    }

    fn state_of(&self, record: &Record) -> ApprovalState {
        let (clock, shown) = (&self.journal.clock, &record.shown);
        let is_living =
            self.container(&shown.container).map_or(self.fleet.is_some(), |container| {
                container.identity.incarnation == record.incarnation
            });
        match shown.state {
            ApprovalState::Spent | ApprovalState::Revoked => shown.state,
            _ if clock.time() >= shown.expires_at || clock.boot != record.boot || !is_living => {
                ApprovalState::Expired
            }
            ApprovalState::Granted
                if record.token.as_ref().is_some_and(|token| !self.has_token(token)) =>
            {
                ApprovalState::Revoked
            }
            state => state,
        }
    }

    /// Also drops those that have been over for long. The turn must be held.
    async fn store_approval(&self, record: Record) -> Result<(), Rejection> {
        let dropped: Vec<_> = {
            let (records, now) = (self.approvals.records.lock(), self.journal.clock.time());
            let is_over = |old: &&Record| {
                matches!(
                    self.state_of(old),
                    ApprovalState::Spent | ApprovalState::Revoked | ApprovalState::Expired
                )
            };
            let own = records
                .values()
                .filter(|old| old.incarnation == record.incarnation)
                .filter(is_over);
            // IDs are in order of time.
            let surplus = own.rev().skip(KEPT_ENDED);
            records
                .values()
                .filter(|old| now >= old.shown.expires_at + KEEP)
                .chain(surplus)
                .map(|old| old.shown.id.clone())
                .collect()
        };
        if let Some(state) = &self.state {
            state.put_approval(&record, &dropped).await?;
        }
        self.put_approval(record, &dropped);
        Ok(())
    }

    fn put_approval(&self, record: Record, dropped: &[String]) {
        let mut records = self.approvals.records.lock();
        dropped.iter().for_each(|id| drop(records.remove(id)));
        records.insert(record.shown.id.clone(), record);
        self.approvals.changed.send_replace(());
    }
}

impl Claim {
    /// It is stored as spent by the time this returns.
    pub async fn spend(self) -> Result<(), Problem> {
        let Self { gateway, id, .. } = &self;
        let _turn = gateway.approvals.changing.lock().await;
        let record = gateway
            .approval_record(id)
            .ok()
            .filter(|record| gateway.state_of(record) == ApprovalState::Granted);
        let mut record = record.ok_or_else(|| {
            Code::ApprovalDenied.because(format_args!(
                "the approval {id} expired or was withdrawn before the request left"
            ))
        })?;
        record.shown.state = ApprovalState::Spent;
        gateway.store_approval(record).await.map_err(|_| unstorable())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let approvals = &self.gateway.approvals;
        approvals
            .records
            .lock()
            .get_mut(&self.id)
            .into_iter()
            .for_each(|record| record.is_claimed = false);
        approvals.changed.send_replace(());
    }
}

fn unstorable() -> Problem {
    Code::HistoryUnwritable.because("approvals cannot be stored just now; try again shortly")
}
