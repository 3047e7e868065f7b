//! The clock that windows are measured with. It starts at the time of day and then only counts, through
//! restarts of the host too, so setting the machine's clock moves no window.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

pub struct Clock {
    /// Tells this boot of the machine from others.
    pub boot: String,
    /// What is added to the time since boot, or, in a replay, the time itself.
    offset_ms: AtomicI64,
    /// How far the time of day has ever been ahead. The time that is shown adds it, so that follows a
    /// step forward and never goes back.
    lead_ms: AtomicI64,
    is_stopped: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedClock {
    boot: String,
    offset_ms: i64,
    lead_ms: i64,
    clock_ms: i64,
}

impl Clock {
    /// That of a fleet's clock, which no machine's restart touches.
    pub const SHARED_BOOT: &str = "fleet";

    /// That of a fleet, which reads `now_ms` and is `lead_ms` behind the time of day.
    pub fn shared((now_ms, lead_ms): (u64, i64)) -> Self {
        let offset_ms = (now_ms.cast_signed() - uptime_ms()).into();
        Self {
            boot: Self::SHARED_BOOT.to_owned(),
            offset_ms,
            lead_ms: lead_ms.into(),
            is_stopped: false,
        }
    }

    /// Moves it toward another clock's reading, by a step that is too small to matter.
    pub fn follow(&self, clock_ms: u64) {
        let behind = clock_ms.cast_signed() - self.now_ms().cast_signed();
        self.offset_ms.fetch_add(behind.signum(), Relaxed);
    }

    pub fn resume(saved: &SavedClock) -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let boot = boot.map_or_else(|_| crate::random::hex::<16>(), |id| id.trim().to_owned());
        let now = if boot == saved.boot {
            uptime_ms() + saved.offset_ms
        } else {
            day_ms() - saved.lead_ms
        };
        let offset_ms = (now.max(saved.clock_ms) - uptime_ms()).into();
        Self { boot, offset_ms, lead_ms: saved.lead_ms.into(), is_stopped: false }
    }

    /// One that moves only by [`set`](Self::set).
    pub fn stopped() -> Self {
        Self { boot: String::new(), offset_ms: 0.into(), lead_ms: 0.into(), is_stopped: true }
    }

    pub fn set(&self, clock_ms: u64) {
        self.offset_ms.store(clock_ms.cast_signed(), Relaxed);
    }

    pub fn now_ms(&self) -> u64 {
        (self.offset_ms.load(Relaxed) + if self.is_stopped { 0 } else { uptime_ms() })
            .max(0)
            .cast_unsigned()
    }

    /// The time of day for `clock_ms`, which is now.
    pub fn time_of(&self, clock_ms: u64) -> OffsetDateTime {
        let (clock_ms, known) = (clock_ms.cast_signed(), self.lead_ms.load(Relaxed));
        let lead = day_ms() - clock_ms;
        // Less is only the delay between the two readings.
        let lead = if lead > known + 1000 && self.boot != Self::SHARED_BOOT {
            self.lead_ms.fetch_max(lead, Relaxed).max(lead)
        } else {
            known
        };
        OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::milliseconds(clock_ms + lead))
    }

    pub fn time(&self) -> OffsetDateTime {
        self.time_of(self.now_ms())
    }

    pub fn unix_ms(&self) -> i64 {
        (self.time().unix_timestamp_nanos() / 1_000_000) as i64
    }

    pub fn save(&self) -> SavedClock {
        SavedClock {
            boot: self.boot.clone(),
            offset_ms: self.offset_ms.load(Relaxed),
            lead_ms: self.lead_ms.load(Relaxed),
            clock_ms: self.now_ms().cast_signed(),
        }
    }
}

/// It runs on while the machine sleeps.
pub fn uptime_ms() -> i64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec * 1000 + now.tv_nsec / 1_000_000
}

fn day_ms() -> i64 {
    let since = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}
