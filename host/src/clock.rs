//! The time of day, as it is stored and shown.

use time::OffsetDateTime;

/// In whole seconds.
pub fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().truncate_to_second()
}

/// A time of the configuration.
pub fn seconds(count: std::num::NonZeroU32) -> std::time::Duration {
    std::time::Duration::from_secs(count.get().into())
}
