//! Ties the reuse of connections to origins to the client's own.
//!
//! An origin may close an idle connection just as a request is sent on it. A client runs that risk only when it reuses
//! a connection, and then has its own rules for a retry. A request that the server may not repeat is treated alike.

use std::sync::Arc;

use parking_lot::Mutex;

/// The connection that a request arrived on.
#[derive(Clone, Default)]
pub enum ClientConnection {
    /// The server or a handler made the request.
    #[default]
    None,
    New,
    Reused {
        is_http2: bool,
        interruption: Arc<Mutex<Option<Interruption>>>,
    },
}

/// How a reused connection to an origin ended a request before any response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interruption {
    /// The origin may have acted on the request.
    Closed,
    /// The origin said that it did not act on the request.
    Refused,
}

impl ClientConnection {
    pub fn reused(version: http::Version) -> Self {
        Self::Reused { is_http2: version == http::Version::HTTP_2, interruption: Arc::default() }
    }

    pub fn set_interruption(&self, interruption: Interruption) {
        if let Self::Reused { interruption: slot, .. } = self {
            *slot.lock() = Some(interruption);
        }
    }

    /// What to pass on to the client in place of `response`. A handler's own response to the failure is kept.
    pub fn take_interruption(&self, response: &crate::Response) -> Option<Interruption> {
        let Self::Reused { interruption: slot, .. } = self else { return None };
        slot.lock().take().filter(|_| response.status() == http::StatusCode::BAD_GATEWAY)
    }
}
