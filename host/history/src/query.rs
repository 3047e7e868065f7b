//! History queries and their results.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Moment, State};

/// A pending operation matches every `within_ms` and `after`. Other operations are compared by the
/// moment at which they settled.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub series: String,
    pub states: Vec<State>,
    pub key: Option<String>,
    pub within_ms: Option<u64>,
    pub after: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Total {
    pub count: u64,
    pub sum: u128,
}

/// An operation as it is recorded in one series.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct IndexedOperation {
    pub state: State,
    pub opened: Moment,
    pub settled: Option<Moment>,
    pub key: String,
    /// `None` if the amount is a body length that was never known.
    pub amount: Option<u64>,
    pub source: Option<String>,
    /// A JSON object.
    pub attributes: Option<Arc<str>>,
}

/// Part of the history that the query covers has been lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incomplete;

impl Query {
    pub(crate) fn covers(&self, settled: Moment, now_ms: u64) -> bool {
        self.after.is_none_or(|after| settled.position > after)
            && self.within_ms.is_none_or(|window| settled.clock_ms >= now_ms.saturating_sub(window))
    }
}

impl std::ops::Add for Total {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, sum: self.sum + other.sum }
    }
}

impl std::ops::Sub for Total {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        Self { count: self.count - part.count, sum: self.sum - part.sum }
    }
}

impl IndexedOperation {
    pub(crate) fn total(&self) -> Total {
        Total { count: 1, sum: self.amount.unwrap_or(0).into() }
    }
}
