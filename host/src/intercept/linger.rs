//! Lets a client that is still uploading read an early response.
//!
//! Refusing its input resets the connection or the stream, and many clients then report the reset
//! and lose the response. So the input is discarded for a while instead.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Input is discarded for this long at most, or until it pauses.
const LINGER: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(2);

/// Closes a connection gently, and keeps `guard` until then.
pub(super) fn close(mut stream: TcpStream, guard: impl Send + 'static) {
    in_background(async move {
        let _guard = guard;
        let _ = stream.shutdown().await;
        let mut discarded = Vec::with_capacity(16 * 1024);
        while let Ok(Ok(1..)) = timeout(PAUSE, stream.read_buf(&mut discarded)).await {
            discarded.clear();
        }
    });
}

/// The body of a request, whose rest is discarded when it is dropped.
pub struct Upload(Option<Incoming>);

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) else { return };
        in_background(async move {
            while let Ok(Some(Ok(_))) =
                timeout(PAUSE, std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx))).await
            {
            }
        });
    }
}

fn in_background(discarding: impl Future<Output = ()> + Send + 'static) {
    // There is no runtime while the host shuts down.
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async { timeout(LINGER, discarding).await });
    }
}
