//! A request's side of an approval.

use std::sync::Arc;

use outbound_message::{Code, Problem, Request};
use outbound_wasm::Ask;
use tokio::time::{Instant, timeout_at};

use super::record::{method_of, url_of};
use super::{Approval, ApprovalState, Claim, Record, unstorable};
use crate::container::Container;
use crate::gateway::Gateway;
use crate::history::Trace;
use crate::log::{self, Level};
use crate::random;

/// Of one container. Nobody would read more.
const MAX_PENDING: usize = 64;

impl Container {
    /// Has `trace` claim the approval for `request`, whose digest this is, or else asks for one.
    pub async fn claim_approval(
        &self,
        request: &mut Request,
        digest: String,
        ask: Ask,
        trace: &Trace,
    ) -> Result<(), Problem> {
        let gateway = &self.gateway;
        if !gateway.has_approvers {
            return Err(Code::ApprovalRequired.because(format_args!(
                "this needs a person's approval, as {}, and nobody can give one without `outbound serve` or `--console`", ask.reason
            )));
        }
        let (end, mut changes) = (Instant::now() + ask.wait, gateway.approvals.changed.subscribe());
        let mut awaited: Option<String> = None;
        loop {
            let turn = gateway.approvals.changing.lock().await;
            if self.has_moved() {
                return self.check_open(&self.current());
            }
            let is_withdrawn = |old: &Approval| {
                matches!(old.state, ApprovalState::Revoked | ApprovalState::Expired)
            };
            let withdrawn = awaited.and_then(|id| gateway.approval(&id).ok()).filter(is_withdrawn);
            let approval = match withdrawn.or_else(|| {
                self.living_approvals(|old| (old.digest == digest).then(|| old.clone())).pop()
            }) {
                Some(approval) => approval,
                None => self.ask_for(request, &digest, &ask).await?,
            };
            let id = approval.id;
            trace.edit(|entry| entry.approval = Some(id.clone()));
            match approval.state {
                ApprovalState::Granted if claim(gateway, &id) => {
                    trace.set_claim(Claim { gateway: gateway.clone(), id, digest });
                    return Ok(());
                }
                ApprovalState::Denied | ApprovalState::Revoked => {
                    return Err(Code::ApprovalDenied.because(format_args!(
                        "a person has refused this request (approval {id})"
                    )));
                }
                _ => drop(turn),
            }
            let expiry = Instant::now()
                + (approval.expires_at - gateway.journal.clock.time())
                    .try_into()
                    .unwrap_or_default();
            if approval.state == ApprovalState::Expired
                || Instant::now() >= end
                || timeout_at(end.min(expiry), changes.changed()).await.is_err()
            {
                return Err(Code::ApprovalRequired.because(format_args!(
                    "this needs a person's approval, as {}; ask for approval {id} to be granted, and then send exactly the same request again", ask.reason
)));
            }
            awaited = Some(id);
        }
    }

    /// What `pick` takes of those that are pending, granted or denied.
    fn living_approvals<T>(&self, pick: impl Fn(&Approval) -> Option<T>) -> Vec<T> {
        let records = self.gateway.approvals.records.lock();
        let own = records.values().filter(|record| record.incarnation == self.identity.incarnation);
        let is_living = |record: &&Record| {
            matches!(
                self.gateway.state_of(record),
                ApprovalState::Pending | ApprovalState::Granted | ApprovalState::Denied
            )
        };
        own.filter(is_living).filter_map(|record| pick(&record.shown)).collect()
    }

    async fn ask_for(
        &self,
        request: &mut Request,
        digest: &str,
        ask: &Ask,
    ) -> Result<Approval, Problem> {
        if self.living_approvals(|old| (old.state == ApprovalState::Pending).then_some(())).len()
            >= MAX_PENDING
        {
            return Err(Code::ApprovalRequired.because(format_args!(
                "this needs a person's approval, and {MAX_PENDING} others of this container's are waiting for one; wait for those"
            )));
        }
        let (gateway, held) = (&self.gateway, request.body.held.as_ref());
        let now = gateway.journal.clock.time();
        let shown = Approval {
            id: format!("{:011x}{}", now.unix_timestamp_nanos() / 1_000_000, random::hex::<3>()),
            container: self.id.clone(),
            state: ApprovalState::Pending,
            reason: self.redact(&ask.reason),
            method: self.redact(&method_of(request)),
            url: self.redact(&url_of(request)),
            body_length: held.map_or(0, |held| held.length),
            body_start: held
                .map(|held| self.redact(&String::from_utf8_lossy(&held.start)))
                .unwrap_or_default(),
            digest: digest.to_owned(),
            asked_at: now,
            expires_at: now + ask.valid,
            approver: None,
        };
        let record = Record {
            shown: shown.clone(),
            incarnation: self.identity.incarnation.clone(),
            valid_ms: ask.valid.as_millis().try_into().unwrap_or(u64::MAX),
            token: None,
            boot: gateway.journal.clock.boot.clone(),
            is_claimed: false,
        };
        gateway.store_approval(record).await.map_err(|_| unstorable())?;
        // Without the query, which may hold a credential.
        let url = shown.url.split('?').next().unwrap_or_default();
        let text = format!("{} asks for approval {} of {} {url}", self.id, shown.id, shown.method);
        let (id, method) = (&shown.id, &shown.method);
        log::about(
            &self.id,
            Level::Info,
            format_args!("asks for approval {id} of {method} {url:.200}"),
        );
        if let Some(webhook) = &gateway.approvals.webhook {
            webhook.announce(gateway.clone(), &shown, url, &text);
        }
        Ok(shown)
    }
}

/// Says whether it was free.
fn claim(gateway: &Arc<Gateway>, id: &str) -> bool {
    gateway
        .approvals
        .records
        .lock()
        .get_mut(id)
        .is_some_and(|record| !std::mem::replace(&mut record.is_claimed, true))
}
