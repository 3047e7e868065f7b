//! Tells a client that has only closed its sending side from one that has disconnected.
//!
//! TCP shows both as the end of the input. They differ only after a write: a disconnected client
//! answers it with a reset, so the next write fails. The server therefore probes with a few single
//! bytes that the response needs anyway.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Every response starts with these bytes, so they can be sent before it is known.
pub(crate) const RESPONSE_START: &[u8] = b"HTTP/1.";
/// How long after its arrival a request is first probed. Most are answered before then, and one
/// that its client sent just before leaving still reaches the origin.
const GRACE: Duration = Duration::from_secs(1);
/// The pauses between probes, which allow for the round trip to a distant client.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(250), Duration::from_secs(2)];

pub(crate) struct Probes {
    timer: Pin<Box<Sleep>>,
    sent: usize,
}

impl Probes {
    pub fn new(request_arrived: Instant) -> Self {
        Self { timer: Box::pin(sleep_until(request_arrived + GRACE)), sent: 0 }
    }

    /// Ready each time that a probe is due.
    pub fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.sent > PAUSES.len() {
            return Poll::Pending;
        }
        ready!(self.timer.as_mut().poll(cx));
        if let Some(pause) = PAUSES.get(self.sent) {
            self.timer.as_mut().reset(Instant::now() + *pause);
        }
        self.sent += 1;
        Poll::Ready(())
    }
}
