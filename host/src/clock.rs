//! The time of day, as it is stored and shown.

use time::OffsetDateTime;

/// In whole seconds.
pub fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().truncate_to_second()
}
