//! Keeps a container from making more requests than is fair to others.
//!
//! Its lane shares the threads fairly, so by default nothing is refused until the disk falls behind.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::RETRY_AFTER;
use outbound_message::{Code, Problem, Request};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::container::{Container, RequestId};
use crate::history::Trace;

/// The rate without `limits.floodPerSecond`. The fastest package managers make a thousand or two.
const WHILE_BEHIND: NonZeroU32 = NonZeroU32::new(5000).expect("it is not zero");
/// The requests of this long may come at once.
const BURST: Duration = Duration::from_secs(1);
/// Once one is refused, all are for this long, so that one gap in the history stands for many. Of
/// those that are shed, one in this time has an entry of its own.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Flood {
    per_second: NonZeroU32,
    /// Whether the operator set the rate, which then holds even while there is room.
    is_configured: bool,
    /// When the requests so far will have been paid for, and when the last pause ends.
    times: Mutex<(Instant, Instant)>,
    next_record: Mutex<Instant>,
}

impl Flood {
    pub fn new(configured: Option<NonZeroU32>) -> Self {
        let now = Instant::now();
        Self {
            per_second: configured.unwrap_or(WHILE_BEHIND),
            is_configured: configured.is_some(),
            times: (now, now).into(),
            next_record: now.into(),
        }
    }

    /// A container that is alone may have all of the server.
    pub fn count(&self, container: &Container) -> Result<(), Problem> {
        self.check(|| container.lane.has_company(), || container.gateway.journal.is_behind())
    }

    fn check(
        &self,
        has_company: impl Fn() -> bool,
        is_behind: impl Fn() -> bool,
    ) -> Result<(), Problem> {
        if self.take() || !has_company() || !self.is_configured && !is_behind() {
            return Ok(());
        }
        let mut problem = Code::Flooding.because(format_args!(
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

/// Records a request that no policy was asked about. A gap in the denials stands for most of them.
pub async fn shed(
    container: &Arc<Container>,
    id: RequestId,
    request: Box<Request>,
    problem: Problem,
) -> Problem {
    let is_recorded = {
        let (now, mut next) = (Instant::now(), container.flood.next_record.lock());
        (now >= *next).then(|| *next = now + PAUSE).is_some()
    };
    match is_recorded {
        true => {
            let (_, hold) = Trace::begin(container, id.to_string(), &request, false);
            let _ = hold.release(Err(problem.clone())).await;
        }
        false => container.history.lock().await.skip_denial(&problem.code),
    }
    problem
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn by_default_nothing_is_refused_until_the_disk_is_behind() {
        let passed = |configured, has_company, is_behind| {
            let flood = Flood::new(NonZeroU32::new(configured));
            (0..16_000).filter(|_| flood.check(|| has_company, || is_behind).is_ok()).count()
        };
        assert_eq!(passed(0, true, false), 16_000);
        assert_eq!(passed(0, false, true), 16_000);
        assert_eq!(passed(0, true, true), 5000);
        assert_eq!(passed(100, true, false), 100);
    }

    #[tokio::test(start_paused = true)]
    async fn a_seconds_worth_may_come_at_once_and_what_is_refused_costs_nothing() {
        let flood = Flood::new(NonZeroU32::new(100));
        let passed = || (0..1000).filter(|_| flood.take()).count();
        assert_eq!(passed(), 100);
        tokio::time::advance(Duration::from_millis(250)).await;
        assert_eq!(passed(), 25);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(passed(), 100);
    }
}
