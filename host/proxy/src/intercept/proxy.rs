//! The explicit proxy, for workloads that cannot be captured. The proxy credential identifies the container.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method, Uri};
use outbound_budget::{Idle, Wait};
use outbound_common::Rejection;
use outbound_http1::AfterResponse;
use outbound_message::{Body, Code, Problem};
use outbound_policy::Destination;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::downstream::target_of_proxy;
use super::http1::{Http1Connection, Next};
use super::linger::DiscardOnDrop;
use super::{Downstream, Socket, connect};
use crate::budgets::ConnectionSlot;
use crate::container::{Container, RequestId};
use crate::dispatch::UpgradedConnection;
use crate::services::Services;

/// How long a connection may stay open without presenting a valid credential.
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Finds the container that a client's proxy credential belongs to.
#[async_trait::async_trait]
pub trait ProxyAuthenticator: Send + Sync {
    /// The returned container may have a different password. The caller checks it.
    async fn find(&self, id: &str, password: &str) -> Result<Option<Arc<Container>>, Rejection>;
    /// The longest that `find` can take, for example when the container must first be taken over from a dead server.
    fn longest_wait(&self) -> Duration;
}

/// The limit that a connection counts against.
enum ConnectionPermit {
    Unauthenticated {
        _permit: OwnedSemaphorePermit,
    },
    /// A slot of the container that last used the connection.
    Authenticated(ConnectionSlot),
}

type SharedPermit = Mutex<ConnectionPermit>;

struct Client {
    services: Arc<Services>,
    credentials: Arc<dyn ProxyAuthenticator>,
    connection: Http1Connection<Socket>,
    permit: Arc<SharedPermit>,
    idle: Idle,
    /// The credential and the origin of the last request. Clients repeat both.
    last: Option<(HeaderValue, SchemeAndAuthority, Arc<Downstream>)>,
}

type SchemeAndAuthority = (Option<http::uri::Scheme>, http::uri::Authority);
type Admitted = (Arc<Downstream>, http::Request<Body>);

/// `permit` counts against the limit on unauthenticated connections, and is released at the first valid credential.
pub async fn serve_proxy(
    services: Arc<Services>,
    credentials: Arc<dyn ProxyAuthenticator>,
    stream: TcpStream,
    permit: OwnedSemaphorePermit,
) {
    let permit = Arc::new(Mutex::new(ConnectionPermit::Unauthenticated { _permit: permit }));
    let idle = Idle::default();
    let socket = Socket::new(stream, idle.clone(), permit.clone());
    let reset = socket.reset.clone();
    let connection =
        Http1Connection::new(socket, reset, idle.clone(), services.drain.guard(), &services.limits);
    let mut client =
        Box::new(Client { services, credentials, connection, permit, idle, last: None });
    let time_limit = AUTHENTICATION_TIMEOUT + client.credentials.longest_wait();
    match timeout(time_limit, client.next()).await {
        Ok(Ok(first)) => client.enter_task_queue(first),
        Ok(Err(last)) => Box::pin(client.connection.finish(last)).await,
        Err(_) => {}
    }
}

impl Client {
    /// Continues in the task queue of the request's container.
    fn enter_task_queue(self: Box<Self>, first: Admitted) {
        first.0.container.task_queue.clone().spawn(self.serve(first)).detach();
    }

    async fn serve(mut self: Box<Self>, (mut downstream, mut request): Admitted) {
        let last = loop {
            let next = match request.method() == Method::CONNECT {
                true => match Box::pin(connect::answer(&mut self.connection.server, &downstream))
                    .await
                {
                    Ok(switch) => return self.serve_after_connect(downstream, switch),
                    Err(after) => Next::Http(after),
                },
                false => self.connection.answer(&downstream, request).await,
            };
            if !matches!(next, Next::Http(AfterResponse::KeepAlive)) {
                break next;
            }
            (downstream, request) = match self.next().await {
                Ok(next) if next.0.container.task_queue.is_current() => next,
                Ok(next) => return self.enter_task_queue(next),
                Err(last) => break last,
            };
        };
        Box::pin(self.connection.finish(last)).await;
    }

    /// Returns the next request that has a valid credential, refusing any before it.
    async fn next(&mut self) -> Result<Admitted, Next> {
        loop {
            let next = match poll_fn(|cx| self.connection.poll_request(cx)).await {
                Ok(request) => {
                    match self.admit(request.method(), request.uri(), request.headers()).await {
                        Ok(downstream) => return Ok((downstream, request)),
                        Err(problem) => {
                            drop(DiscardOnDrop::new(request.into_body()));
                            self.connection.refuse(&problem, RequestId::random(), true).await
                        }
                    }
                }
                Err(Some(problem)) => {
                    // Only an earlier request can tell which container this is.
                    let id = match &self.last {
                        Some((.., downstream)) => downstream.refuse(&problem).await,
                        None => RequestId::random(),
                    };
                    self.connection.refuse(&problem, id, false).await
                }
                Err(None) => Next::Http(AfterResponse::Close),
            };
            if !matches!(next, Next::Http(AfterResponse::KeepAlive)) {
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
    ) -> Result<Arc<Downstream>, Problem> {
        let is_connect = method == Method::CONNECT;
        let (authority, tls) = target_of_proxy(method, uri).ok_or_else(|| {
            Code::BadRequest.because(
                "this is a proxy: send CONNECT, or a request with an absolute http or https URL",
            )
        })?;
        let credential = headers.get(PROXY_AUTHORIZATION).ok_or_else(challenge)?;
        if let Some((known, (scheme, host), downstream)) = self.last.take()
            && !is_connect
            && (&known, scheme.as_ref(), host.as_str())
                == (credential, uri.scheme(), authority.as_str())
            && !downstream.container.current().lifecycle.is_gone()
        {
            return Ok(self.last.insert((known, (scheme, host), downstream)).2.clone());
        }
        let container = authenticate(&self.services, &*self.credentials, credential).await?;
        let destination =
            Destination::parse(authority.as_str(), if tls || is_connect { 443 } else { 80 });
        let destination = destination.map_err(|error| {
            Code::BadRequest.because(format_args!("the request has a malformed host: {error}"))
        })?;
        let mut downstream = Downstream::named(container, destination);
        if tls {
            downstream.enter_tls(None);
        }
        if let Err(problem) = take_slot(&downstream.container, &self.permit, &self.idle).await {
            downstream.refuse(&problem).await;
            return Err(problem);
        }
        let (downstream, origin) =
            (Arc::new(downstream), (uri.scheme().cloned(), authority.clone()));
        self.last = (!is_connect).then(|| (credential.clone(), origin, downstream.clone()));
        Ok(downstream)
    }

    fn serve_after_connect(self, downstream: Arc<Downstream>, switch: Option<UpgradedConnection>) {
        let parts = self.connection.server.into_stream().zip(Arc::into_inner(downstream));
        let Some(((socket, seen), downstream)) = parts else { return };
        // A new task frees the memory of this one.
        outbound_scheduler::spawn(connect::serve(downstream, socket, seen, switch)).detach();
    }
}

async fn authenticate(
    services: &Services,
    credentials: &dyn ProxyAuthenticator,
    credential: &HeaderValue,
) -> Result<Arc<Container>, Problem> {
    let decoded = decode(credential).ok_or_else(challenge)?;
    let (id, password) = decoded.split_once(':').ok_or_else(challenge)?;
    let container =
        credentials.find(id, password).await.map_err(|why| match services.lease.is_held() {
            true => Code::ContainerMoved.because(why),
            false => Code::LeaseExpired
                .because("this server has lost contact with its fleet; try again shortly"),
        })?;
    let has_password = |container: &Arc<Container>| {
        let own = container.identity.proxy_password.as_bytes();
        aws_lc_rs::constant_time::verify_slices_are_equal(password.as_bytes(), own).is_ok()
    };
    container.filter(has_password).ok_or_else(challenge)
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

async fn take_slot(
    container: &Container,
    permit: &SharedPermit,
    idle: &Idle,
) -> Result<(), Problem> {
    if !matches!(&*permit.lock(), ConnectionPermit::Authenticated(slot) if container.clients.has(slot))
    {
        let slot = Box::pin(container.clients.take(idle, Wait::ForIdle)).await?;
        *permit.lock() = ConnectionPermit::Authenticated(slot);
    }
    Ok(())
}
