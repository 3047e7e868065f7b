//! Wall-clock time, as it is stored and displayed.

use time::OffsetDateTime;

/// The current time, truncated to seconds.
pub fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().truncate_to_second()
}

/// Converts a number of seconds from the configuration.
pub fn seconds(count: std::num::NonZeroU32) -> std::time::Duration {
    std::time::Duration::from_secs(count.get().into())
}
