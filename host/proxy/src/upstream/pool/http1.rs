//! An HTTP/1 connection to an origin. It carries one request at a time, and runs in the sender's task.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::SizeHint;
use outbound_http1::{
    BodyDecoder, BufferedStream, HeadLimits, MessageWriter, Parsed, Parser, SendError,
};
use outbound_message::{Body, BodyError, Code, PolledFrame, Request, Response, framing};
use outbound_scheduler::Task;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::task::coop::unconstrained;

use super::{CountedStream, OriginPool};
use crate::budgets::ConnectionSlot;
use crate::transport::sniff::Sniffed;
use crate::upstream::closing::EarlyClose;
use crate::upstream::parent::Parent;
use crate::upstream::wire::{self, Form};
use crate::upstream::{SendFailure, Stream, broken_upload, failed};

/// A connection is not reused this close to the idle timeout that the origin announced.
const BEFORE_CLOSE: Duration = Duration::from_secs(1);

pub(in crate::upstream) struct Http1Transport {
    wire: BufferedStream<Stream>,
    parser: Parser,
    pub peer: Option<SocketAddr>,
    /// Set if the connection goes to a parent proxy instead of the origin.
    parent: Option<Parent>,
    usable_until: Option<Instant>,
    /// `None` until the connection has carried a request.
    idle_since: Option<Instant>,
    pub slot: Arc<ConnectionSlot>,
}

/// A connection that is in use, and the pool that it returns to. Dropping it closes the connection.
pub(in crate::upstream) struct Connection {
    pub transport: Box<Http1Transport>,
    pub origin_pool: OriginPool,
}

#[derive(Clone)]
struct Upgraded(Arc<Mutex<Option<Stream>>>);

impl Http1Transport {
    pub fn new(
        stream: Stream,
        peer: Option<SocketAddr>,
        slot: ConnectionSlot,
        parent: Option<Parent>,
        limits: HeadLimits,
    ) -> Box<Self> {
        let wire = BufferedStream::new(Box::new(EarlyClose::new(stream)) as Stream);
        let (parser, slot) = (Parser::new(limits), slot.into());
        Box::new(Self { wire, parser, peer, parent, usable_until: None, idle_since: None, slot })
    }

    /// Whether the connection has been idle for long enough that an origin might time it out.
    pub fn may_time_out(&self) -> bool {
        self.idle_since.is_some_and(|since| since.elapsed() > BEFORE_CLOSE / 2)
    }

    /// Whether an idle connection is unusable: it has expired, its slot is needed, or the origin has closed it or sent
    /// unexpected data. If not, `waker` is woken for any of these except expiry.
    pub fn is_unusable(&mut self, waker: &Waker) -> bool {
        self.usable_until.is_some_and(|end| Instant::now() >= end)
            || self.slot.idle.poll_close(Duration::ZERO, waker).is_ready()
            || !self.wire.input.is_empty()
            || pin!(unconstrained(poll_fn(|cx| self.wire.poll_fill(false, cx))))
                .poll(&mut Context::from_waker(waker))
                .is_ready()
    }
}

impl Connection {
    pub async fn exchange(
        mut self,
        request: Box<Request>,
        may_repeat: bool,
    ) -> Result<Response, SendFailure> {
        let Http1Transport { wire, parser, parent, idle_since, .. } = &mut *self.transport;
        let is_reused = idle_since.is_some();
        let form = if parent.is_some() { Form::Absolute } else { Form::Origin };
        let (message, envelope) = wire::outgoing(*request, form)?;
        let (mut sent_head, body) = message.into_parts();
        if let Some(credentials) = parent.as_ref().and_then(Parent::credentials) {
            sent_head.headers.insert(PROXY_AUTHORIZATION, credentials);
        }
        envelope.interims.iter().for_each(|interims| interims.defer_continue(Duration::MAX));
        let (mut upload, mut has_begun) = (Some(outbound_http1::request(&sent_head, body)), false);
        let answered = poll_fn(|cx| {
            if let Some(Poll::Ready(sent)) =
                upload.as_mut().map(|upload| upload.poll_to(&mut wire.stream, cx))
            {
                upload = None;
                sent.map_err(|failure| match failure {
                    SendError::Body(error) => broken_upload(&*error),
                    SendError::Write(error) => failed(&error),
                })?;
            }
            has_begun =
                has_begun || ready!(wire.poll_fill(false, cx)).map_err(|error| failed(&error))?;
            let interims = envelope.interims.as_ref();
            wire::poll_http1_head(wire, parser, &sent_head.method, interims, cx)
                .map_err(|error| failed(&error))
        });
        let Parsed { mut head, body: mut decoder, keeps_alive } = match answered.await {
            Err(problem) if is_reused && !has_begun && problem.kind == Code::UpstreamError => {
                return Err(SendFailure::Closed(
                    envelope.restore(sent_head, Body::default()),
                    problem,
                ));
            }
            answered => answered?,
        };
        let status = head.status();
        // Some origins announce with 408 that they are closing an idle connection.
        if is_reused && !keeps_alive && status == StatusCode::REQUEST_TIMEOUT && may_repeat {
            let request = envelope.restore(sent_head, Body::default());
            return Err(SendFailure::Closed(request, failed(&outbound_http1::Error::Closed)));
        }
        if let Some(parent) =
            parent.as_ref().filter(|_| status == StatusCode::PROXY_AUTHENTICATION_REQUIRED)
        {
            return Err(parent.refusal(status).into());
        }
        let is_kept = keeps_alive && head.version() == http::Version::HTTP_11 && upload.is_none();
        let keep_for =
            if is_kept { announced_idle_time(head.headers()) } else { Some(Duration::ZERO) };
        let body = match decoder.take_complete(&mut wire.input) {
            _ if status == StatusCode::SWITCHING_PROTOCOLS => {
                let Http1Transport { wire, slot, .. } = *self.transport;
                let stream = CountedStream::new(Sniffed::new(wire.stream, &wire.input), slot);
                head.extensions_mut()
                    .insert(Upgraded(Arc::new(Mutex::new(Some(Box::new(stream))))));
                Body::default()
            }
            Some(whole) => {
                match upload {
                    Some(upload) => self.finish_upload(upload).1.detach(),
                    None => self.return_to_pool(keep_for),
                }
                whole.into()
            }
            None => {
                let (connection, upload) = match upload {
                    Some(upload) => {
                        let (connection, task) = self.finish_upload(upload);
                        (connection, Some(task))
                    }
                    None => (self, None),
                };
                Body::stream(ConnectionBody {
                    decoder,
                    connection: Some(connection),
                    keep_for,
                    upload,
                })
            }
        };
        Ok(envelope.incoming(head.map(|()| body))?)
    }

    /// Keeps uploading in a task after the response has begun. The returned connection can only read that response.
    fn finish_upload(mut self, mut upload: MessageWriter) -> (Self, Task<Option<BodyError>>) {
        let (wire, mut to) = self.transport.wire.map(|stream| {
            let (from, to) = tokio::io::split(stream);
            (Box::new(tokio::io::join(from, tokio::io::sink())) as Stream, to)
        });
        let slot = self.transport.slot.clone();
        self.transport.wire = wire;
        let task = outbound_scheduler::spawn(async move {
            let _slot = slot;
            let Err(SendError::Body(error)) = poll_fn(|cx| upload.poll_to(&mut to, cx)).await
            else {
                return None;
            };
            let _ = to.shutdown().await;
            Some(error)
        });
        (self, task)
    }

    fn return_to_pool(mut self, keep_for: Option<Duration>) {
        self.transport.usable_until =
            keep_for.map(|time| Instant::now() + time.saturating_sub(BEFORE_CLOSE));
        self.transport.idle_since = Some(Instant::now());
        self.origin_pool.keep_idle(self.transport);
    }
}

/// The origin's side of the connection that `response` upgrades.
pub fn upgraded(response: &mut Response) -> Option<Stream> {
    response.extensions_mut().remove::<Upgraded>()?.0.lock().take()
}

fn announced_idle_time(headers: &HeaderMap) -> Option<Duration> {
    let mut options = framing::tokens(headers, const { HeaderName::from_static("keep-alive") });
    let seconds =
        options.find_map(|option| str::from_utf8(option.strip_prefix(b"timeout=")?).ok())?;
    Some(Duration::from_secs(seconds.parse::<u16>().ok()?.into()))
}

/// A response body that returns its connection to the pool when it ends. Dropping it early closes the connection.
struct ConnectionBody {
    decoder: BodyDecoder,
    connection: Option<Connection>,
    keep_for: Option<Duration>,
    upload: Option<Task<Option<BodyError>>>,
}

impl http_body::Body for ConnectionBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let this = self.get_mut();
        if let Some(Poll::Ready(ended)) = this.upload.as_mut().map(|task| Pin::new(task).poll(cx)) {
            this.upload = None;
            if let Some(error) = ended.flatten() {
                return Poll::Ready(Some(Err(error)));
            }
        }
        let Some(connection) = &mut this.connection else { return Poll::Ready(None) };
        let frame = ready!(this.decoder.poll_frame(&mut connection.transport.wire, cx))?;
        if let Some(connection) = this.connection.take_if(|_| this.decoder.is_done()) {
            this.upload.take().into_iter().for_each(Task::detach);
            connection.return_to_pool(this.keep_for);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.decoder.is_done()
    }

    fn size_hint(&self) -> SizeHint {
        self.decoder.size_hint()
    }
}
