//! Times out an origin that sends nothing.
//!
//! Only time spent waiting for the origin counts, so a slow reader never causes a timeout. Each uploaded chunk restarts
//! the timer.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use outbound_message::{Body, BodyError, Code, PolledFrame, Problem};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Default)]
pub(super) struct SilenceTimer {
    /// When the upload last made progress, if there is an upload.
    uploaded: Option<Arc<Mutex<Instant>>>,
    waiting_since: Option<Instant>,
    /// May fire early, because it is reset only when it fires.
    sleep_timer: Option<Pin<Box<Sleep>>>,
}

impl SilenceTimer {
    pub fn watching(upload: &mut Body) -> Self {
        if upload.is_in_memory() {
            return Self::default();
        }
        let moved = Arc::new(Mutex::new(Instant::now()));
        *upload = Body::stream(TimedUpload { body: std::mem::take(upload), moved: moved.clone() });
        Self { uploaded: Some(moved), ..Self::default() }
    }

    pub async fn await_head<T>(
        &mut self,
        limit: Duration,
        mut head: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Problem> {
        let arrived = poll_fn(|cx| self.poll(limit, head.as_mut().poll(cx), cx)).await;
        arrived.ok_or_else(|| {
            Code::UpstreamResponseTimeout.because(format_args!(
                "the origin did not answer in {} s (upstream.firstByteTimeoutSeconds), and may have acted on the request",
                limit.as_secs()
            ))
        })
    }

    /// Wraps `body` so that it fails if the origin sends nothing for `limit`.
    pub fn with(mut self, limit: Duration, body: Body) -> Body {
        if body.is_in_memory() {
            return body;
        }
        self.sleep_timer = None;
        Body::stream(TimedDownload { body, timer: self, limit })
    }

    /// Yields `None` once `polled` has been pending for longer than `limit`.
    fn poll<T>(
        &mut self,
        limit: Duration,
        polled: Poll<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<T>> {
        if polled.is_ready() {
            self.waiting_since = None;
            return polled.map(Some);
        }
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let sleep_timer =
            self.sleep_timer.get_or_insert_with(|| Box::pin(sleep_until(since + limit)));
        loop {
            ready!(sleep_timer.as_mut().poll(cx));
            let end =
                self.uploaded.as_ref().map_or(since, |moved| since.max(*moved.lock())) + limit;
            if end <= sleep_timer.deadline() {
                return Poll::Ready(None);
            }
            sleep_timer.as_mut().reset(end);
        }
    }
}

struct TimedUpload {
    body: Body,
    moved: Arc<Mutex<Instant>>,
}

impl http_body::Body for TimedUpload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        *self.moved.lock() = Instant::now();
        Poll::Ready(frame)
    }

    outbound_message::delegate_size_hint!(body);
}

struct TimedDownload {
    body: Body,
    timer: SilenceTimer,
    limit: Duration,
}

impl http_body::Body for TimedDownload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let Self { body, timer, limit } = self.get_mut();
        let frame = ready!(timer.poll(*limit, Pin::new(body).poll_frame(cx), cx));
        Poll::Ready(frame.unwrap_or_else(|| {
            Some(Err("the origin stopped sending (upstream.silenceTimeoutSeconds)".into()))
        }))
    }

    outbound_message::delegate_size_hint!(body);
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Channel};
    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);

    /// Yields a chunk after each of these pauses, and then hangs.
    fn pausing(seconds: &'static [u64]) -> Body {
        let (mut sender, body) = Channel::<Bytes>::new(1);
        tokio::spawn(async move {
            for &pause in seconds {
                sleep(Duration::from_secs(pause)).await;
                sender.send_data("chunk".into()).await.unwrap();
            }
            std::future::pending::<()>().await;
        });
        Body::stream(body)
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_the_head_counts_from_the_last_byte_of_the_upload() {
        let (start, mut upload) = (Instant::now(), pausing(&[50, 50, 50]));
        let mut timer = SilenceTimer::watching(&mut upload);
        assert_eq!(
            timer.await_head(LIMIT, std::pin::pin!(upload.collect())).await.unwrap_err().kind,
            Code::UpstreamResponseTimeout
        );
        assert_eq!(start.elapsed().as_secs(), 210);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_has_no_deadline_and_a_slow_reader_causes_no_timeout() {
        let mut body = SilenceTimer::default().with(LIMIT, pausing(&[50, 50, 50, 50]));
        for _ in 0..4 {
            assert!(body.frame().await.unwrap().is_ok());
        }
        sleep(LIMIT * 10).await;
        let start = Instant::now();
        assert!(body.frame().await.unwrap().is_err());
        assert_eq!(start.elapsed(), LIMIT);
    }
}
