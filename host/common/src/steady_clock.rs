//! The monotonic clock that measures time windows, such as those of rate limits. It starts at the wall-clock time and
//! keeps counting across server restarts, so setting the machine's clock does not affect any window.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

/// A clock's source of elapsed time.
#[derive(Clone, Copy)]
pub enum Uptime {
    /// The time since the machine booted, including time spent suspended.
    Boot,
    /// The time since this instant on tokio's clock, which a test can pause.
    Since(tokio::time::Instant),
    Stopped,
}

impl Uptime {
    pub fn ms(self) -> i64 {
        match self {
            Self::Boot => {
                let now = clock_gettime(ClockId::Boottime);
                now.tv_sec * 1000 + now.tv_nsec / 1_000_000
            }
            Self::Since(start) => start.elapsed().as_millis().try_into().unwrap_or(i64::MAX),
            Self::Stopped => 0,
        }
    }
}

pub struct Clock {
    /// Identifies the current boot of the machine.
    pub boot: String,
    /// Added to `uptime` to give the reading. In a replay `uptime` is stopped, so this is the reading itself.
    offset_ms: AtomicI64,
    /// The most that the wall clock has ever been ahead of this clock. Displayed times add it, so they follow a forward
    /// step of the wall clock and never go backwards.
    lead_ms: AtomicI64,
    uptime: Uptime,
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
    /// The boot ID of a fleet's clock, which does not change when a machine reboots.
    pub const SHARED_BOOT: &str = "fleet";

    /// A fleet's clock, which reads `now_ms` and is `lead_ms` behind the wall clock.
    pub fn shared((now_ms, lead_ms): (u64, i64)) -> Self {
        let offset_ms = (now_ms.cast_signed() - Uptime::Boot.ms()).into();
        Self {
            boot: Self::SHARED_BOOT.to_owned(),
            offset_ms,
            lead_ms: lead_ms.into(),
            uptime: Uptime::Boot,
        }
    }

    /// Moves this clock toward another clock's reading, by at most one millisecond.
    pub fn slew_toward(&self, clock_ms: u64) {
        let behind = clock_ms.cast_signed() - self.now_ms().cast_signed();
        self.offset_ms.fetch_add(behind.signum(), Relaxed);
    }

    pub fn resume(saved: &SavedClock) -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let boot = boot.map_or_else(|_| crate::random::hex::<16>(), |id| id.trim().to_owned());
        let now = if boot == saved.boot {
            Uptime::Boot.ms() + saved.offset_ms
        } else {
            wall_clock_ms() - saved.lead_ms
        };
        let offset_ms = (now.max(saved.clock_ms) - Uptime::Boot.ms()).into();
        Self { boot, offset_ms, lead_ms: saved.lead_ms.into(), uptime: Uptime::Boot }
    }

    /// A clock that starts at `clock_ms` and belongs to no boot of the machine, for a replay or a test.
    pub fn starting_at(clock_ms: i64, uptime: Uptime) -> Self {
        Self {
            boot: String::new(),
            offset_ms: (clock_ms - uptime.ms()).into(),
            lead_ms: 0.into(),
            uptime,
        }
    }

    pub fn set(&self, clock_ms: u64) {
        self.offset_ms.store(clock_ms.cast_signed(), Relaxed);
    }

    pub fn now_ms(&self) -> u64 {
        (self.offset_ms.load(Relaxed) + self.uptime.ms()).max(0).cast_unsigned()
    }

    /// Converts `clock_ms`, which must be a current reading, to wall-clock time.
    pub fn time_of(&self, clock_ms: u64) -> OffsetDateTime {
        let (clock_ms, known) = (clock_ms.cast_signed(), self.lead_ms.load(Relaxed));
        let lead = wall_clock_ms() - clock_ms;
        // A smaller difference may be just the delay between reading the two clocks.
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

fn wall_clock_ms() -> i64 {
    let since = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}
