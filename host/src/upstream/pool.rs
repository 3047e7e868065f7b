//! A container's open connections to origins.
//!
//! They are never shared between containers, and each remembers its peer: what decides whether an
//! address may be dialled is either fixed for the host or asked again at every reuse.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::header::CONTENT_TYPE;
use hyper::client::conn::{http1, http2};
use outbound_message::{Body, Origin, Request};
use outbound_policy::Policy;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::connection::Connection;

/// Streams on one HTTP/2 connection, unless its origin allows fewer: the least that RFC 9113 advises a server to allow. More would
/// wait behind streams that may never end.
const STREAMS_PER_CONNECTION: usize = 100;
const IDLE_PER_ORIGIN: usize = 512;

#[derive(Default)]
pub struct Pool(Mutex<HashMap<Key, Home>>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub origin: Origin,
    pub protocols: Protocols,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocols {
    Http1,
    Http2,
    /// As the origin chooses in the TLS handshake.
    Either,
}

/// The connections of one key.
#[derive(Clone, Default)]
pub(super) struct Home(Arc<Mutex<Connections>>);

#[derive(Default)]
struct Connections {
    /// Most recently used last.
    idle: Vec<Kept<http1::SendRequest<Body>>>,
    shared: Vec<Kept<(http2::SendRequest<Body>, StreamCount)>>,
    is_http1: bool,
    dialing: Option<watch::Receiver<()>>,
}

struct Kept<S> {
    sender: S,
    peer: SocketAddr,
    /// Whether it has been idle since the last sweep.
    swept: bool,
}

/// How many streams the origin allows. Each stream holds a clone, which counts it.
pub(super) type StreamCount = Arc<AtomicUsize>;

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
        let is_grpc = |value: &http::HeaderValue| {
            value == "application/grpc" || value.as_bytes().starts_with(b"application/grpc+")
        };
        match request.origin.tls {
            _ if request.websocket => Self::Http1,
            true => Self::Either,
            // Without TLS an origin cannot say what it speaks. gRPC needs HTTP/2; all else is safer without.
            false if request.headers.get(CONTENT_TYPE).is_some_and(is_grpc) => Self::Http2,
            false => Self::Http1,
        }
    }
}

impl Pool {
    pub(super) fn find(&self, key: &Key, policy: &Policy) -> Found {
        let home = {
            let mut homes = self.0.lock();
            homes.get(key).cloned().unwrap_or_else(|| homes.entry(key.clone()).or_default().clone())
        };
        let allowed = |peer| policy.denied_address(peer).is_none();
        let mut connections = home.0.lock();
        let has_room = |(sender, streams): &(http2::SendRequest<Body>, StreamCount)| {
            !sender.is_closed()
                && Arc::strong_count(streams) <= STREAMS_PER_CONNECTION.min(streams.load(Relaxed))
        };
        if let Some(kept) =
            connections.shared.iter_mut().find(|kept| has_room(&kept.sender) && allowed(kept.peer))
        {
            kept.swept = false;
            let (sender, streams) = kept.sender.clone();
            return Found::Ready(Connection::Http2 { sender, streams });
        }
        if let Some(at) =
            connections.idle.iter().rposition(|kept| kept.sender.is_ready() && allowed(kept.peer))
        {
            let Kept { sender, peer, .. } = connections.idle.remove(at);
            drop(connections);
            return Found::Ready(Connection::Http1 { sender, peer, home });
        }
        connections.idle.retain(|kept| !kept.sender.is_closed());
        connections.shared.retain(|kept| !kept.sender.0.is_closed());
        if key.protocols == Protocols::Http1 || connections.is_http1 {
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
        self.0.lock().retain(|_, home| {
            let Connections { idle, shared, .. } = &mut *home.0.lock();
            idle.retain_mut(|kept| !std::mem::replace(&mut kept.swept, true));
            shared.retain_mut(|kept| {
                Arc::strong_count(&kept.sender.1) > 1 || !std::mem::replace(&mut kept.swept, true)
            });
            !idle.is_empty() || !shared.is_empty() || Arc::strong_count(&home.0) > 1
        });
    }
}

impl Home {
    pub fn learn(&self, is_http1: bool) {
        self.0.lock().is_http1 = is_http1;
    }

    pub fn keep_idle(&self, sender: http1::SendRequest<Body>, peer: SocketAddr) {
        let idle = &mut self.0.lock().idle;
        if idle.len() < IDLE_PER_ORIGIN && !sender.is_closed() {
            idle.push(Kept { sender, peer, swept: false });
        }
    }

    pub fn share(&self, sender: http2::SendRequest<Body>, streams: StreamCount, peer: SocketAddr) {
        self.0.lock().shared.push(Kept { sender: (sender, streams), peer, swept: false });
    }
}

impl Dialing {
    /// Says whether the origin is known to take connections.
    pub async fn ended(mut self) -> bool {
        // Nothing is ever sent: this returns when the sender is dropped.
        let _ = self.done.changed().await;
        !self.home.0.lock().shared.is_empty()
    }
}
