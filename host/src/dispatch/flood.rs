//! Keeps a container from making more requests than is fair to others.
//!
//! Its lane keeps it from their threads. This keeps it from the disk and the origins that they share.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::RETRY_AFTER;
use outbound_lanes::Lane;
use outbound_message::{Code, Problem, Request};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::container::{Container, RequestId};
use crate::history::Trace;

/// The requests of this long may come at once.
const BURST: Duration = Duration::from_secs(1);
/// Once one is refused, all are for this long, so that one gap in the history stands for many. Of
/// those that are shed, one in this time has an entry of its own.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Flood {
    per_second: NonZeroU32,
    /// When the requests so far will have been paid for, and when the last pause ends.
    times: Mutex<(Instant, Instant)>,
    next_record: Mutex<Instant>,
}

impl Flood {
    pub fn new(per_second: NonZeroU32) -> Self {
        let now = Instant::now();
        Self { per_second, times: (now, now).into(), next_record: now.into() }
    }

    /// A container that is alone may have all of the host.
    pub fn count(&self, lane: &Lane) -> Result<(), Problem> {
        if self.take() || !lane.has_company() {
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
    async fn a_seconds_worth_may_come_at_once_and_what_is_refused_costs_nothing() {
        let flood = Flood::new(100.try_into().unwrap());
        let passed = || (0..1000).filter(|_| flood.take()).count();
        assert_eq!(passed(), 100);
        tokio::time::advance(Duration::from_millis(250)).await;
        assert_eq!(passed(), 25);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(passed(), 100);
    }
}
