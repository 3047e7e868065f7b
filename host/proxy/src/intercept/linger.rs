//! Lets a client that is still uploading read an early response.
//!
//! Refusing its input resets the connection or the stream, and many clients then report the reset
//! and lose the response. So the input is discarded for a while instead.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use outbound_message::{Body, BodyError, PolledFrame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Input is discarded for at most `LINGER`, or until the client sends nothing for `PAUSE`.
const LINGER: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(2);

/// Closes a connection without a reset, and keeps `guard` until then.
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

/// A request body that reads and discards its remainder when it is dropped.
pub struct DiscardOnDrop {
    body: Body,
    notify: Option<oneshot::Sender<Discarding>>,
}

/// Closes when the discarding has ended.
pub(super) type Discarding = oneshot::Receiver<()>;

impl DiscardOnDrop {
    pub fn new(body: Body) -> Self {
        Self { body, notify: None }
    }

    /// Returns a channel that is notified when discarding starts, or `None` if the body has already ended.
    pub(super) fn watch(&mut self) -> Option<oneshot::Receiver<Discarding>> {
        (!http_body::Body::is_end_stream(&self.body)).then(|| {
            let (notify, notified) = oneshot::channel();
            self.notify = Some(notify);
            notified
        })
    }
}

impl http_body::Body for DiscardOnDrop {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    outbound_message::delegate_size_hint!(body);
}

impl Drop for DiscardOnDrop {
    fn drop(&mut self) {
        if !http_body::Body::is_end_stream(&self.body) {
            let mut body = std::mem::take(&mut self.body);
            let discarding = in_background(async move {
                while let Ok(Some(Ok(_))) = timeout(PAUSE, body.frame()).await {}
            });
            if let Some((notify, discarding)) = self.notify.take().zip(discarding) {
                let _ = notify.send(discarding);
            }
        }
    }
}

fn in_background(discarding: impl Future<Output = ()> + Send + 'static) -> Option<Discarding> {
    // There is no runtime during shutdown.
    tokio::runtime::Handle::try_current().ok()?;
    let (running, ended) = oneshot::channel();
    outbound_scheduler::spawn(async { drop((timeout(LINGER, discarding).await, running)) })
        .detach();
    Some(ended)
}
