//! An HTTP/2 connection to an origin, shared by concurrent requests.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, RecvStream};
use http_body::Body as _;
use outbound_budget::Idle;
use outbound_http1::HeadLimits;
use outbound_message::{
    Body, BodyError, Interims, PolledFrame, Problem, RawTarget, Request, Response,
};
use outbound_scheduler::Task;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{DialLock, OriginPool};
use crate::budgets::ConnectionSlot;
use crate::transport::http2::{BodySender, SEND_BUFFER};
use crate::transport::metered::{Meter, Metered, PeerKind};
use crate::transport::{http2, raw_paths};
use crate::upstream::closing::EarlyClose;
use crate::upstream::window::{self, Window};
use crate::upstream::wire::{self, Form};
use crate::upstream::{SendFailure, Stream, broken_upload, failed};

/// The most streams per connection, unless the origin allows fewer. RFC 9113 advises servers to allow at least this
/// many. Further streams could wait behind ones that never end.
const STREAMS: usize = 100;
/// Room for every stream of a connection to stall without stopping the others.
const CONNECTION_WINDOW: u32 = 128 * window::LARGEST;
/// The number of streams to allow before the origin's SETTINGS arrive, and how long other requests wait for them.
const UNTIL_SETTINGS: (usize, Duration) = (1, Duration::from_secs(1));
/// The most bytes of a body that are kept for a retry, in case the origin refuses the stream.
const MAX_RETRY_BYTES: usize = 256 * 1024;
/// Many origins send `100 Continue` in HTTP/1.1 but not in HTTP/2. curl and Go wait this long for it.
const CONTINUE_WITHIN: Duration = Duration::from_secs(1);

/// An upload whose response is complete is abandoned after this long without progress.
const STALLED: Duration = Duration::from_secs(30);

pub(in crate::upstream) struct Connection {
    sender: SendRequest<Bytes>,
    streams: Arc<SharedState>,
    /// `None` in the pool's own handle. Every other handle represents one stream.
    stream: Option<Arc<OpenStream>>,
    pub peer: Option<SocketAddr>,
}

/// Keeps its connection from being idle.
struct OpenStream(Arc<SharedState>);

struct SharedState {
    /// The flow-control window of each stream.
    window: u32,
    open: Mutex<usize>,
    idle: Idle,
    /// Wakes the pool, which drops the connection when its slot is needed.
    watch: Waker,
    meter: Meter,
    requests: AtomicU64,
    answers: AtomicU64,
    is_retired: AtomicBool,
    wants_http1: AtomicBool,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        *open -= 1;
        if *open == 0 {
            let _ = self.0.idle.poll_close(Duration::ZERO, &self.0.watch);
        }
    }
}

/// Retires a connection if a request is cancelled and no response arrived on any stream meanwhile. The connection may
/// be dead, and gRPC servers penalize the pings that would detect that.
struct RetireIfUnanswered<'a>(&'a SharedState, u64);

impl Drop for RetireIfUnanswered<'_> {
    fn drop(&mut self) {
        self.0.is_retired.fetch_or(self.0.answers.load(Relaxed) == self.1, Relaxed);
    }
}

/// `dial_lock` is held until the origin has said how many streams it allows.
pub(in crate::upstream) async fn open(
    stream: Stream,
    peer: Option<SocketAddr>,
    origin_pool: &OriginPool,
    slot: ConnectionSlot,
    dial_lock: Option<DialLock>,
    window: u32,
    limits: HeadLimits,
) -> Result<Connection, Problem> {
    let (first_limit, settings_timeout) = UNTIL_SETTINGS;
    let mut builder = Builder::new();
    builder
        .enable_push(false)
        .initial_window_size(window)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(limits.bytes as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_max_send_streams(first_limit);
    let (stream, meter) = Metered::new(EarlyClose::new(stream), PeerKind::Origin, limits.bytes);
    let (sender, mut driver) = builder.handshake(stream).await.map_err(|error| failed(&error))?;
    let streams = Arc::new(SharedState {
        window,
        open: Mutex::new(0),
        idle: slot.idle.clone(),
        watch: origin_pool.watch(),
        meter,
        requests: AtomicU64::new(0),
        answers: AtomicU64::new(0),
        is_retired: AtomicBool::new(false),
        wants_http1: AtomicBool::new(false),
    });
    let pooled = Connection { sender, streams, stream: None, peer };
    let connection = pooled.for_stream();
    origin_pool.share(pooled);
    outbound_scheduler::spawn(async move {
        let _slot = slot;
        let settled = poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
            Poll::Pending if driver.max_concurrent_send_streams() == first_limit => Poll::Pending,
            polled => Poll::Ready(polled.is_ready()),
        });
        let has_ended = tokio::time::timeout(settings_timeout, settled).await == Ok(true);
        drop(dial_lock);
        if !has_ended {
            let _ = driver.await;
        }
    })
    .detach();
    Ok(connection)
}

impl Connection {
    pub(crate) fn for_stream(&self) -> Self {
        let mut open = self.streams.open.lock();
        *open += 1;
        self.streams.idle.set_busy();
        let stream = Some(Arc::new(OpenStream(self.streams.clone())));
        Self { sender: self.sender.clone(), streams: self.streams.clone(), stream, peer: self.peer }
    }

    pub fn is_busy(&self) -> bool {
        *self.streams.open.lock() > 0
    }

    pub fn has_room(&self, window: u32) -> bool {
        let open = *self.streams.open.lock();
        self.streams.window == window && open < STREAMS.min(self.sender.current_max_send_streams())
    }

    /// Whether the connection has ended, or must start no more streams.
    pub(crate) fn is_unusable(&mut self) -> bool {
        self.streams.is_retired.load(Relaxed)
            || self.streams.idle.is_closing()
            || matches!(
                self.sender.poll_ready(&mut Context::from_waker(Waker::noop())),
                Poll::Ready(Err(_))
            )
    }

    pub(crate) fn wants_http1(&self) -> bool {
        self.streams.wants_http1.load(Relaxed)
    }

    pub async fn exchange(
        mut self,
        request: Box<Request>,
        mut window: Window,
    ) -> Result<Response, SendFailure> {
        let escaped =
            RawTarget::of(&request.extensions, &request.target).and_then(raw_paths::escape);
        let (message, envelope) = wire::outgoing(*request, Form::Http2)?;
        let (spare, body) = message.into_parts();
        let (mut head, is_whole) =
            (http::Request::from_parts(spare.clone(), ()), body.is_end_stream());
        if escaped.is_some() {
            let mut uri = spare.uri.clone().into_parts();
            uri.path_and_query = escaped;
            *head.uri_mut() = uri.try_into().map_err(|error| failed(&error))?;
        }
        self.streams.requests.fetch_add(1, Relaxed);
        let (mut answer, stream) = match self.sender.send_request(head, is_whole) {
            Ok(opened) => opened,
            Err(_) if self.is_unusable() => {
                return Err(SendFailure::Refused(Some(envelope.restore(spare, body))));
            }
            Err(error) => return Err(SendFailure::Other(failed(&error))),
        };
        let meter = self.streams.meter.stream(answer.stream_id());
        envelope.interims.iter().for_each(|interims| interims.defer_continue(CONTINUE_WITHIN));
        let (mut sending, mut is_sent) = (BodySender::new(stream, body), is_whole);
        sending.keep(Some(MAX_RETRY_BYTES));
        let answered = poll_fn(|cx| {
            if !is_sent && let Poll::Ready(sent) = Pin::new(&mut sending).poll(cx) {
                is_sent = true;
                if let Err(error) = sent {
                    sending.stream.send_reset(Reason::CANCEL);
                    return Poll::Ready(Err(error));
                }
            }
            poll_head(&mut answer, envelope.interims.as_ref(), cx).map(Ok)
        });
        let waiting = RetireIfUnanswered(&self.streams, self.streams.answers.load(Relaxed));
        let answered =
            answered.await.map_err(|error| SendFailure::Other(broken_upload(&*error)))?;
        match &answered {
            Err(error) if was_refused(error) => {
                self.streams
                    .wants_http1
                    .fetch_or(error.reason() == Some(Reason::HTTP_1_1_REQUIRED), Relaxed);
                self.streams.is_retired.store(true, Relaxed);
            }
            _ => drop(self.streams.answers.fetch_add(1, Relaxed)),
        }
        drop(waiting);
        match answered {
            Ok(response) => {
                let upload = (!is_sent).then(|| finish_upload(sending, self.stream.clone()));
                let (head, stream) = response.into_parts();
                let body = http2::receive(stream, &head.headers, meter);
                if let Some(length) = body.size_hint().exact() {
                    window.memory.shrink_to(length.try_into().unwrap_or(usize::MAX));
                }
                let body = Body::stream(StreamBody {
                    body,
                    upload,
                    _stream: self.stream,
                    _window: window,
                });
                envelope.incoming(Response::from_parts(head, body)).map_err(SendFailure::Other)
            }
            Err(error) if was_refused(&error) => Err(SendFailure::Refused(
                sending.into_rewound_body().map(|body| envelope.restore(spare, body)),
            )),
            Err(error) if error.is_io() && self.streams.requests.load(Relaxed) > 1 => {
                Err(SendFailure::Closed(envelope.restore(spare, Body::default()), failed(&error)))
            }
            Err(error) => Err(failed(&error).into()),
        }
    }
}

fn poll_head(
    answer: &mut ResponseFuture,
    interims: Option<&Interims>,
    cx: &mut Context<'_>,
) -> Poll<Result<http::Response<RecvStream>, h2::Error>> {
    while let Some(interim) = std::task::ready!(answer.poll_informational(cx)) {
        let (head, ()) = interim?.into_parts();
        if let Some(interims) =
            interims.filter(|_| head.status != http::StatusCode::SWITCHING_PROTOCOLS)
        {
            interims.send(head.status, head.headers);
        }
    }
    Pin::new(answer).poll(cx)
}

/// Keeps uploading in a task after the response has begun.
fn finish_upload(
    mut sending: BodySender,
    stream: Option<Arc<OpenStream>>,
) -> (Task<()>, oneshot::Sender<()>) {
    sending.keep(None);
    let (reading, was_read) = oneshot::channel();
    let task = outbound_scheduler::spawn(async move {
        let _stream = stream;
        let mut sent = tokio::select! {
            sent = &mut sending => Some(sent),
            _ = was_read => None,
        };
        while sent.is_none() {
            let before = sending.chunks_sent;
            sent = tokio::time::timeout(STALLED, &mut sending).await.ok();
            if sent.is_none() && sending.chunks_sent == before {
                return;
            }
        }
        if let Some(Err(error)) = sent {
            sending.stream.send_reset(http2::reason_for(&error, Reason::CANCEL));
        }
    });
    (task, reading)
}

/// Whether the origin has said that it did not act on the stream (RFC 9113, section 8.7).
fn was_refused(error: &h2::Error) -> bool {
    // A GOAWAY's error reaches only the streams above its last stream ID.
    error.is_remote()
        && (error.is_go_away()
            || error.is_reset()
                && matches!(
                    error.reason(),
                    Some(Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED)
                ))
}

/// A response body. Dropping it early cancels its stream in both directions.
struct StreamBody {
    body: Body,
    upload: Option<(Task<()>, oneshot::Sender<()>)>,
    _stream: Option<Arc<OpenStream>>,
    _window: Window,
}

impl http_body::Body for StreamBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    outbound_message::delegate_size_hint!(body);
}

impl Drop for StreamBody {
    fn drop(&mut self) {
        if let Some((upload, _)) =
            self.upload.take().filter(|_| self.body.size_hint().exact() == Some(0))
        {
            upload.detach();
        }
    }
}
