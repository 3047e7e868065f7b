//! Sends and receives bodies on HTTP/2 streams, reading from the source only as fast as the peer accepts data.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use outbound_budget::{Memory, Reservation};
use outbound_message::{Body, BodyError, PolledFrame, framing};
use tokio::sync::oneshot;

use super::metered::{FRAME_COST, StreamMeter};

/// The most bytes that are queued for one stream, in addition to the current chunk.
pub(crate) const SEND_BUFFER: usize = 128 * 1024;

/// The body ends successfully only on END_STREAM. A reset with any code makes it fail.
pub fn receive(stream: RecvStream, headers: &HeaderMap, meter: StreamMeter) -> Body {
    Body::stream(ReceivedBody { stream, meter, left: framing::content_length(headers) })
}

struct ReceivedBody {
    stream: RecvStream,
    meter: StreamMeter,
    left: Option<u64>,
}

impl http_body::Body for ReceivedBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<h2::Error> {
        if self.stream.is_end_stream() {
            return Poll::Ready(None);
        }
        let Some(chunk) = ready!(self.stream.poll_data(cx)).transpose()? else {
            let trailers = ready!(self.stream.poll_trailers(cx))?;
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        self.meter.taken();
        let _ = self.stream.flow_control().release_capacity(chunk.len());
        self.left = self.left.map(|left| left.saturating_sub(chunk.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// A future that sends a body. If the body fails, it yields the error and the caller must reset the stream.
pub struct BodySender {
    pub stream: SendStream<Bytes>,
    pub chunks_sent: u64,
    body: Body,
    /// A chunk that is waiting for flow-control capacity.
    waiting: Option<Bytes>,
    /// Closes when the last chunk that was queued has been written.
    written: Option<oneshot::Receiver<()>>,
    kept: Option<RetryBuffer>,
}

/// A copy of all frames read so far, for a retry.
struct RetryBuffer {
    frames: Vec<Frame<Bytes>>,
    limit: usize,
    memory: Reservation,
}

impl BodySender {
    pub fn new(stream: SendStream<Bytes>, body: Body) -> Self {
        Self { stream, chunks_sent: 0, body, waiting: None, written: None, kept: None }
    }

    /// Keeps up to `limit` bytes, or none, for [`take_back`](Self::into_rewound_body).
    pub fn keep(&mut self, limit: Option<usize>) {
        self.kept = limit.map(|limit| RetryBuffer {
            frames: Vec::new(),
            limit,
            memory: Memory::current().buffer(),
        });
    }

    /// Returns the body rewound to its start, or `None` if too much of it has been sent.
    pub fn into_rewound_body(mut self) -> Option<Body> {
        self.body.unread(self.kept?.frames);
        Some(self.body)
    }

    /// Returns whether there is more to send.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, BodyError>> {
        if self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(Ok(false));
        }
        if let Some(chunk) = &self.waiting {
            // Reserving one byte is enough to be woken when there is capacity, and takes none from other streams.
            self.stream.reserve_capacity(chunk.len().min(1));
            while !chunk.is_empty() && self.stream.capacity() == 0 {
                if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                    return Poll::Ready(Ok(false));
                }
            }
            let chunk = ready!(self.poll_queueable(cx));
            self.chunks_sent += 1;
            let is_last = self.body.is_end_stream();
            let sent = self.stream.send_data(chunk, is_last);
            return Poll::Ready(Ok(sent.is_ok() && !is_last));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        match frame.unwrap_or_else(|| Frame::data(Bytes::new())).into_trailers() {
            Ok(mut trailers) => {
                framing::strip_trailers(&mut trailers);
                self.remember(0, || Frame::trailers(trailers.clone()));
                let _ = self.stream.send_trailers(trailers);
                Poll::Ready(Ok(false))
            }
            Err(frame) => {
                let chunk = frame.into_data().unwrap_or_default();
                self.remember(chunk.len(), || Frame::data(chunk.clone()));
                self.waiting =
                    Some(chunk).filter(|chunk| !chunk.is_empty() || self.body.is_end_stream());
                Poll::Ready(Ok(true))
            }
        }
    }

    /// Takes the waiting chunk, and charges it to the container until it is written. If no optional memory is left,
    /// only one chunk is queued at a time.
    fn poll_queueable(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let size = FRAME_COST + self.waiting.as_ref().map_or(0, Bytes::len);
        let memory = Memory::current();
        let reservation = match memory.optional().try_reserve(size) {
            Ok(reservation) => reservation,
            Err(_) => {
                if let Some(written) = &mut self.written {
                    let _ = ready!(Pin::new(written).poll(cx));
                }
                let mut reservation = memory.required().reservation();
                reservation.force_resize(size);
                reservation
            }
        };
        let (queued, written) = oneshot::channel::<()>();
        self.written = Some(written);
        Poll::Ready(Memory::attach(self.waiting.take().unwrap_or_default(), (reservation, queued)))
    }

    fn remember(&mut self, length: usize, copy: impl FnOnce() -> Frame<Bytes>) {
        self.kept = self.kept.take().and_then(|mut kept| {
            let size = kept.memory.amount() + length + size_of::<Frame<Bytes>>();
            kept.frames.push(copy());
            (size <= kept.limit && kept.memory.try_resize(size).is_ok()).then_some(kept)
        });
    }
}

impl Future for BodySender {
    type Output = Result<(), BodyError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while ready!(self.poll_step(cx))? {}
        Poll::Ready(Ok(()))
    }
}

/// Passes on the reset code from the other side's stream, because gRPC derives its status from it.
pub(crate) fn reason_for(error: &BodyError, otherwise: Reason) -> Reason {
    let reset =
        error.downcast_ref::<h2::Error>().filter(|error| error.is_reset() && error.is_remote());
    // Some peers treat NO_ERROR as a successful end, and REFUSED_STREAM invites a retry.
    let passes = |reason: &Reason| ![Reason::NO_ERROR, Reason::REFUSED_STREAM].contains(reason);
    reset.and_then(h2::Error::reason).filter(passes).unwrap_or(otherwise)
}
