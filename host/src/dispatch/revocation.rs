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
use outbound_message::{Body, BodyError, Code, Problem};
use outbound_policy::{Binding, Choice, Destination, Facts, Listing};

use super::Operation;
use crate::container::{Condition, Snapshot};
use crate::handlers::stock;

/// A request on its way out, and what it takes to stop it.
#[derive(Clone)]
pub struct Departure {
    pub(super) operation: Arc<Operation>,
    pub(super) destination: Destination,
    /// A side request is bound by `deniedHosts`, but not by `allowedHosts`.
    pub(super) is_side: bool,
}

impl Departure {
    pub(super) fn check(&self) -> Result<(), Problem> {
        self.check_under(&self.operation.container.current())
    }

    /// Returns when the request is no longer allowed.
    pub async fn revoked(self) -> Problem {
        self.operation.container.until(|snapshot| self.check_under(snapshot).err()).await
    }

    /// `body`, which fails from then on.
    pub(super) fn guard(&self, body: Body) -> Body {
        Body::stream(Upload { body, revoked: Some(Box::pin(self.clone().revoked())) })
    }

    fn check_under(&self, current: &Snapshot) -> Result<(), Problem> {
        check_open(current)?;
        let Operation { snapshot, known_version, first, .. } = &*self.operation;
        if current.policy_version == known_version.load(Relaxed) {
            return Ok(());
        }
        let (destination, policy) = (&first.destination, &current.policy);
        let facts = Facts { destination, method: first.method.as_str(), path: first.target.path() };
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
        match is_chosen && is_listed && policy.listing(destination) == Listing::Passes {
            true => Ok(()),
            false => Err(Code::Revoked
                .because("the container's policy changed, and no longer allows this request")),
        }
    }
}

pub(super) fn check_open(snapshot: &Snapshot) -> Result<(), Problem> {
    match snapshot.condition {
        Condition::Open => Ok(()),
        Condition::Blocked => Err(Code::StateUnwritable
            .because("this container is blocked, as a change to its policy could not be stored")),
        Condition::Deleted => Err(Code::Revoked.because("this container has been deleted")),
    }
}

struct Upload {
    body: Body,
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
        Pin::new(&mut self.body).poll_frame(cx)
    }

    outbound_message::pass_size_to!(body);
}
