//! Runs a body or a connection through something that masks it.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use outbound_message::{Body, BodyError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};

use crate::Scrubber;

/// Longer than the gap between the packets of one write, and too short to notice.
const PAUSE: Duration = Duration::from_millis(20);

/// Masks a stream that has some framing, or none.
pub trait Sieve {
    fn feed(&mut self, chunk: Bytes, output: &mut Output) -> io::Result<()>;
    /// Takes as much of `chunk` as it can deal with at once.
    fn feed_some(&mut self, chunk: &mut Bytes, output: &mut Output) -> io::Result<()> {
        self.feed(std::mem::take(chunk), output)
    }
    /// Looks for other values from now on.
    fn renew(&mut self, scrubber: &Scrubber);
    /// Whether it holds bytes back that it would pass on if the stream paused.
    fn could_relent(&self) -> bool;
    fn relent(&mut self, output: &mut Output);
    /// The stream has ended, and is whole. It may be said more than once.
    fn finish(&mut self, output: &mut Output) -> io::Result<()>;

    fn keeps_length(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub struct Output(VecDeque<Bytes>);

impl Output {
    pub fn push(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.0.push_back(bytes);
        }
    }

    /// All of it, as one chunk.
    pub fn take(&mut self) -> Option<Bytes> {
        if self.0.len() <= 1 {
            return self.0.pop_front();
        }
        let whole = self.0.make_contiguous().concat();
        self.0.clear();
        Some(whole.into())
    }
}

pub(crate) struct Sieved<S> {
    body: Body,
    sieve: S,
    scrubber: Scrubber,
    input: Bytes,
    output: Output,
    has_waited: bool,
    /// What is left of the length, if the body came with one.
    left: Option<u64>,
    trailers: Option<HeaderMap>,
    has_ended: bool,
    pause: Option<Pin<Box<Sleep>>>,
}

impl<S: Sieve> Sieved<S> {
    pub fn new(body: Body, sieve: S, scrubber: Scrubber) -> Self {
        let left = http_body::Body::size_hint(&body).exact().filter(|_| sieve.keeps_length());
        let output = Output::default();
        Self {
            body,
            sieve,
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
        if !self.sieve.could_relent() {
            return Poll::Pending;
        }
        ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(cx));
        self.sieve.relent(&mut self.output);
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
                self.sieve.renew(self.scrubber.renewed());
            }
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(chunk)) => self.input = chunk,
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => {}
            }
        } else {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        }
        self.sieve.feed_some(&mut self.input, &mut self.output)?;
        if !self.input.is_empty() {
            return Poll::Ready(Ok(()));
        }
        // With trailers to come after a length, the next hop may ask for nothing past that length.
        if http_body::Body::is_end_stream(&self.body)
            || self.trailers.is_some()
            || http_body::Body::size_hint(&self.body).exact() == Some(0)
        {
            self.sieve.finish(&mut self.output)?;
        }
        self.has_ended = http_body::Body::is_end_stream(&self.body) || self.trailers.is_some();
        Poll::Ready(Ok(()))
    }
}

impl<S: Sieve + Unpin> http_body::Body for Sieved<S> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            if let Some(chunk) = self.output.take() {
                self.left = self.left.map(|left| left.saturating_sub(chunk.len() as u64));
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            if self.has_ended {
                return Poll::Ready(self.trailers.take().map(|mut trailers| {
                    self.scrubber.clean_headers(&mut trailers);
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

/// What is held back when `from` ends is dropped: it is part of a message that was cut off.
pub(crate) async fn copy(
    mut sieve: impl Sieve,
    mut scrubber: Scrubber,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let (mut buffer, mut output) = (BytesMut::new(), Output::default());
    loop {
        buffer.reserve(16 * 1024);
        let reading = from.read_buf(&mut buffer);
        let read = if sieve.could_relent() {
            timeout(PAUSE, reading).await.ok()
        } else {
            Some(reading.await)
        };
        sieve.renew(scrubber.renewed());
        let fed = match read.transpose()? {
            Some(0) => return Ok(()),
            Some(_) => sieve.feed(buffer.split().freeze(), &mut output),
            None => {
                sieve.relent(&mut output);
                Ok(())
            }
        };
        to.write_all(&output.take().unwrap_or_default()).await?;
        to.flush().await?;
        fed?;
    }
}
