//! The last step of a request that policy has allowed, and the first of its response.

use std::sync::Arc;

use http::{Method, StatusCode};
use http_body::Body as _;
use hyper::ext::ReasonPhrase;
use outbound_message::{Code, Problem, Request, Response};
use outbound_scrub::Scrubber;
use parking_lot::Mutex;

use super::Operation;
use super::revocation::Departure;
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
    pub fn take_from(response: &mut Response) -> Option<Self> {
        response.extensions_mut().remove::<Parcel>()?.0.lock().take()
    }

    fn put_into(self, response: &mut Response) {
        response.extensions_mut().insert(Parcel(Arc::new(Mutex::new(Some(self)))));
    }
}

impl Operation {
    /// Sends the request, unless a lockdown overtakes it.
    pub(super) async fn leave(
        self: Arc<Self>,
        request: Request,
        is_side: bool,
    ) -> Result<Response, Problem> {
        let is_tunnel = self.first.method == Method::CONNECT && !is_side;
        let departure =
            Departure { operation: self, destination: request.origin.destination.clone(), is_side };
        let result = match is_tunnel {
            true => Box::pin(departure.tunnel(request)).await,
            false => departure.send(request).await,
        };
        // An upload that is revoked fails as any broken body does, so the reason is looked up.
        result.map_err(|problem| {
            departure.check().err().unwrap_or(problem).about(&departure.destination)
        })
    }
}

impl Departure {
    async fn send(&self, mut request: Request) -> Result<Response, Problem> {
        let container = &self.operation.container;
        self.check()?;
        if !request.body.is_end_stream() {
            request.body = self.guard(request.body);
        }
        let sent = container.secrets().put_into(&mut request, container).await?;
        if let Some((interims, scrubber)) = request.interims.as_ref().zip(sent.scrubber.clone()) {
            interims.clean_with(move |headers| scrubber.clean_headers(headers));
        }
        let policy = container.current().policy.clone();
        let allowed = || self.check();
        let sending =
            container.gateway.upstream.send(request, &container.connections, &policy, &allowed);
        let mut response = match &sent.scrubber {
            Some(scrubber) => scrub(scrubber, sending.await).await?,
            None => sending.await?,
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            sent.were_refused();
        } else if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some(origin) = upstream::upgraded(&mut response).await
        {
            Switch { origin, departure: self.clone(), scrubber: sent.scrubber }
                .put_into(&mut response);
        }
        Ok(response)
    }

    /// Nothing of the request is sent, so what a handler did to its headers or body has no effect.
    async fn tunnel(&self, request: Request) -> Result<Response, Problem> {
        let Operation { container, first, .. } = &*self.operation;
        if request.method != Method::CONNECT || self.destination != first.destination {
            return Err(Code::NotGranted.because(
                "a handler can let a tunnel pass or deny it, and cannot change where it goes",
            ));
        }
        self.check()?;
        let policy = container.current().policy.clone();
        let origin = container.gateway.upstream.tunnel(&self.destination, &policy).await?;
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
    let reason = response.extensions().get::<ReasonPhrase>();
    if let Some(masked) = reason.and_then(|reason| scrubber.mask(reason.as_bytes())) {
        response
            .extensions_mut()
            .insert(ReasonPhrase::try_from(masked).expect("a star may stand in a reason"));
    }
    scrubber.clean(response).await
}
