//! The explicit proxy, for workloads that cannot be captured. The credential is the identity.

use std::convert::Infallible;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method};
use hyper::body::Incoming;
use hyper::server::conn::http1::UpgradeableConnection;
use hyper_util::rt::TokioIo;
use outbound_message::{Code, Problem, Response};
use outbound_policy::Destination;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{Inbound, Socket, exchange, http1_server, reply};
use crate::container::{Container, RequestId};
use crate::gateway::Gateway;

/// A connection's place under the limit of the container that last used it.
type Place = Mutex<Option<OwnedSemaphorePermit>>;

pub async fn serve_proxy(gateway: Arc<Gateway>, socket: Socket) {
    let place = Arc::<Place>::default();
    let service = hyper::service::service_fn(|request| {
        let (gateway, place) = (gateway.clone(), place.clone());
        async move {
            let answered = answer(&gateway, place, request).await;
            Ok::<_, Infallible>(
                answered.unwrap_or_else(|problem| reply::explain(&problem, RequestId::random())),
            )
        }
    });
    let connection = http1_server().serve_connection(TokioIo::new(socket), service).with_upgrades();
    let _ = gateway.drain.work().serve(connection, UpgradeableConnection::graceful_shutdown).await;
}

/// Every request is authenticated, as a client may share one connection between credentials.
async fn answer(
    gateway: &Gateway,
    place: Arc<Place>,
    mut request: http::Request<Incoming>,
) -> Result<Response, Problem> {
    let is_tunnel = request.method() == Method::CONNECT;
    let tls = request.uri().scheme_str() == Some("https");
    let authority = request
        .uri()
        .authority()
        .filter(|_| is_tunnel || tls || request.uri().scheme_str() == Some("http"));
    let authority = authority.ok_or_else(|| {
        Code::BadRequest
            .because("this is a proxy: send CONNECT, or a request with a whole http or https URL")
    })?;
    let container = authenticate(gateway, request.headers()).ok_or_else(challenge)?;
    let destination =
        Destination::parse(authority.as_str(), if tls || is_tunnel { 443 } else { 80 });
    let destination = destination.map_err(|error| {
        Code::BadRequest.because(format_args!("the request has a malformed host: {error}"))
    })?;
    take_place(&container, &place)?;

    let mut inbound = Inbound::named(container, destination);
    if !is_tunnel {
        if tls {
            inbound.enter_tls(None);
        }
        return Ok(exchange::exchange(&inbound, request).await);
    }
    // Policy is asked about each request inside, so that a denial is one that the client can read.
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let _place = place;
        if let Some(parts) =
            upgrade.await.ok().and_then(|tunnel| tunnel.downcast::<TokioIo<Socket>>().ok())
        {
            super::serve(inbound, parts.io.into_inner(), &parts.read_buf).await;
        }
    });
    Ok(Response::default())
}

fn authenticate(gateway: &Gateway, headers: &HeaderMap) -> Option<Arc<Container>> {
    let (scheme, encoded) = headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let credentials = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (id, password) =
        credentials.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let container = gateway.container(id).ok()?;
    aws_lc_rs::constant_time::verify_slices_are_equal(
        password.as_bytes(),
        container.identity.proxy_password.as_bytes(),
    )
    .ok()?;
    Some(container)
}

fn challenge() -> Problem {
    let mut problem = Code::ProxyCredentials
        .because("the proxy needs the user and password of the container's proxyUrl");
    problem
        .headers
        .push((PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"outbound\"")));
    problem
}

fn take_place(container: &Container, place: &Place) -> Result<(), Problem> {
    let mut place = place.lock();
    if !place.as_ref().is_some_and(|held| Arc::ptr_eq(held.semaphore(), &container.places)) {
        let full = |_| {
            Code::Overloaded
                .because("this container has too many open connections (limits.connections)")
        };
        *place = Some(container.places.clone().try_acquire_owned().map_err(full)?);
    }
    Ok(())
}
