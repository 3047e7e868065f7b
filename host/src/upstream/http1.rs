//! One exchange at a time on an HTTP/1 connection to an origin, in the task of whoever sends it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use http_body::{Frame, SizeHint};
use outbound_http1::{Decoder, Error, Failed, HeadLimits, Parsed, Parser, Sending, Wire};
use outbound_lanes::Task;
use outbound_message::{Body, BodyError, Interims, Problem, Request, Response, framing};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::task::coop::unconstrained;

use super::endings::EarlyClose;
use super::parent::Parent;
use super::pool::{Counted, Home, Place};
use super::wire::{self, Form};
use super::{Stream, broken_upload, failed};
use crate::hop::sniff::Sniffed;

/// A request that crosses the origin's close cannot be sent again, so a connection is left alone
/// for this long before the end that its origin announced.
const BEFORE_CLOSE: Duration = Duration::from_secs(1);

pub(super) struct Link {
    wire: Wire<Stream>,
    parser: Parser,
    pub peer: Option<SocketAddr>,
    /// Where the connection is to this, and not to the origin.
    parent: Option<Parent>,
    usable_until: Option<Instant>,
    pub place: Arc<Place>,
}

/// A link that is in use, and where it goes back to. Dropping it closes it.
pub(super) struct Connection {
    pub link: Box<Link>,
    pub home: Home,
}

#[derive(Clone)]
struct Upgraded(Arc<Mutex<Option<Stream>>>);

impl Link {
    pub fn new(
        stream: Stream,
        peer: Option<SocketAddr>,
        place: Place,
        parent: Option<Parent>,
        limits: HeadLimits,
    ) -> Box<Self> {
        let wire = Wire::new(Box::new(EarlyClose::new(stream)) as Stream);
        let (parser, place) = (Parser::new(limits), place.into());
        Box::new(Self { wire, parser, peer, parent, usable_until: None, place })
    }

    /// Of one that is idle: whether its time is up, its slot is needed, or its origin has closed it or
    /// spoken unasked. Otherwise `waker` hears of all but the first.
    pub fn is_spent(&mut self, waker: &Waker) -> bool {
        self.usable_until.is_some_and(|end| Instant::now() >= end)
            || self.place.idle.poll_close(Duration::ZERO, waker).is_ready()
            || !self.wire.input.is_empty()
            || pin!(unconstrained(poll_fn(|cx| self.wire.poll_fill(false, cx))))
                .poll(&mut Context::from_waker(waker))
                .is_ready()
    }
}

impl Connection {
    pub async fn exchange(mut self, request: Box<Request>) -> Result<Response, Problem> {
        let Link { wire, parser, parent, .. } = &mut *self.link;
        let form = if parent.is_some() { Form::Absolute } else { Form::Origin };
        let (mut message, envelope) = wire::outgoing(*request, form)?;
        if let Some(credentials) = parent.as_ref().and_then(Parent::credentials) {
            message.headers_mut().insert(PROXY_AUTHORIZATION, credentials);
        }
        envelope.interims.iter().for_each(|interims| interims.leave_to_origin(Duration::MAX));
        let method = message.method().clone();
        let mut upload = Some(outbound_http1::request(message));
        let answered = poll_fn(|cx| {
            if let Some(Poll::Ready(sent)) =
                upload.as_mut().map(|upload| upload.poll_to(&mut wire.stream, cx))
            {
                upload = None;
                sent.map_err(|failure| match failure {
                    Failed::Body(error) => broken_upload(&*error),
                    Failed::Write(error) => failed(&error),
                })?;
            }
            let interims = envelope.interims.as_ref();
            poll_head(wire, parser, &method, interims, cx).map_err(|error| failed(&error))
        });
        let Parsed { mut head, body: mut decoder, keeps_alive } = answered.await?;
        let status = head.status();
        if let Some(parent) =
            parent.as_ref().filter(|_| status == StatusCode::PROXY_AUTHENTICATION_REQUIRED)
        {
            return Err(parent.refusal(status));
        }
        let is_kept = keeps_alive && head.version() == http::Version::HTTP_11 && upload.is_none();
        let keep_for =
            if is_kept { announced_idle_time(head.headers()) } else { Some(Duration::ZERO) };
        let body = match decoder.take_whole(&mut wire.input) {
            _ if status == StatusCode::SWITCHING_PROTOCOLS => {
                let Link { wire, place, .. } = *self.link;
                let stream = Counted::new(Sniffed::new(wire.stream, &wire.input), place);
                head.extensions_mut()
                    .insert(Upgraded(Arc::new(Mutex::new(Some(Box::new(stream))))));
                Body::default()
            }
            Some(whole) => {
                match upload {
                    Some(upload) => self.finish_upload(upload).1.detach(),
                    None => self.give_back(keep_for),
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
                Body::stream(Leased { decoder, connection: Some(connection), keep_for, upload })
            }
        };
        envelope.incoming(head.map(|()| body))
    }

    /// Goes on with a body whose response has begun. What is returned is good only for reading that.
    fn finish_upload(mut self, mut upload: Sending) -> (Self, Task<Option<BodyError>>) {
        let (wire, mut to) = self.link.wire.map(|stream| {
            let (from, to) = tokio::io::split(stream);
            (Box::new(tokio::io::join(from, tokio::io::sink())) as Stream, to)
        });
        let place = self.link.place.clone();
        self.link.wire = wire;
        let task = outbound_lanes::spawn(async move {
            let _place = place;
            let Err(Failed::Body(error)) = poll_fn(|cx| upload.poll_to(&mut to, cx)).await else {
                return None;
            };
            let _ = to.shutdown().await;
            Some(error)
        });
        (self, task)
    }

    fn give_back(mut self, keep_for: Option<Duration>) {
        self.link.usable_until =
            keep_for.map(|time| Instant::now() + time.saturating_sub(BEFORE_CLOSE));
        self.home.keep_idle(self.link);
    }
}

/// The head of the final response. Those before it go to `interims`.
pub(super) fn poll_head(
    wire: &mut Wire<Stream>,
    parser: &mut Parser,
    method: &Method,
    interims: Option<&Interims>,
    cx: &mut Context<'_>,
) -> Poll<Result<Parsed<http::Response<()>>, Error>> {
    loop {
        while !wire.input.is_empty()
            && let Some(parsed) = parser.response(&mut wire.input, method)?
        {
            let status = parsed.head.status();
            if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
                return Poll::Ready(Ok(parsed));
            } else if let Some(interims) = interims {
                interims.send(status, parsed.head.into_parts().0.headers);
            }
        }
        if !ready!(wire.poll_fill(false, cx))? {
            return Poll::Ready(Err(Error::Closed));
        }
    }
}

/// The origin's side of the WebSocket that `response` agrees to.
pub fn upgraded(response: &mut Response) -> Option<Stream> {
    response.extensions_mut().remove::<Upgraded>()?.0.lock().take()
}

fn announced_idle_time(headers: &HeaderMap) -> Option<Duration> {
    let mut options = framing::tokens(headers, const { HeaderName::from_static("keep-alive") });
    let seconds =
        options.find_map(|option| str::from_utf8(option.strip_prefix(b"timeout=")?).ok())?;
    Some(Duration::from_secs(seconds.parse::<u16>().ok()?.into()))
}

/// A response's body, which gives its connection back at its end. Dropped before, it closes that.
struct Leased {
    decoder: Decoder,
    connection: Option<Connection>,
    keep_for: Option<Duration>,
    upload: Option<Task<Option<BodyError>>>,
}

impl http_body::Body for Leased {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        if let Some(Poll::Ready(ended)) = this.upload.as_mut().map(|task| Pin::new(task).poll(cx)) {
            this.upload = None;
            if let Some(error) = ended.flatten() {
                return Poll::Ready(Some(Err(error)));
            }
        }
        let Some(connection) = &mut this.connection else { return Poll::Ready(None) };
        let frame = ready!(this.decoder.poll_frame(&mut connection.link.wire, cx))?;
        if let Some(connection) = this.connection.take_if(|_| this.decoder.is_done()) {
            this.upload.take().into_iter().for_each(Task::detach);
            connection.give_back(this.keep_for);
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
