//! A server in a fleet may decide requests only while it holds its lease.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use outbound_common::Rejection;
use outbound_common::steady_clock::Uptime;

pub struct Lease {
    /// `None` for a single server, which needs no lease.
    uptime: Option<Uptime>,
    /// The uptime at which the lease expires.
    deadline_ms: AtomicI64,
}

impl Lease {
    pub(crate) fn permanent() -> Self {
        Self { uptime: None, deadline_ms: i64::MAX.into() }
    }

    /// A lease that is not held until it is extended.
    pub fn expired(uptime: Uptime) -> Self {
        Self { uptime: Some(uptime), deadline_ms: 0.into() }
    }

    pub fn uptime_ms(&self) -> i64 {
        self.uptime.map_or(0, Uptime::ms)
    }

    /// Reads the clock, so the answer is correct even just after the process was stopped or suspended.
    pub fn is_held(&self) -> bool {
        self.uptime_ms() < self.deadline_ms.load(SeqCst)
    }

    pub fn check(&self) -> Result<(), Rejection> {
        let why = "this server has lost contact with the database; call another server, or try again shortly";
        self.is_held().then_some(()).ok_or_else(|| Rejection::Unavailable(why.to_owned()))
    }

    pub fn remaining(&self) -> Duration {
        Duration::from_millis(
            (self.deadline_ms.load(SeqCst) - self.uptime_ms()).try_into().unwrap_or(0),
        )
    }

    /// Never shortens the lease.
    pub fn extend_to(&self, uptime_ms: i64) {
        self.deadline_ms.fetch_max(uptime_ms, SeqCst);
    }

    pub fn end(&self) {
        self.deadline_ms.store(0, SeqCst);
    }
}
