//! Parsed patterns and filters. They belong to no request, so they outlive calls.

use outbound_policy::{Filter, PatternSet};

use crate::memory::Charge;

/// The `pattern-set` resource.
pub struct Patterns {
    pub(crate) set: PatternSet,
    pub(crate) _charge: Charge,
}

/// The `filter` resource.
pub struct Filters {
    pub(crate) all: Vec<Filter>,
    /// Unique in this process, and never 0.
    pub(crate) id: u64,
    pub(crate) _charge: Charge,
}
