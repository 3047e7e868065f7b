//! Runs a body or a connection through a [`StreamFilter`].

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use outbound_message::{Body, BodyError, PolledFrame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};

use crate::Scrubber;

/// Longer than the gap between the packets of one write, and too short to notice.
const PAUSE: Duration = Duration::from_millis(20);

/// Masks secrets in a stream, with or without message framing.
pub trait StreamFilter {
    fn feed(&mut self, chunk: Bytes, output: &mut FilterOutput) -> io::Result<()>;
    /// Consumes as much of `chunk` as the filter can process in one step.
    fn feed_some(&mut self, chunk: &mut Bytes, output: &mut FilterOutput) -> io::Result<()> {
        self.feed(std::mem::take(chunk), output)
    }
    /// Changes the secrets to search for.
    fn set_scrubber(&mut self, scrubber: &Scrubber);
    /// Whether the filter holds back bytes that it may forward if the stream pauses.
    fn can_flush_held(&self) -> bool;
    fn flush_held(&mut self, output: &mut FilterOutput);
    /// Called when the stream has ended normally. It may be called more than once.
    fn finish(&mut self, output: &mut FilterOutput) -> io::Result<()>;

    fn keeps_length(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub struct FilterOutput(VecDeque<Bytes>);

impl FilterOutput {
    pub fn push(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.0.push_back(bytes);
        }
    }

    /// Takes all the output as one chunk.
    pub fn take(&mut self) -> Option<Bytes> {
        if self.0.len() <= 1 {
            return self.0.pop_front();
        }
        let joined = self.0.make_contiguous().concat();
        self.0.clear();
        Some(joined.into())
    }
}

pub(crate) struct FilteredBody<S> {
    body: Body,
    filter: S,
    scrubber: Scrubber,
    input: Bytes,
    output: FilterOutput,
    has_waited: bool,
    /// The remaining length, if the body has a known length.
    left: Option<u64>,
    trailers: Option<HeaderMap>,
    has_ended: bool,
    pause: Option<Pin<Box<Sleep>>>,
}

impl<S: StreamFilter> FilteredBody<S> {
    pub fn new(body: Body, filter: S, scrubber: Scrubber) -> Self {
        let left = http_body::Body::size_hint(&body).exact().filter(|_| filter.keeps_length());
        let output = FilterOutput::default();
        Self {
            body,
            filter,
            scrubber,
            input: Bytes::new(),
            has_waited: false,
            output,
            left,
            trailers: None,
            has_ended: false,
            pause: None,
        }
    }

    fn poll_pause(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.filter.can_flush_held() {
            return Poll::Pending;
        }
        ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(cx));
        self.filter.flush_held(&mut self.output);
        Poll::Ready(())
    }

    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BodyError>> {
        if self.input.is_empty() {
            let Poll::Ready(frame) = http_body::Body::poll_frame(Pin::new(&mut self.body), cx)
            else {
                self.has_waited = true;
                return self.poll_pause(cx).map(Ok);
            };
            self.pause = None;
            if std::mem::take(&mut self.has_waited) {
                self.filter.set_scrubber(self.scrubber.refresh());
            }
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(chunk)) => self.input = chunk,
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => {}
            }
        } else {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        }
        self.filter.feed_some(&mut self.input, &mut self.output)?;
        if !self.input.is_empty() {
            return Poll::Ready(Ok(()));
        }
        // Also finish when the length is reached: trailers may follow, but the next hop may stop
        // polling.
        if http_body::Body::is_end_stream(&self.body)
            || self.trailers.is_some()
            || http_body::Body::size_hint(&self.body).exact() == Some(0)
        {
            self.filter.finish(&mut self.output)?;
        }
        self.has_ended = http_body::Body::is_end_stream(&self.body) || self.trailers.is_some();
        Poll::Ready(Ok(()))
    }
}

impl<S: StreamFilter + Unpin> http_body::Body for FilteredBody<S> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        loop {
            if let Some(chunk) = self.output.take() {
                self.left = self.left.map(|left| left.saturating_sub(chunk.len() as u64));
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            if self.has_ended {
                return Poll::Ready(self.trailers.take().map(|mut trailers| {
                    self.scrubber.mask_headers(&mut trailers);
                    Ok(Frame::trailers(trailers))
                }));
            }
            ready!(self.poll_more(cx))?;
        }
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.output.0.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Bytes that are still held back when `from` ends are dropped, because they belong to a truncated
/// message.
pub(crate) async fn copy(
    mut filter: impl StreamFilter,
    mut scrubber: Scrubber,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let (mut buffer, mut output) = (BytesMut::new(), FilterOutput::default());
    loop {
        buffer.reserve(16 * 1024);
        let reading = from.read_buf(&mut buffer);
        let read = if filter.can_flush_held() {
            timeout(PAUSE, reading).await.ok()
        } else {
            Some(reading.await)
        };
        filter.set_scrubber(scrubber.refresh());
        let fed = match read.transpose()? {
            Some(0) => return Ok(()),
            Some(_) => filter.feed(buffer.split().freeze(), &mut output),
            None => {
                filter.flush_held(&mut output);
                Ok(())
            }
        };
        to.write_all(&output.take().unwrap_or_default()).await?;
        to.flush().await?;
        fed?;
    }
}
