//! The explicit proxy, for workloads that cannot be captured. The credential is the identity.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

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
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::http1::{self, Peer};
use super::{Inbound, Sniffed, Socket, reply, tunnel};
use crate::container::{Container, RequestId};
use crate::gateway::Gateway;
use crate::hop::http1::{Carried, Edited};

/// How long a connection may go without showing a credential.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);

/// What a connection counts against.
enum Standing {
    Stranger {
        _place: OwnedSemaphorePermit,
    },
    /// The container that last used it, and the host.
    Known {
        own: OwnedSemaphorePermit,
        _shared: OwnedSemaphorePermit,
    },
}

type Place = Mutex<Standing>;

/// `place` is one of those for strangers, and is given back at the first good credential.
pub async fn serve_proxy(gateway: Arc<Gateway>, stream: TcpStream, place: OwnedSemaphorePermit) {
    let place = Arc::new(Mutex::new(Standing::Stranger { _place: place }));
    let socket = Socket::new(stream, place.clone());
    let (reset, (socket, editor)) = (socket.reset.clone(), Edited::new(socket));
    let peer = Arc::new(Peer { editor, reset });
    let service = hyper::service::service_fn(|request| {
        let (gateway, place, peer) = (gateway.clone(), place.clone(), peer.clone());
        async move {
            let answered = answer(&gateway, &peer, place, request).await;
            Ok::<_, Infallible>(answered.unwrap_or_else(|problem| {
                peer.editor.carry_response(reply::explain(&problem, RequestId::random()))
            }))
        }
    });
    let connection =
        http1::builder().serve_connection(TokioIo::new(socket), service).with_upgrades();
    let stays_a_stranger = async {
        tokio::time::sleep(STRANGER_PATIENCE).await;
        if matches!(*place.lock(), Standing::Known { .. }) {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = gateway.drain.work().serve(connection, UpgradeableConnection::graceful_shutdown) => {}
        () = stays_a_stranger => {}
    }
}

/// Every request is authenticated, as a client may share one connection between credentials.
async fn answer(
    gateway: &Gateway,
    peer: &Peer,
    place: Arc<Place>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Carried>, Problem> {
    let is_connect = request.method() == Method::CONNECT;
    let tls = request.uri().scheme_str() == Some("https");
    let authority = request
        .uri()
        .authority()
        .filter(|_| is_connect || tls || request.uri().scheme_str() == Some("http"));
    let authority = authority.ok_or_else(|| {
        Code::BadRequest
            .because("this is a proxy: send CONNECT, or a request with a whole http or https URL")
    })?;
    let container = authenticate(gateway, request.headers()).ok_or_else(challenge)?;
    let destination =
        Destination::parse(authority.as_str(), if tls || is_connect { 443 } else { 80 });
    let destination = destination.map_err(|error| {
        Code::BadRequest.because(format_args!("the request has a malformed host: {error}"))
    })?;
    take_place(&container, &place)?;

    let mut inbound = Inbound::named(container, destination);
    if !is_connect {
        if tls {
            inbound.enter_tls(None);
        }
        return Ok(peer.answer(&inbound, request).await);
    }
    Ok(peer.editor.carry_response(Box::pin(connect(inbound, request)).await))
}

/// Unless it is a tunnel, policy is asked about each request inside, so that a denial is one that
/// the client can read.
async fn connect(inbound: Inbound, request: http::Request<Incoming>) -> Response {
    let (id, mut switch) = (inbound.container.next_request_id(), None);
    if inbound.is_tunnel() {
        match tunnel::open(&inbound, id).await {
            Ok(opened) => switch = Some(opened),
            Err(mut problem) => {
                // The client would take that for an open tunnel.
                problem.reply.take_if(|(status, ..)| status.is_success());
                return reply::explain(&problem, id);
            }
        }
    }
    tokio::spawn(async move {
        let upgraded = hyper::upgrade::on(request).await.ok();
        let Some(parts) = upgraded.and_then(|all| all.downcast::<TokioIo<Edited<Socket>>>().ok())
        else {
            return;
        };
        let socket = parts.io.into_inner().into_inner();
        match switch {
            Some(switch) => {
                socket.reset.arm();
                tunnel::join(&inbound, Sniffed::new(socket, &parts.read_buf), switch).await;
            }
            None => super::serve(inbound, socket, &parts.read_buf).await,
        }
    });
    Response::default()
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
    if !matches!(&*place, Standing::Known { own, .. } if Arc::ptr_eq(own.semaphore(), &container.places))
    {
        let take = |places: &Arc<Semaphore>, limit: &str| {
            places.clone().try_acquire_owned().map_err(|_| {
                Code::Overloaded
                    .because(format_args!("too many connections are open (limits.{limit})"))
            })
        };
        *place = Standing::Known {
            own: take(&container.places, "connections")?,
            _shared: take(&container.gateway.places, "hostConnections")?,
        };
    }
    Ok(())
}
