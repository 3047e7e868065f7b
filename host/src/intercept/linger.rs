//! Lets a client that is still uploading read an early response.
//!
//! Refusing its input resets the connection or the stream, and many clients then report the reset
//! and lose the response. So the input is discarded for a while instead.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use outbound_message::{Body, BodyError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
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
pub struct Upload {
    body: Body,
    tell: Option<oneshot::Sender<Discarding>>,
}

/// Closes when the discarding has ended.
pub(super) type Discarding = oneshot::Receiver<()>;

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { body, tell: None }
    }

    /// Hears of it when the rest starts to be discarded. None if there is no rest.
    pub(super) fn watch(&mut self) -> Option<oneshot::Receiver<Discarding>> {
        (!http_body::Body::is_end_stream(&self.body)).then(|| {
            let (tell, hear) = oneshot::channel();
            self.tell = Some(tell);
            hear
        })
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    outbound_message::pass_size_to!(body);
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !http_body::Body::is_end_stream(&self.body) {
            let mut body = std::mem::take(&mut self.body);
            let discarding = in_background(async move {
                while let Ok(Some(Ok(_))) = timeout(PAUSE, body.frame()).await {}
            });
            if let Some((tell, discarding)) = self.tell.take().zip(discarding) {
                let _ = tell.send(discarding);
            }
        }
    }
}

fn in_background(discarding: impl Future<Output = ()> + Send + 'static) -> Option<Discarding> {
    // There is no runtime while the host shuts down.
    tokio::runtime::Handle::try_current().ok()?;
    let (running, ended) = oneshot::channel();
    outbound_lanes::spawn(async { drop((timeout(LINGER, discarding).await, running)) }).detach();
    Some(ended)
}
