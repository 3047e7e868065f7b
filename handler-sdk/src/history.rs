//! What the container has done.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use outbound_sdk::history::{Query, States, View};
//!
//! # fn decide() -> outbound_sdk::Result<bool> {
//! let mut view = View::open()?;
//! let recent = Query::new("mail", States::maybe_succeeded()).within(Duration::from_secs(3600));
//! let has_room = view.count(&recent)? < 10;
//! if has_room {
//!     view.tag("mail", "", 1)?;
//! }
//! # Ok(has_room)
//! # }
//! ```

use std::time::Duration;

use crate::bindings::outbound::handler::history;
pub use crate::bindings::outbound::handler::history::{Entry, Outcome, States};
use crate::{Filter, Result};

impl States {
    /// What counts against a limit on successes.
    pub fn maybe_succeeded() -> Self {
        Self::PENDING | Self::SUCCEEDED | Self::UNKNOWN
    }

    /// All that an origin may have seen.
    pub fn maybe_sent() -> Self {
        Self::maybe_succeeded() | Self::FAILED
    }

    /// All that was let through.
    pub fn allowed() -> Self {
        Self::maybe_sent() | Self::NOT_SENT
    }
}

/// Some operations of a series. A pending one lies in every window and after every position; any other
/// is placed by when it was settled.
#[derive(Debug)]
pub struct Query(history::Query);

/// The history without the current request. While it is open no other request of the container is
/// admitted or settled, so nothing can wait. Dropping it, forwarding or returning closes it.
///
/// A query over a span that has been lost fails with the code `incomplete`.
#[derive(Debug)]
pub struct View(history::View);

/// Names the series of all that may match `filter`, past operations included. The amount of each is the
/// length of its body. Call it before opening a view.
pub fn select(filter: &Filter) -> Result<String> {
    history::select(Some(&filter.0), false)
}

/// Like [`select`], of the requests that this binding applies to. The handler may [tag](View::tag) it.
pub fn select_own(filter: Option<&Filter>) -> Result<String> {
    history::select(filter.map(|filter| &filter.0), true)
}

/// Corrects the outcome that the status suggests, before the container sees the response.
pub fn settle(outcome: Outcome) {
    history::settle(outcome);
}

/// Keeps a request that its origin has answered pending, until this handler calls [`report`] with the same
/// ID, in any call for this container. After an hour the outcome is unknown. An empty ID stands for the
/// current request, and lasts until this call ends.
pub fn defer(id: &str) -> Result<()> {
    history::defer(id)
}

/// Settles the request that was deferred under `id`, if there is one, and waits until that is stored.
pub fn report(id: &str, outcome: Outcome) -> Result<()> {
    history::report(id, outcome)
}

impl Query {
    /// `series` is a tag, `event:NAME`, or what [`select`] returned.
    pub fn new(series: &str, states: States) -> Self {
        Self(history::Query::new(series, states))
    }

    /// Only those with this key. An empty one means all.
    #[must_use]
    pub fn key(self, key: &str) -> Self {
        self.0.key(key);
        self
    }

    /// Only those of the last `window`, its start included.
    #[must_use]
    pub fn within(self, window: Duration) -> Self {
        self.0.within_ms(window.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Only those after this position of the log.
    #[must_use]
    pub fn after(self, position: u64) -> Self {
        self.0.after(position);
        self
    }
}

impl View {
    /// Waits for the container's other views to close.
    pub fn open() -> Result<Self> {
        history::View::open().map(Self)
    }

    /// By a clock that never steps.
    pub fn now_ms(&self) -> u64 {
        self.0.now_ms()
    }

    /// How many there are.
    pub fn count(&self, query: &Query) -> Result<u64> {
        self.0.count(&query.0)
    }

    /// The sum of their amounts.
    pub fn sum(&self, query: &Query) -> Result<u64> {
        self.0.sum(&query.0)
    }

    /// Of those in the query's states, the one that began last, if it lies in the query's span.
    pub fn last(&self, query: &Query) -> Result<Option<Entry>> {
        self.0.last(&query.0)
    }

    /// Counts the current request in a series of the `series` grant. It counts at once, as pending, and
    /// a later denial releases it. Keys are stored, so keep secrets out of them.
    pub fn tag(&mut self, series: &str, key: &str, amount: u64) -> Result<()> {
        self.0.tag(series, key, amount)
    }

    /// Revokes the current request, with its upload, WebSocket or tunnel, when another operation is
    /// added to the query's series and key.
    pub fn end_when(&mut self, query: &Query) -> Result<()> {
        self.0.end_when(&query.0)
    }

    /// Closes it.
    pub fn commit(self) -> Result<()> {
        history::View::commit(self.0)
    }
}
