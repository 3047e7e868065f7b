//! Stops a request that a later change of policy has overtaken.
//!
//! A request that is sent in one piece finishes under the policy that it began with, unless the lists or an
//! exclusive catch-all stop it before it has left. A flow, which goes on sending, is judged again by every change.

use std::pin::Pin;
use std::sync::Arc;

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
    /// Whether it is a WebSocket, a tunnel or an upload, or has waited for an approval.
    is_flow: bool,
}

impl Departure {
    pub(super) fn new(
        trace: Arc<Trace>,
        operation: Arc<Operation>,
        request: &Request,
        is_side: bool,
    ) -> Self {
        let is_open_ended = request.websocket
            || request.method == http::Method::CONNECT
            || !request.body.is_whole()
            || operation.first.was_unfinished && !is_side;
        let is_flow = (is_open_ended || trace.claimed_digest().is_some())
            && operation.first.action.is_none()
            && operation.recheck.is_none();
        Self {
            is_flow,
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

    /// The same, after judging a flow again if that is due.
    pub async fn allowed(&self) -> Result<(), Problem> {
        while self.check().map(|()| self.needs_judging())? {
            Box::pin(self.operation.judge_again(&self.destination)).await;
        }
        Ok(())
    }

    /// Returns when the request is no longer allowed.
    pub async fn revoked(self) -> Problem {
        let overtaken = async {
            loop {
                let is_due = |snapshot: &Snapshot| {
                    (self.check_under(snapshot).is_err() || self.needs_judging()).then_some(())
                };
                self.operation.container.until(is_due).await;
                if let Err(problem) = self.allowed().await {
                    return problem;
                }
            }
        };
        tokio::select! {
            problem = overtaken => problem,
            _ = self.operation.trace.lapse.wait(), if self.can_lapse => lapsed(),
        }
    }

    fn needs_judging(&self) -> bool {
        self.is_flow && !self.operation.is_judged()
    }

    /// `body`, which fails from then on.
    pub(super) fn guard(&self, body: Body) -> Body {
        Body::stream(Upload {
            body,
            length: 0,
            departure: self.clone(),
            revoked: Some(Box::pin(self.clone().revoked())),
            judging: None,
        })
    }

    fn check_under(&self, current: &Snapshot) -> Result<(), Problem> {
        self.operation.container.check_open(current)?;
        let Operation { snapshot, first, judgement, .. } = &*self.operation;
        judgement.check()?;
        if self.operation.is_current(current) || first.action.is_some() && !self.is_side {
            return Ok(());
        }
        let (destination, policy) = (&first.origin.destination, &current.policy);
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
    /// While it is judged again.
    judging: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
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
        let frame = loop {
            if let Some(judging) = &mut self.judging {
                std::task::ready!(judging.as_mut().poll(cx));
                self.judging = None;
            }
            let frame = std::task::ready!(Pin::new(&mut self.body).poll_frame(cx));
            // Asked after the read, as what was read may have been written after the change.
            let (needs_judging, allowed) = (self.departure.needs_judging(), self.departure.check());
            if allowed.is_err() {
                return Poll::Ready(Some(Err("the upload is no longer allowed".into())));
            } else if !needs_judging {
                break frame;
            }
            self.body.unread(frame.transpose()?);
            let departure = self.departure.clone();
            self.judging = Some(Box::pin(async move { drop(departure.allowed().await) }));
        };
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
