//! The explicit proxy, for workloads that cannot be captured. The credential is the identity.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method, Uri};
use outbound_budget::{Idle, Wait};
use outbound_http1::After;
use outbound_message::{Body, Code, Problem};
use outbound_policy::Destination;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::http1::{Next, Peer};
use super::inbound::target_of_proxy;
use super::linger::Upload;
use super::{Inbound, Socket, connect};
use crate::budgets::ConnectionSlot;
use crate::container::Container;
use crate::dispatch::Switch;
use crate::gateway::Gateway;

/// How long a connection may go without showing a credential.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);

/// What a connection counts against.
enum Standing {
    Stranger {
        _place: OwnedSemaphorePermit,
    },
    /// The container that last used it.
    Known(ConnectionSlot),
}

type Place = Mutex<Standing>;

struct Client {
    gateway: Arc<Gateway>,
    peer: Peer<Socket>,
    place: Arc<Place>,
    idle: Idle,
    /// The credential and the origin of the last request. Clients repeat both.
    last: Option<(HeaderValue, Origin, Arc<Inbound>)>,
}

type Origin = (Option<http::uri::Scheme>, http::uri::Authority);
type Admitted = (Arc<Inbound>, http::Request<Body>);

/// `place` is one of those for strangers, and is given back at the first good credential.
pub async fn serve_proxy(gateway: Arc<Gateway>, stream: TcpStream, place: OwnedSemaphorePermit) {
    let place = Arc::new(Mutex::new(Standing::Stranger { _place: place }));
    let idle = Idle::default();
    let socket = Socket::new(stream, idle.clone(), place.clone());
    let reset = socket.reset.clone();
    let peer = Peer::new(socket, reset, idle.clone(), gateway.drain.work(), &gateway.limits);
    let mut client = Box::new(Client { gateway, peer, place, idle, last: None });
    // A container that must first be taken from a dead host takes longer.
    let patience = STRANGER_PATIENCE
        + client.gateway.fleet.as_ref().map_or(Duration::ZERO, |fleet| fleet.membership.lease);
    match timeout(patience, client.next()).await {
        Ok(Ok(first)) => client.enter_lane(first),
        Ok(Err(last)) => Box::pin(client.peer.finish(last)).await,
        Err(_) => {}
    }
}

impl Client {
    /// Goes on in the lane of the request's container.
    fn enter_lane(self: Box<Self>, first: Admitted) {
        first.0.container.lane.clone().spawn(self.serve(first)).detach();
    }

    async fn serve(mut self: Box<Self>, (mut inbound, mut request): Admitted) {
        let last = loop {
            let next = match request.method() == Method::CONNECT {
                true => match Box::pin(connect::answer(&mut self.peer.server, &inbound)).await {
                    Ok(switch) => return self.go_inside(inbound, switch),
                    Err(after) => Next::Http(after),
                },
                false => self.peer.answer(&inbound, request).await,
            };
            if !matches!(next, Next::Http(After::Kept)) {
                break next;
            }
            (inbound, request) = match self.next().await {
                Ok(next) if next.0.container.lane.is_current() => next,
                Ok(next) => return self.enter_lane(next),
                Err(last) => break last,
            };
        };
        Box::pin(self.peer.finish(last)).await;
    }

    /// The next request that has a good credential. Those before it are refused.
    async fn next(&mut self) -> Result<Admitted, Next> {
        loop {
            let next = match poll_fn(|cx| self.peer.poll_request(cx)).await {
                Ok(request) => {
                    match self.admit(request.method(), request.uri(), request.headers()).await {
                        Ok(inbound) => return Ok((inbound, request)),
                        Err(problem) => {
                            drop(Upload::new(request.into_body()));
                            self.peer.refuse(&problem, true).await
                        }
                    }
                }
                Err(Some(problem)) => self.peer.refuse(&problem, false).await,
                Err(None) => Next::Http(After::Ended),
            };
            if !matches!(next, Next::Http(After::Kept)) {
                return Err(next);
            }
        }
    }

    /// Every request is authenticated, as a client may share one connection between credentials.
    async fn admit(
        &mut self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Result<Arc<Inbound>, Problem> {
        let is_connect = method == Method::CONNECT;
        let (authority, tls) = target_of_proxy(method, uri).ok_or_else(|| {
            Code::BadRequest.because(
                "this is a proxy: send CONNECT, or a request with a whole http or https URL",
            )
        })?;
        let credential = headers.get(PROXY_AUTHORIZATION).ok_or_else(challenge)?;
        if let Some((known, (scheme, host), inbound)) = self.last.take()
            && !is_connect
            && (&known, scheme.as_ref(), host.as_str())
                == (credential, uri.scheme(), authority.as_str())
            && !inbound.container.current().condition.is_gone()
        {
            return Ok(self.last.insert((known, (scheme, host), inbound)).2.clone());
        }
        let container = authenticate(&self.gateway, credential).await?;
        let destination =
            Destination::parse(authority.as_str(), if tls || is_connect { 443 } else { 80 });
        let destination = destination.map_err(|error| {
            Code::BadRequest.because(format_args!("the request has a malformed host: {error}"))
        })?;
        take_place(&container, &self.place, &self.idle).await?;
        let mut inbound = Inbound::named(container, destination);
        if tls {
            inbound.enter_tls(None);
        }
        let (inbound, origin) = (Arc::new(inbound), (uri.scheme().cloned(), authority.clone()));
        self.last = (!is_connect).then(|| (credential.clone(), origin, inbound.clone()));
        Ok(inbound)
    }

    fn go_inside(self, inbound: Arc<Inbound>, switch: Option<Switch>) {
        let parts = self.peer.server.into_stream().zip(Arc::into_inner(inbound));
        let Some(((socket, seen), inbound)) = parts else { return };
        // In a task of its own, which holds nothing of this one's.
        outbound_lanes::spawn(connect::serve(inbound, socket, seen, switch)).detach();
    }
}

async fn authenticate(
    gateway: &Arc<Gateway>,
    credential: &HeaderValue,
) -> Result<Arc<Container>, Problem> {
    let decoded = decode(credential).ok_or_else(challenge)?;
    let (id, password) = decoded.split_once(':').ok_or_else(challenge)?;
    let container = match gateway.container(id) {
        Ok(container) if !container.has_moved() => Some(container),
        _ => Box::pin(gateway.fetch_for(id, password)).await.map_err(|why| {
            match gateway.has_lease() {
                true => Code::Moved.because(why),
                false => Code::LeaseLapsed
                    .because("this host has lost touch with its fleet; try again shortly"),
            }
        })?,
    };
    let is_its = |container: &Arc<Container>| {
        let own = container.identity.proxy_password.as_bytes();
        aws_lc_rs::constant_time::verify_slices_are_equal(password.as_bytes(), own).is_ok()
    };
    container.filter(is_its).ok_or_else(challenge)
}

fn decode(credential: &HeaderValue) -> Option<String> {
    let (_, encoded) = credential
        .to_str()
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()
}

fn challenge() -> Problem {
    let mut problem = Code::ProxyCredentials
        .because("the proxy needs the user and password of the container's proxyUrl");
    problem
        .headers
        .push((PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"outbound\"")));
    problem
}

async fn take_place(container: &Container, place: &Place, idle: &Idle) -> Result<(), Problem> {
    if !matches!(&*place.lock(), Standing::Known(slot) if container.clients.has(slot)) {
        let slot = Box::pin(container.clients.take(idle, Wait::ForIdle)).await?;
        *place.lock() = Standing::Known(slot);
    }
    Ok(())
}
