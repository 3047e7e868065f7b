//! Gives up on an origin that says nothing.
//!
//! Only the time in which the host waits for the origin counts, so a slow reader runs no clock, and
//! each chunk of an upload starts the count again.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use outbound_message::{Body, BodyError, Code, Problem};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Default)]
pub(super) struct Patience {
    /// When the upload last moved, if there is one.
    uploaded: Option<Arc<Mutex<Instant>>>,
    waiting_since: Option<Instant>,
    /// May be early, as it is moved only when it rings.
    alarm: Option<Pin<Box<Sleep>>>,
}

impl Patience {
    pub fn watching(upload: &mut Body) -> Self {
        if upload.is_whole() {
            return Self::default();
        }
        let moved = Arc::new(Mutex::new(Instant::now()));
        *upload = Body::stream(Upload { body: std::mem::take(upload), moved: moved.clone() });
        Self { uploaded: Some(moved), ..Self::default() }
    }

    pub async fn await_head<T>(
        &mut self,
        limit: Duration,
        mut head: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Problem> {
        let arrived = poll_fn(|cx| self.poll(limit, head.as_mut().poll(cx), cx)).await;
        arrived.ok_or_else(|| {
            Code::Silent.because(format_args!(
                "the origin did not answer in {} s (upstream.firstByteTimeoutSeconds), and may have acted on the request",
                limit.as_secs()
            ))
        })
    }

    /// `body`, which fails after a silence of `limit`.
    pub fn with(mut self, limit: Duration, body: Body) -> Body {
        if body.is_whole() {
            return body;
        }
        self.alarm = None;
        Body::stream(Download { body, patience: self, limit })
    }

    /// None once `polled` has been pending for too long.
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
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(sleep_until(since + limit)));
        loop {
            ready!(alarm.as_mut().poll(cx));
            let end =
                self.uploaded.as_ref().map_or(since, |moved| since.max(*moved.lock())) + limit;
            if end <= alarm.deadline() {
                return Poll::Ready(None);
            }
            alarm.as_mut().reset(end);
        }
    }
}

struct Upload {
    body: Body,
    moved: Arc<Mutex<Instant>>,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        *self.moved.lock() = Instant::now();
        Poll::Ready(frame)
    }

    outbound_message::pass_size_to!(body);
}

struct Download {
    body: Body,
    patience: Patience,
    limit: Duration,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Self { body, patience, limit } = self.get_mut();
        let frame = ready!(patience.poll(*limit, Pin::new(body).poll_frame(cx), cx));
        Poll::Ready(frame.unwrap_or_else(|| {
            Some(Err("the origin fell silent (upstream.silenceTimeoutSeconds)".into()))
        }))
    }

    outbound_message::pass_size_to!(body);
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Channel};
    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);

    /// Yields a chunk after each of these pauses, and then nothing for ever.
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
        let mut patience = Patience::watching(&mut upload);
        assert_eq!(
            patience.await_head(LIMIT, std::pin::pin!(upload.collect())).await.unwrap_err().kind,
            Code::Silent
        );
        assert_eq!(start.elapsed().as_secs(), 210);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_has_no_deadline_and_a_slow_reader_runs_no_clock() {
        let mut body = Patience::default().with(LIMIT, pausing(&[50, 50, 50, 50]));
        for _ in 0..4 {
            assert!(body.frame().await.unwrap().is_ok());
        }
        sleep(LIMIT * 10).await;
        let start = Instant::now();
        assert!(body.frame().await.unwrap().is_err());
        assert_eq!(start.elapsed(), LIMIT);
    }
}
