//! Limits a container's request rate to protect other containers.
//!
//! The scheduler already shares threads fairly, so by default nothing is refused until history writes fall behind.

use std::num::NonZeroU32;
use std::time::Duration;

use http::HeaderValue;
use http::header::RETRY_AFTER;
use outbound_message::{Code, Problem};
use parking_lot::Mutex;
use tokio::time::Instant;

/// The default for `limits.floodPerSecond`. The fastest package managers make 1,000 to 2,000 requests a second.
const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(5000).expect("it is not zero");
/// A burst may use this much time's worth of requests.
const BURST: Duration = Duration::from_secs(1);
/// After one refusal, all requests are refused for this long, so that one gap in the history covers many. Only one
/// refused request per interval gets its own history entry.
const PAUSE: Duration = Duration::from_millis(100);

pub struct FloodLimiter {
    per_second: NonZeroU32,
    /// Whether the operator set the rate. If so, it applies even while history writes keep up.
    is_configured: bool,
    /// When the requests so far would have finished at the allowed rate, and when the last pause ends.
    times: Mutex<(Instant, Instant)>,
    next_record: Mutex<Instant>,
}

impl FloodLimiter {
    pub fn new(configured: Option<NonZeroU32>) -> Self {
        let now = Instant::now();
        Self {
            per_second: configured.unwrap_or(DEFAULT_RATE),
            is_configured: configured.is_some(),
            times: (now, now).into(),
            next_record: now.into(),
        }
    }

    /// Whether a refusal that happens now gets an entry of its own.
    pub fn take_entry(&self) -> bool {
        let (now, mut next) = (Instant::now(), self.next_record.lock());
        (now >= *next).then(|| *next = now + PAUSE).is_some()
    }

    /// Counts a request. The limit applies only while other containers are competing for the server.
    pub fn check(
        &self,
        has_contention: impl Fn() -> bool,
        is_behind: impl Fn() -> bool,
    ) -> Result<(), Problem> {
        if self.take() || !has_contention() || !self.is_configured && !is_behind() {
            return Ok(());
        }
        let mut problem = Code::FloodLimit.because(format_args!(
            "this container makes more than {} requests a second (limits.floodPerSecond); slow down",
            self.per_second
        ));
        problem.headers.push((RETRY_AFTER, HeaderValue::from_static("1")));
        Err(problem)
    }

    fn take(&self) -> bool {
        let (now, (due, paused_until)) = (Instant::now(), &mut *self.times.lock());
        if now < *paused_until {
            return false;
        } else if *due >= now + BURST {
            *paused_until = now + PAUSE;
            return false;
        }
        *due = now.max(*due) + Duration::from_secs(1) / self.per_second.get();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn by_default_nothing_is_refused_until_the_disk_is_behind() {
        let passed = |configured, has_contention, is_behind| {
            let flood = FloodLimiter::new(NonZeroU32::new(configured));
            (0..16_000).filter(|_| flood.check(|| has_contention, || is_behind).is_ok()).count()
        };
        assert_eq!(passed(0, true, false), 16_000);
        assert_eq!(passed(0, false, true), 16_000);
        assert_eq!(passed(0, true, true), 5000);
        assert_eq!(passed(100, true, false), 100);
    }

    #[tokio::test(start_paused = true)]
    async fn a_one_second_burst_passes_and_refused_requests_are_not_counted() {
        let flood = FloodLimiter::new(NonZeroU32::new(100));
        let passed = || (0..1000).filter(|_| flood.take()).count();
        assert_eq!(passed(), 100);
        tokio::time::advance(Duration::from_millis(250)).await;
        assert_eq!(passed(), 25);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(passed(), 100);
    }
}
