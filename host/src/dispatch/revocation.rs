//! Stops a request that a later change of policy has overtaken.
//!
//! A swap lets running requests finish. A lockdown does not: it stops what has not left yet, and ends
//! WebSockets and unfinished uploads. Downloads finish either way.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use outbound_message::{Body, BodyError, Code, Problem, Request};
use outbound_policy::{Binding, Choice, Destination, Facts, Listing};

use super::Operation;
use crate::container::Snapshot;
use crate::handlers::stock;
use crate::history::Trace;

/// A request on its way out, and what it takes to stop it.
#[derive(Clone)]
pub struct Departure {
    pub(super) operation: Arc<Operation>,
    pub(super) destination: Destination,
    /// A side request is bound by `deniedHosts`, but not by `allowedHosts`.
    pub(super) is_side: bool,
    /// The operation's, or a side request's own.
    pub(super) trace: Arc<Trace>,
    pub(super) can_lapse: bool,
}

impl Departure {
    pub(super) fn new(
        trace: Arc<Trace>,
        operation: Arc<Operation>,
        request: &Request,
        is_side: bool,
    ) -> Self {
        Self {
            operation,
            destination: request.origin.destination.clone(),
            is_side,
            trace,
            can_lapse: true,
        }
    }

    pub fn check(&self) -> Result<(), Problem> {
        match self.can_lapse && self.operation.trace.lapse.initialized() {
            true => Err(lapsed()),
            false => self.check_under(&self.operation.container.current()),
        }
    }

    /// Returns when the request is no longer allowed.
    pub async fn revoked(self) -> Problem {
        tokio::select! {
            problem = self.operation.container.until(|snapshot| self.check_under(snapshot).err()) => problem,
            _ = self.operation.trace.lapse.wait(), if self.can_lapse => lapsed(),
        }
    }

    /// `body`, which fails from then on.
    pub(super) fn guard(&self, body: Body) -> Body {
        Body::stream(Upload {
            body,
            length: 0,
            departure: self.clone(),
            revoked: Some(Box::pin(self.clone().revoked())),
        })
    }

    fn check_under(&self, current: &Snapshot) -> Result<(), Problem> {
        self.operation.container.check_open(current)?;
        let Operation { snapshot, known_version, first, .. } = &*self.operation;
        if current.policy_version == known_version.load(Relaxed)
            || first.action.is_some() && !self.is_side
        {
            return Ok(());
        }
        let (destination, policy) = (&first.destination, &current.policy);
        let facts = Facts {
            destination,
            method: first.method.as_str(),
            path: first.target.path(),
            action: first.action.as_deref(),
        };
        let ran_under = |binding: &Binding| matches!(snapshot.policy.choose(facts), Choice::Handler(old) if old.binding == *binding);
        let is_chosen = match policy.choose(facts) {
            Choice::Handler(rule) => stock::allows(&rule.binding, destination)
                .unwrap_or_else(|| !rule.exclusive || ran_under(&rule.binding)),
            Choice::Forward => true,
            Choice::Ambiguous(_) | Choice::Deny => false,
        };
        let is_listed = match policy.listing(&self.destination) {
            Listing::Passes => true,
            Listing::NotAllowed => self.is_side,
            Listing::Denied(_) => false,
        };
        match is_chosen
            && is_listed
            && (first.action.is_some() || policy.listing(destination) == Listing::Passes)
        {
            true => Ok(()),
            false => Err(Code::Revoked
                .because("the container's policy changed, and no longer allows this request")),
        }
    }
}

fn lapsed() -> Problem {
    Code::Revoked.because("the container has since done something after which its policy no longer allows this request")
}

struct Upload {
    body: Body,
    length: u64,
    departure: Departure,
    /// None once it has returned.
    revoked: Option<Pin<Box<dyn Future<Output = Problem> + Send>>>,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if self.revoked.as_mut().is_none_or(|revoked| revoked.as_mut().poll(cx).is_ready()) {
            self.revoked = None;
            return Poll::Ready(Some(Err("the upload is no longer allowed".into())));
        }
        let frame = std::task::ready!(Pin::new(&mut self.body).poll_frame(cx));
        // Asked after the read, as what was read may have been written after the revocation.
        if self.departure.check().is_err() {
            return Poll::Ready(Some(Err("the upload is no longer allowed".into())));
        }
        self.length += frame
            .iter()
            .flatten()
            .filter_map(Frame::data_ref)
            .map(|chunk| chunk.len() as u64)
            .sum::<u64>();
        if http_body::Body::is_end_stream(&self.body) {
            self.departure.trace.edit(|entry| entry.bytes = Some(self.length));
        }
        Poll::Ready(frame)
    }

    outbound_message::pass_size_to!(body);
}
