//! The last step of a request that policy has allowed, and the first of its response.

use std::sync::Arc;

use http::{Method, StatusCode};
use http_body::Body as _;
use outbound_history::Turn;
use outbound_http1::Spelling;
use outbound_message::{Code, Problem, Request, Response};
use outbound_scrub::Scrubber;
use parking_lot::Mutex;

use super::revocation::Departure;
use super::{Operation, held};
use crate::approvals::digest_of;
use crate::history::Trace;
use crate::upstream::{self, Stream};

/// The origin's side of a WebSocket or a tunnel. It travels back in the response, so it ends if a
/// handler drops that.
pub struct Switch {
    pub origin: Stream,
    pub departure: Departure,
    pub scrubber: Option<Scrubber>,
}

#[derive(Clone)]
struct Parcel(Arc<Mutex<Option<Switch>>>);

impl Switch {
    pub fn is_in(response: &Response) -> bool {
        response.extensions().get::<Parcel>().is_some()
    }

    pub fn take_from(response: &mut Response) -> Option<Self> {
        response.extensions_mut().remove::<Parcel>()?.0.lock().take()
    }

    fn put_into(self, response: &mut Response) {
        response.extensions_mut().insert(Parcel(Arc::new(Mutex::new(Some(self)))));
    }
}

impl Operation {
    /// Admits the request and sends it, unless a lockdown overtakes it.
    pub(super) async fn leave(
        self: Arc<Self>,
        mut request: Box<Request>,
    ) -> Result<Response, Problem> {
        if let Some(recheck) = &self.recheck {
            return recheck.note_forward(&request);
        }
        if let Some(approved) = self.trace.claimed_digest() {
            // A handler may have passed the same bytes on in a body of its own.
            Box::pin(held::hold(&mut request.body, &self.container.held_bodies)).await?;
            if Some(approved) != digest_of(&request) {
                return Err(
                    Code::NotGranted.because("a handler changed the request after it was approved")
                );
            }
        }
        if request.origin.destination != self.first.origin.destination {
            self.trace.edit(|entry| entry.sent_to = Some(request.origin.to_string()));
        }
        let departure = Departure::new(self.trace.clone(), self, &request, false);
        departure.allowed().await?;
        departure.trace.admit(None).await?;
        departure.carry_out(request).await
    }

    /// The same for a handler's side request, which is an operation of its own.
    pub(super) async fn fetch(
        self: Arc<Self>,
        request: Box<Request>,
        allowed: Result<(), Problem>,
        turn: Turn,
    ) -> Result<Response, Problem> {
        if let Some(rehearsal) = &self.rehearsal {
            return Err(rehearsal.miss("a side request"));
        }
        let (trace, hold) = Trace::begin(
            &self.container,
            self.container.next_request_id().to_string(),
            &request,
            true,
        );
        trace.edit(|entry| entry.handlers.push(turn));
        let sending = async {
            allowed?;
            let mut departure = Departure::new(trace, self, &request, true);
            departure.check()?;
            // It may be the very read that its request is allowed only in the absence of.
            departure.can_lapse =
                !departure.trace.admit(Some(&departure.operation.trace.lapse)).await?;
            departure.carry_out(request).await
        };
        hold.release(sending.await).await
    }
}

impl upstream::Sender for Departure {
    fn check(&self) -> Result<(), Problem> {
        Departure::check(self)
    }

    fn leaving(&self) {
        self.trace.set_sending();
    }
}

impl Departure {
    async fn carry_out(&self, request: Box<Request>) -> Result<Response, Problem> {
        let Operation { first, rehearsal, .. } = &*self.operation;
        let result = match rehearsal {
            Some(rehearsal) => Box::pin(rehearsal.stand_in(&self.trace)).await,
            None if self.is_side => self.send(request).await,
            None if first.action.is_some() => self.check().map(|()| super::actions::go_ahead()),
            None if first.method == Method::CONNECT => Box::pin(self.tunnel(request)).await,
            None => self.send(request).await,
        };
        // An upload that is revoked fails as any broken body does, so the reason is looked up.
        result.map_err(|problem| self.check().err().unwrap_or(problem).about(&self.destination))
    }

    async fn send(&self, mut request: Box<Request>) -> Result<Response, Problem> {
        let container = &self.operation.container;
        self.check()?;
        if !request.body.is_end_stream() {
            request.body = self.guard(request.body);
        }
        let sent = container
            .secrets()
            .put_into(&mut request, &self.operation.credentials, container)
            .await?;
        let target =
            sent.scrubber.is_some().then(|| (request.method.clone(), request.target.clone()));
        if let Some((interims, scrubber)) = request.interims.as_ref().zip(sent.scrubber.clone()) {
            interims.clean_with(move |headers| scrubber.clean_headers(headers));
        }
        let policy = container.current().policy.clone();

        let result =
            container.gateway.upstream.send(request, &container.connections, &policy, self).await;
        result.iter().for_each(|response| self.trace.set_answered(response.status()));
        let mut response = match &sent.scrubber {
            Some(scrubber) => scrub(scrubber, result).await?,
            None => result?,
        };
        if let Some(target) = target.filter(|_| !self.is_side) {
            container
                .secrets()
                .note_issued(&mut response, &self.destination, &target, sent.had_secret())
                .await?;
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            sent.were_refused();
        } else if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some(origin) = upstream::upgraded(&mut response)
        {
            Switch { origin, departure: self.clone(), scrubber: sent.scrubber }
                .put_into(&mut response);
        }
        Ok(response)
    }

    /// Nothing of the request is sent, so what a handler did to its headers or body has no effect.
    async fn tunnel(&self, request: Box<Request>) -> Result<Response, Problem> {
        let Operation { container, first, .. } = &*self.operation;
        if request.method != Method::CONNECT || self.destination != first.origin.destination {
            return Err(Code::NotGranted.because(
                "a handler can let a tunnel pass or deny it, and cannot change where it goes",
            ));
        }
        self.check()?;
        let policy = container.current().policy.clone();
        let origin = container
            .gateway
            .upstream
            .tunnel(&self.destination, &container.connections, &policy)
            .await?;
        self.trace.set_answered(StatusCode::OK);
        let mut response = Response::default();
        Switch { origin, departure: self.clone(), scrubber: None }.put_into(&mut response);
        Ok(response)
    }
}

/// A failure's message may quote the origin too.
async fn scrub(
    scrubber: &Scrubber,
    result: Result<Response, Problem>,
) -> Result<Response, Problem> {
    let mut response = result.map_err(|mut problem| {
        if let Some(masked) = scrubber.mask(problem.message.as_bytes()) {
            problem.message = String::from_utf8_lossy(&masked).into_owned();
        }
        problem
    })?;
    if let Some(Spelling { reason: Some(reason), .. }) = response.extensions_mut().get_mut() {
        scrubber.mask(reason).into_iter().for_each(|masked| *reason = masked.into());
    }
    scrubber.clean(response).await
}
