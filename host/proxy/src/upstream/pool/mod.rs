//! A container's open connections to origins.
//!
//! Connections are never shared between containers. Each remembers its peer's address, so that it is checked against
//! the current policy on every reuse. The other address checks are the same for the whole server.

pub(super) mod http1;
pub(super) mod http2;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use outbound_budget::{Idle, Wait};
use outbound_message::{Origin, Problem};
use outbound_policy::Policy;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::Protocols;
use crate::budgets::{ConnectionLimit, ConnectionSlot};

const IDLE_PER_ORIGIN: usize = 512;

pub struct Pool {
    origin_pools: Mutex<HashMap<Key, OriginPool>>,
    limit: ConnectionLimit,
}

/// A tunnel or a WebSocket, which is never pooled but still holds a connection slot.
pub(super) struct CountedStream<S> {
    stream: S,
    _slot: Arc<ConnectionSlot>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub origin: Origin,
    pub protocols: Protocols,
    /// Such requests have HTTP/2 connections of their own, which are slower.
    pub has_raw_target: bool,
}

/// The connections for one [`Key`].
#[derive(Clone)]
pub(super) struct OriginPool(Arc<Mutex<Connections>>);

/// Woken when an origin closes an idle connection, or when that connection's slot is needed.
struct IdleWaker(Weak<Mutex<Connections>>, Handle);

struct Connections {
    watch: Waker,
    /// Most recently used last.
    idle: Vec<Pooled<Box<http1::Http1Transport>>>,
    shared: Vec<Pooled<http2::Connection>>,
    is_http1: bool,
    /// Whether the origin has refused a stream with HTTP_1_1_REQUIRED.
    wants_http1: bool,
    dialing: Option<watch::Receiver<()>>,
}

struct Pooled<C> {
    connection: C,
    /// Whether the connection has been idle since the last sweep.
    swept: bool,
}

pub(super) enum Connection {
    Http1(http1::Connection),
    Http2(http2::Connection),
}

pub(super) enum PoolLookup {
    Ready(Connection),
    /// Another request is making a connection that this one may be able to share.
    Dialing(Dialing),
    MustDial(OriginPool, Option<DialLock>),
}

/// While this is held, other requests wait to see whether they can share the new connection.
pub(super) type DialLock = watch::Sender<()>;

pub(super) struct Dialing {
    pub origin_pool: OriginPool,
    done: watch::Receiver<()>,
}

impl Pool {
    pub fn new(limit: ConnectionLimit) -> Self {
        Self { origin_pools: Mutex::default(), limit }
    }

    /// Takes a connection slot. If none is free, idle connections are closed until one is.
    pub async fn acquire_slot(&self) -> Result<ConnectionSlot, Problem> {
        self.limit.take(&Idle::default(), Wait::ForRelease).await
    }

    fn origin_pool(&self, key: &Key) -> OriginPool {
        let mut origin_pools = self.origin_pools.lock();
        origin_pools.get(key).cloned().unwrap_or_else(|| {
            origin_pools.entry(key.clone()).or_insert_with(OriginPool::new).clone()
        })
    }

    /// For a request that needs a new connection. An idle one is closed in exchange, so that they do not pile up.
    pub(super) fn replace_idle(&self, key: &Key) -> PoolLookup {
        let origin_pool = self.origin_pool(key);
        {
            let Connections { idle, shared, .. } = &mut *origin_pool.0.lock();
            match shared.iter().position(|pooled| !pooled.connection.is_busy()) {
                Some(at) => drop(shared.remove(at)),
                None => drop(idle.drain(..idle.len().min(1))),
            }
        }
        PoolLookup::MustDial(origin_pool, None)
    }

    /// An HTTP/2 connection is reused only if its streams have this `window`.
    pub(super) fn find(&self, key: &Key, window: u32, policy: &Policy) -> PoolLookup {
        let origin_pool = self.origin_pool(key);
        let allowed = |peer: Option<SocketAddr>| {
            peer.is_none_or(|peer| policy.denied_address(peer).is_none())
        };
        let mut connections = origin_pool.0.lock();
        connections.wants_http1 |=
            connections.shared.iter().any(|pooled| pooled.connection.wants_http1());
        connections.shared.retain_mut(|pooled| !pooled.connection.is_unusable());
        let has_room = |pooled: &&mut Pooled<http2::Connection>| {
            pooled.connection.has_room(window) && allowed(pooled.connection.peer)
        };
        if let Some(pooled) = connections.shared.iter_mut().find(has_room) {
            pooled.swept = false;
            return PoolLookup::Ready(Connection::Http2(pooled.connection.for_stream()));
        }
        while let Some(at) =
            connections.idle.iter().rposition(|pooled| allowed(pooled.connection.peer))
        {
            let mut transport = connections.idle.remove(at).connection;
            if !transport.is_unusable(&connections.watch) {
                transport.slot.idle.set_busy();
                drop(connections);
                return PoolLookup::Ready(Connection::Http1(http1::Connection {
                    transport,
                    origin_pool,
                }));
            }
        }
        if !key.protocols.has_http2() || connections.is_http1 {
            return PoolLookup::MustDial(origin_pool.clone(), None);
        }
        if let Some(done) = connections.dialing.clone().filter(|done| done.has_changed().is_ok()) {
            return PoolLookup::Dialing(Dialing { origin_pool: origin_pool.clone(), done });
        }
        let (first, done) = watch::channel(());
        connections.dialing = Some(done);
        PoolLookup::MustDial(origin_pool.clone(), Some(first))
    }

    /// Closes the connections that have been idle since the last sweep.
    pub fn sweep(&self) {
        self.origin_pools.lock().retain(|_, origin_pool| {
            let Connections { idle, shared, .. } = &mut *origin_pool.0.lock();
            idle.retain_mut(|pooled| !std::mem::replace(&mut pooled.swept, true));
            shared.retain_mut(|pooled| {
                pooled.connection.is_busy() || !std::mem::replace(&mut pooled.swept, true)
            });
            !idle.is_empty() || !shared.is_empty() || Arc::strong_count(&origin_pool.0) > 1
        });
    }
}

impl Wake for IdleWaker {
    /// Spawns a task, because the caller may hold the pool's lock.
    fn wake(self: Arc<Self>) {
        let Some(origin_pool) = self.0.upgrade() else { return };
        self.1.spawn(async move {
            let Connections { idle, shared, watch, .. } = &mut *origin_pool.lock();
            shared.retain_mut(|pooled| !pooled.connection.is_unusable());
            idle.retain_mut(|pooled| !pooled.connection.is_unusable(watch));
        });
    }
}

impl OriginPool {
    pub fn new() -> Self {
        Self(Arc::new_cyclic(|own| {
            Mutex::new(Connections {
                watch: Arc::new(IdleWaker(own.clone(), Handle::current())).into(),
                idle: Vec::new(),
                shared: Vec::new(),
                is_http1: false,
                wants_http1: false,
                dialing: None,
            })
        }))
    }

    pub fn set_is_http1(&self, is_http1: bool) {
        self.0.lock().is_http1 = is_http1;
    }

    pub fn wants_http1(&self) -> bool {
        self.0.lock().wants_http1
    }

    pub fn watch(&self) -> Waker {
        self.0.lock().watch.clone()
    }

    pub fn keep_idle(&self, mut connection: Box<http1::Http1Transport>) {
        let Connections { idle, watch, .. } = &mut *self.0.lock();
        if idle.len() < IDLE_PER_ORIGIN && !connection.is_unusable(watch) {
            idle.push(Pooled { connection, swept: false });
        }
    }

    pub fn share(&self, connection: http2::Connection) {
        self.0.lock().shared.push(Pooled { connection, swept: false });
    }
}

impl<S> CountedStream<S> {
    pub fn new(stream: S, slot: Arc<ConnectionSlot>) -> Self {
        Self { stream, _slot: slot }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CountedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CountedStream<S> {
    crate::pass_writes::pass_writes_to!(|this| &mut this.stream);
}

impl Dialing {
    /// Waits for the other dial, and returns whether there is now a shared connection to the origin.
    pub async fn ended(mut self) -> bool {
        // Nothing is ever sent: this returns when the sender is dropped.
        let _ = self.done.changed().await;
        !self.origin_pool.0.lock().shared.is_empty()
    }
}
