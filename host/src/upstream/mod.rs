//! The only code that connects out.

mod dial;
mod endings;
mod guard;
mod http1;
mod http2;
mod network;
mod parent;
mod patience;
mod pool;
mod resolve;
mod tls;
mod window;
mod wire;

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use outbound_http1::HeadLimits;
use outbound_message::{Code, Problem, Request, Response};
use outbound_policy::config::UpstreamConfig;
use outbound_policy::{Destination, Invalid, Policy};
use tokio::io::{AsyncRead, AsyncWrite};

use self::dial::Dialer;
use self::endings::{AbruptEnd, EarlyClose, ResetUnlessDone};
pub use self::http1::upgraded;
use self::network::SystemNetwork;
use self::parent::Parent;
use self::patience::Patience;
use self::pool::{Connection, Counted, Found, Home, Key, Place, Turn};
pub use self::pool::{Pool, Protocols};
pub use self::tls::Tls;
use self::window::Window;
use crate::budgets::ConnectionLimit;
use crate::clock::seconds;

/// Connections on which one request is tried, while it is certain that no origin has acted on it.
const ATTEMPTS: usize = 10;

/// Other requests' dials that one waits for before it makes its own.
const TURNS_WAITED: usize = 8;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

/// A connection to an origin, by whatever way.
pub type Stream = Box<dyn Duplex>;

/// Whoever sends a request.
pub trait Sender: Sync {
    /// Whether it may still leave. It is asked before anything is resolved, and again just before the
    /// first byte leaves.
    fn check(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// Some of it may leave from now on.
    fn leaving(&self) {}
}

impl Sender for () {}

/// Answers in the place of every origin, so that nothing is dialled.
pub type StandIn = Box<dyn Fn(Request) -> outbound_wasm::Sending + Send + Sync>;

pub struct Upstream {
    stand_in: Option<StandIn>,
    dialer: Dialer<SystemNetwork>,
    parent: Option<Parent>,
    tls: Tls,
    head_limits: HeadLimits,
    connect_timeout: Duration,
    first_byte_timeout: Duration,
    silence_timeout: Duration,
}

enum Failure {
    /// None of the request was written, or the origin says that it did not act on it.
    NotSent(Box<Request>),
    /// The origin may have acted on the request, so it is never sent again.
    Other(Problem),
}

impl Upstream {
    /// `own` is where the host itself listens.
    pub fn new(
        config: &UpstreamConfig,
        head_limits: HeadLimits,
        own: Vec<SocketAddr>,
        stand_in: Option<StandIn>,
    ) -> Result<Self, Invalid> {
        Ok(Self {
            stand_in,
            head_limits,
            dialer: Dialer::new(config, own, SystemNetwork::new(config)?)?,
            parent: Parent::new(config)?,
            tls: Tls::new(&config.ca_files)?,
            connect_timeout: seconds(config.connect_timeout_seconds),
            first_byte_timeout: seconds(config.first_byte_timeout_seconds),
            silence_timeout: seconds(config.silence_timeout_seconds),
        })
    }

    /// Notes another address on which the host listens.
    pub fn add_own(&self, address: SocketAddr) {
        self.dialer.guard.own.write().push(address);
    }

    /// Sends a request of the host's own. The operator chose where to, so no container's lists count. The
    /// address guard does.
    pub async fn send_own(&self, request: Request) -> Result<Response, Problem> {
        let policy = Policy::new(&Default::default(), &Default::default(), &Default::default());
        self.send(
            request.into(),
            &Pool::new(ConnectionLimit::unlimited()),
            &policy.map_err(|invalid| Code::Upstream.because(invalid))?,
            &(),
        )
        .await
    }

    /// The same without the address guard, for a collector: opening its address to the host by
    /// `allowPrivate` would open it to containers too. Each request has a connection of its own.
    pub async fn send_unguarded(&self, request: Request) -> Result<Response, Problem> {
        let destination = request.origin.destination.clone();
        if self.parent_for(&destination).is_some() {
            return self.send_own(request).await;
        }
        let mut stream: Stream = Box::new(self.dialer.dial_parent(&destination).await?);
        if request.origin.tls {
            stream = Box::new(AbruptEnd(
                self.tls.connect(stream, &destination, Protocols::Http1).await?,
            ));
        }
        let place = Pool::new(ConnectionLimit::unlimited()).place().await?;
        let link = http1::Link::new(stream, None, place, None, self.head_limits);
        http1::Connection { link, home: Home::new() }.exchange(request.into()).await
    }

    /// Sends a request on a connection of `pool`, or on a new one.
    pub async fn send(
        &self,
        mut request: Box<Request>,
        pool: &Pool,
        policy: &Policy,
        sender: &dyn Sender,
    ) -> Result<Response, Problem> {
        if let Some(stand_in) = &self.stand_in {
            sender.leaving();
            return stand_in(*request).await;
        }
        let key =
            Key { protocols: Protocols::for_request(&request), origin: request.origin.clone() };
        let mut patience = Patience::watching(&mut request.body);
        outbound_lanes::keep_in_step().await;
        for _ in 0..ATTEMPTS {
            sender.check()?;
            let window = key.protocols.has_http2().then(Window::reserve);
            let size = window.as_ref().map_or(0, |window| window.size);
            let connection = match pool.find(&key, size, policy) {
                Found::Ready(connection) => connection,
                pending => {
                    // Boxed, to keep the handshake's state out of every request's future.
                    let connection =
                        Box::pin(self.obtain(pending, &key, size, pool, policy)).await?;
                    sender.check()?;
                    connection
                }
            };
            sender.leaving();
            let exchange = pin!(async {
                match (connection, window) {
                    (Connection::Http2(connection), window) => {
                        Box::pin(
                            connection.exchange(request, window.unwrap_or_else(Window::reserve)),
                        )
                        .await
                    }
                    (Connection::Http1(connection), window) => {
                        drop(window);
                        connection.exchange(request).await.map_err(Failure::Other)
                    }
                }
            });
            match patience.await_head(self.first_byte_timeout, exchange).await? {
                Ok(response) => {
                    return Ok(response.map(|body| patience.with(self.silence_timeout, body)));
                }
                Err(Failure::NotSent(returned)) => request = returned,
                Err(Failure::Other(problem)) => return Err(problem),
            }
        }
        Err(Code::Upstream.because(format_args!(
            "{} turns the request away on each connection",
            key.origin.destination
        )))
    }

    /// A connection to `destination`, on which nothing has been said.
    pub async fn tunnel(
        &self,
        destination: &Destination,
        pool: &Pool,
        policy: &Policy,
    ) -> Result<Stream, Problem> {
        let place = pool.place().await?;
        let reaching =
            self.reach(destination, policy, |socket| Box::new(ResetUnlessDone::new(socket)));
        let stream = EarlyClose::new(self.in_time(destination, reaching).await?.0);
        Ok(Box::new(Counted::new(stream, place.into())))
    }

    async fn obtain(
        &self,
        mut found: Found,
        key: &Key,
        window: u32,
        pool: &Pool,
        policy: &Policy,
    ) -> Result<Connection, Problem> {
        let destination = &key.origin.destination;
        // An origin that does not answer would make each request wait for all before it.
        for _ in 0..TURNS_WAITED {
            let Found::Dialing(dialing) = found else { break };
            let is_up = self.in_time(destination, async { Ok(dialing.ended().await) }).await?;
            found = pool.find(key, window, policy);
            if !is_up {
                break;
            }
        }
        let (home, turn) = match found {
            Found::Ready(connection) => return Ok(connection),
            Found::Dialing(dialing) => (dialing.home, None),
            Found::Nothing(home, turn) => (home, turn),
        };
        let place = pool.place().await?;
        self.in_time(destination, self.open(key, home, turn, window, place, policy)).await
    }

    async fn open(
        &self,
        key: &Key,
        home: Home,
        turn: Option<Turn>,
        window: u32,
        place: Place,
        policy: &Policy,
    ) -> Result<Connection, Problem> {
        let destination = &key.origin.destination;
        // Many parents allow CONNECT to port 443 alone, so plain HTTP goes to them as it is.
        let is_plain = !key.origin.tls && key.protocols == Protocols::Http1;
        if let Some(parent) = self.parent_for(destination).filter(|_| is_plain) {
            let peer = self.dialer.guard.check_unresolved(destination, policy)?;
            let stream = parent.dial(&self.dialer, &self.tls).await?;
            let link =
                http1::Link::new(stream, peer, place, Some(parent.clone()), self.head_limits);
            return Ok(Connection::Http1(http1::Connection { link, home }));
        }
        let (mut stream, peer) = self.reach(destination, policy, |socket| Box::new(socket)).await?;
        let mut is_http2 = key.protocols == Protocols::Http2;
        if key.origin.tls {
            let offered = if home.wants_http1() { Protocols::Http1 } else { key.protocols };
            let secured = self.tls.connect(stream, destination, offered).await?;
            is_http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
            stream = Box::new(AbruptEnd(secured));
        }
        home.learn(!is_http2);
        match is_http2 {
            true => http2::open(stream, peer, &home, place, turn, window, self.head_limits)
                .await
                .map(Connection::Http2),
            false => {
                let link = http1::Link::new(stream, peer, place, None, self.head_limits);
                Ok(Connection::Http1(http1::Connection { link, home }))
            }
        }
    }

    /// With the address at its far end, where that is known.
    async fn reach(
        &self,
        destination: &Destination,
        policy: &Policy,
        wrap: fn(tokio::net::TcpStream) -> Stream,
    ) -> Result<(Stream, Option<SocketAddr>), Problem> {
        let Some(parent) = self.parent_for(destination) else {
            let (stream, peer) = self.dialer.dial(destination, policy).await?;
            return Ok((wrap(stream), Some(peer)));
        };
        let peer = self.dialer.guard.check_unresolved(destination, policy)?;
        let stream = parent.dial(&self.dialer, &self.tls).await?;
        Ok((parent.connect(stream, destination, self.head_limits).await?, peer))
    }

    fn parent_for(&self, destination: &Destination) -> Option<&Parent> {
        self.parent
            .as_ref()
            .filter(|parent| parent.serves(destination) && !self.dialer.has_route(destination))
    }

    async fn in_time<T>(
        &self,
        destination: &Destination,
        connecting: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        tokio::time::timeout(self.connect_timeout, connecting).await.unwrap_or_else(|_| {
            Err(Code::Timeout.because(format_args!(
                "no connection to {destination} was made in {} s (upstream.connectTimeoutSeconds)",
                self.connect_timeout.as_secs()
            )))
        })
    }
}

/// For an error of the request's own body.
fn broken_upload(error: &(dyn std::error::Error + 'static)) -> Problem {
    let is_of_client = error.is::<outbound_http1::Error>() || error.is::<h2::Error>();
    (if is_of_client { Code::BadRequest } else { Code::Body })
        .because(format_args!("the request's body is malformed or broke off, and the origin has had the start of it: {error}"))
}

fn failed(error: &dyn std::error::Error) -> Problem {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Code::Upstream.because(format_args!(
        "the exchange with the origin failed, and it may have acted on the request: {}",
        causes.join(": ")
    ))
}
