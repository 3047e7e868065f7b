//! Exchanges on an HTTP/2 connection to an origin, which they share.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, RecvStream};
use http_body::{Body as _, Frame};
use outbound_budget::Idle;
use outbound_http1::HeadLimits;
use outbound_lanes::Task;
use outbound_message::{Body, BodyError, Interims, Problem, Request, Response};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::pool::{Home, Place, Turn};
use super::window::{self, Window};
use super::wire::{self, Form};
use super::{Failure, Stream, broken_upload, failed};
use crate::hop::http2::{self, SEND_BUFFER, Sending};
use crate::hop::metered::{Meter, Metered, Peer};

/// Unless the origin allows fewer: the least that RFC 9113 advises a server to allow. More would
/// wait behind streams that may never end.
const STREAMS: usize = 100;
/// Room for every stream of a connection to stall without stopping the others.
const CONNECTION_WINDOW: u32 = 128 * window::LARGEST;
/// Streams on a connection whose origin has not yet said how many it allows, and how long other
/// requests wait for it to say so.
const UNTIL_SETTINGS: (usize, Duration) = (1, Duration::from_secs(1));
/// The most of a body that is kept until the origin answers, in case it turns the stream away.
const KEPT: usize = 256 * 1024;
/// Many origins that say 100 in HTTP/1.1 never do in HTTP/2. This is how long curl and Go wait.
const CONTINUE_WITHIN: Duration = Duration::from_secs(1);

/// An upload that has had its whole response is given up once it has not moved for this long.
const STALLED: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    streams: Arc<Health>,
    /// None in the pool's own. Any other stands for one stream.
    stream: Option<Arc<OpenStream>>,
    pub peer: Option<SocketAddr>,
}

/// Keeps its connection from being idle.
struct OpenStream(Arc<Health>);

struct Health {
    /// Of each stream.
    window: u32,
    open: Mutex<usize>,
    idle: Idle,
    /// The pool's, which drops the connection when it is told to close.
    watch: Waker,
    meter: Meter,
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

/// Retires a connection on which a request is given up while nothing at all was answered. It may be
/// dead, and gRPC's servers punish the pings that would tell.
struct Waiting<'a>(&'a Health, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.is_retired.fetch_or(self.0.answers.load(Relaxed) == self.1, Relaxed);
    }
}

/// `turn` is held until it is known how many streams the origin allows.
pub(super) async fn open(
    stream: Stream,
    peer: Option<SocketAddr>,
    home: &Home,
    place: Place,
    turn: Option<Turn>,
    window: u32,
    limits: HeadLimits,
) -> Result<Connection, Problem> {
    let (first_limit, patience) = UNTIL_SETTINGS;
    let mut builder = Builder::new();
    builder
        .enable_push(false)
        .initial_window_size(window)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(limits.bytes as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_max_send_streams(first_limit);
    let (stream, meter) = Metered::new(stream, Peer::Origin, limits.bytes);
    let (sender, mut driver) = builder.handshake(stream).await.map_err(|error| failed(&error))?;
    let streams = Arc::new(Health {
        window,
        open: Mutex::new(0),
        idle: place.idle.clone(),
        watch: home.watch(),
        meter,
        answers: AtomicU64::new(0),
        is_retired: AtomicBool::new(false),
        wants_http1: AtomicBool::new(false),
    });
    let pooled = Connection { sender, streams, stream: None, peer };
    let connection = pooled.for_stream();
    home.share(pooled);
    outbound_lanes::spawn(async move {
        let _place = place;
        let settled = poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
            Poll::Pending if driver.max_concurrent_send_streams() == first_limit => Poll::Pending,
            polled => Poll::Ready(polled.is_ready()),
        });
        let has_ended = tokio::time::timeout(patience, settled).await == Ok(true);
        drop(turn);
        if !has_ended {
            let _ = driver.await;
        }
    })
    .detach();
    Ok(connection)
}

impl Connection {
    pub fn for_stream(&self) -> Self {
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

    /// Whether it has ended, or has been told to start nothing more.
    pub fn is_spent(&mut self) -> bool {
        self.streams.is_retired.load(Relaxed)
            || self.streams.idle.is_closing()
            || matches!(
                self.sender.poll_ready(&mut Context::from_waker(Waker::noop())),
                Poll::Ready(Err(_))
            )
    }

    pub fn wants_http1(&self) -> bool {
        self.streams.wants_http1.load(Relaxed)
    }

    pub async fn exchange(
        mut self,
        request: Box<Request>,
        mut window: Window,
    ) -> Result<Response, Failure> {
        let (message, envelope) = wire::outgoing(*request, Form::Http2).map_err(Failure::Other)?;
        let (mut spare, body) = message.into_parts();
        spare.extensions.clear();
        let (head, is_whole) = (http::Request::from_parts(spare.clone(), ()), body.is_end_stream());
        let (mut answer, stream) = match self.sender.send_request(head, is_whole) {
            Ok(opened) => opened,
            Err(_) if self.is_spent() => {
                return Err(Failure::NotSent(
                    envelope.restore(http::Request::from_parts(spare, body)).into(),
                ));
            }
            Err(error) => return Err(Failure::Other(failed(&error))),
        };
        let meter = self.streams.meter.stream(answer.stream_id());
        envelope.interims.iter().for_each(|interims| interims.leave_to_origin(CONTINUE_WITHIN));
        let (mut sending, mut is_sent) = (Sending::new(stream, body), is_whole);
        sending.keep(Some(KEPT));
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
        let waiting = Waiting(&self.streams, self.streams.answers.load(Relaxed));
        let answered = answered.await.map_err(|error| Failure::Other(broken_upload(&*error)))?;
        match &answered {
            Err(error) if was_turned_away(error) => {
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
                let body =
                    Body::stream(Leased { body, upload, _stream: self.stream, _window: window });
                envelope.incoming(Response::from_parts(head, body)).map_err(Failure::Other)
            }
            Err(error) => Err(match sending.take_back().filter(|_| was_turned_away(&error)) {
                Some(body) => Failure::NotSent(
                    envelope.restore(http::Request::from_parts(spare, body)).into(),
                ),
                None => Failure::Other(failed(&error)),
            }),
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

/// Goes on with a body whose response has begun.
fn finish_upload(
    mut sending: Sending,
    stream: Option<Arc<OpenStream>>,
) -> (Task<()>, oneshot::Sender<()>) {
    sending.keep(None);
    let (reading, was_read) = oneshot::channel();
    let task = outbound_lanes::spawn(async move {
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
fn was_turned_away(error: &h2::Error) -> bool {
    // Only the streams above a GOAWAY's last one get its error.
    error.is_remote()
        && (error.is_go_away() && error.reason() == Some(Reason::NO_ERROR)
            || error.is_reset()
                && matches!(
                    error.reason(),
                    Some(Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED)
                ))
}

/// A response's body. Dropped unfinished, it cancels its stream in both directions.
struct Leased {
    body: Body,
    upload: Option<(Task<()>, oneshot::Sender<()>)>,
    _stream: Option<Arc<OpenStream>>,
    _window: Window,
}

impl http_body::Body for Leased {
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

impl Drop for Leased {
    fn drop(&mut self) {
        if let Some((upload, _)) =
            self.upload.take().filter(|_| self.body.size_hint().exact() == Some(0))
        {
            upload.detach();
        }
    }
}
