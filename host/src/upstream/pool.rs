//! A container's open connections to origins.
//!
//! They are never shared between containers, and each remembers its peer: what decides whether an
//! address may be dialled is either fixed for the host or asked again at every reuse.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use outbound_budget::{Idle, Wait};
use outbound_message::{Origin, Problem, Request, framing};
use outbound_policy::Policy;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::{http1, http2};
use crate::budgets::{ConnectionLimit, ConnectionSlot};

const IDLE_PER_ORIGIN: usize = 512;

pub struct Pool {
    homes: Mutex<HashMap<Key, Home>>,
    limit: ConnectionLimit,
}

/// Held for as long as a connection is open.
pub type Place = ConnectionSlot;

/// A tunnel or a WebSocket, which is never pooled but has a place all the same.
pub(super) struct Counted<S> {
    stream: S,
    _place: Arc<Place>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub origin: Origin,
    pub protocols: Protocols,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocols {
    Http1,
    /// HTTP/1.1 that a parent proxy could not pass on, so that it needs a tunnel.
    Http1EndToEnd,
    Http2,
    /// As the origin chooses in the TLS handshake.
    Either,
}

/// The connections of one key.
#[derive(Clone)]
pub(super) struct Home(Arc<Mutex<Connections>>);

/// Woken by an idle connection that its origin has closed, or whose slot is needed.
struct Watch(Weak<Mutex<Connections>>, Handle);

struct Connections {
    watch: Waker,
    /// Most recently used last.
    idle: Vec<Kept<Box<http1::Link>>>,
    shared: Vec<Kept<http2::Connection>>,
    is_http1: bool,
    /// Whether it has turned a stream away for being HTTP/2.
    wants_http1: bool,
    dialing: Option<watch::Receiver<()>>,
}

struct Kept<C> {
    connection: C,
    /// Whether it has been idle since the last sweep.
    swept: bool,
}

pub(super) enum Connection {
    Http1(http1::Connection),
    Http2(http2::Connection),
}

pub(super) enum Found {
    Ready(Connection),
    /// Another request is making a connection that this one may be able to share.
    Dialing(Dialing),
    /// Dial.
    Nothing(Home, Option<Turn>),
}

/// While it is held, other requests wait to see whether they can share the connection being made.
pub(super) type Turn = watch::Sender<()>;

pub(super) struct Dialing {
    pub home: Home,
    done: watch::Receiver<()>,
}

impl Protocols {
    pub fn for_request(request: &Request) -> Self {
        match request.origin.tls {
            _ if request.websocket => Self::Http1EndToEnd,
            true => Self::Either,
            // Without TLS an origin cannot say what it speaks. gRPC needs HTTP/2; all else is safer without.
            false if framing::is_grpc(&request.headers) => Self::Http2,
            // A parent would echo its own credentials in the answer to TRACE.
            false
                if request.target == "*"
                    || request.method.as_str().eq_ignore_ascii_case("TRACE") =>
            {
                Self::Http1EndToEnd
            }
            false => Self::Http1,
        }
    }

    pub(super) fn has_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Either)
    }
}

impl Pool {
    pub fn new(limit: ConnectionLimit) -> Self {
        Self { homes: Mutex::default(), limit }
    }

    /// Where there is none, idle connections are closed until one is free.
    pub async fn place(&self) -> Result<Place, Problem> {
        self.limit.take(&Idle::default(), Wait::ForRelease).await
    }

    /// An HTTP/2 connection must have streams of this `window`.
    pub(super) fn find(&self, key: &Key, window: u32, policy: &Policy) -> Found {
        let home = {
            let mut homes = self.homes.lock();
            homes
                .get(key)
                .cloned()
                .unwrap_or_else(|| homes.entry(key.clone()).or_insert_with(Home::new).clone())
        };
        let allowed = |peer: Option<SocketAddr>| {
            peer.is_none_or(|peer| policy.denied_address(peer).is_none())
        };
        let mut connections = home.0.lock();
        connections.wants_http1 |=
            connections.shared.iter().any(|kept| kept.connection.wants_http1());
        connections.shared.retain_mut(|kept| !kept.connection.is_spent());
        let has_room = |kept: &&mut Kept<http2::Connection>| {
            kept.connection.has_room(window) && allowed(kept.connection.peer)
        };
        if let Some(kept) = connections.shared.iter_mut().find(has_room) {
            kept.swept = false;
            return Found::Ready(Connection::Http2(kept.connection.for_stream()));
        }
        while let Some(at) = connections.idle.iter().rposition(|kept| allowed(kept.connection.peer))
        {
            let mut link = connections.idle.remove(at).connection;
            if !link.is_spent(&connections.watch) {
                link.place.idle.set_busy();
                drop(connections);
                return Found::Ready(Connection::Http1(http1::Connection { link, home }));
            }
        }
        if !key.protocols.has_http2() || connections.is_http1 {
            return Found::Nothing(home.clone(), None);
        }
        if let Some(done) = connections.dialing.clone().filter(|done| done.has_changed().is_ok()) {
            return Found::Dialing(Dialing { home: home.clone(), done });
        }
        let (first, done) = watch::channel(());
        connections.dialing = Some(done);
        Found::Nothing(home.clone(), Some(first))
    }

    /// Closes the connections that have been idle since the last sweep.
    pub fn sweep(&self) {
        self.homes.lock().retain(|_, home| {
            let Connections { idle, shared, .. } = &mut *home.0.lock();
            idle.retain_mut(|kept| !std::mem::replace(&mut kept.swept, true));
            shared.retain_mut(|kept| {
                kept.connection.is_busy() || !std::mem::replace(&mut kept.swept, true)
            });
            !idle.is_empty() || !shared.is_empty() || Arc::strong_count(&home.0) > 1
        });
    }
}

impl Wake for Watch {
    /// In a task, as whoever wakes it may hold a lock.
    fn wake(self: Arc<Self>) {
        let Some(home) = self.0.upgrade() else { return };
        self.1.spawn(async move {
            let Connections { idle, shared, watch, .. } = &mut *home.lock();
            shared.retain_mut(|kept| !kept.connection.is_spent());
            idle.retain_mut(|kept| !kept.connection.is_spent(watch));
        });
    }
}

impl Home {
    pub fn new() -> Self {
        Self(Arc::new_cyclic(|own| {
            Mutex::new(Connections {
                watch: Arc::new(Watch(own.clone(), Handle::current())).into(),
                idle: Vec::new(),
                shared: Vec::new(),
                is_http1: false,
                wants_http1: false,
                dialing: None,
            })
        }))
    }

    pub fn learn(&self, is_http1: bool) {
        self.0.lock().is_http1 = is_http1;
    }

    pub fn wants_http1(&self) -> bool {
        self.0.lock().wants_http1
    }

    pub fn watch(&self) -> Waker {
        self.0.lock().watch.clone()
    }

    pub fn keep_idle(&self, mut connection: Box<http1::Link>) {
        let Connections { idle, watch, .. } = &mut *self.0.lock();
        if idle.len() < IDLE_PER_ORIGIN && !connection.is_spent(watch) {
            idle.push(Kept { connection, swept: false });
        }
    }

    pub fn share(&self, connection: http2::Connection) {
        self.0.lock().shared.push(Kept { connection, swept: false });
    }
}

impl<S> Counted<S> {
    pub fn new(stream: S, place: Arc<Place>) -> Self {
        Self { stream, _place: place }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    crate::pass_writes::pass_writes_to!(|this| &mut this.stream);
}

impl Dialing {
    /// Says whether the origin is known to take connections.
    pub async fn ended(mut self) -> bool {
        // Nothing is ever sent: this returns when the sender is dropped.
        let _ = self.done.changed().await;
        !self.home.0.lock().shared.is_empty()
    }
}
