//! One exchange at a time on an HTTP/1 connection to an origin.

use std::error::Error as _;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::Frame;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use outbound_message::{Body, MAX_HEADERS, Problem, Request, Response, framing};

use tokio::task::AbortHandle;

use super::endings::EarlyClose;
use super::parent::Parent;
use super::pool::{Home, Place};
use super::wire::{self, Form};
use super::{Failure, Stream, broken_upload, failed};
use crate::hop::http1::{Carried, Edited, Editor};

/// What is read or written ahead on one connection. It is also the largest head of a response.
const BUFFER: usize = outbound_message::MAX_HEAD_BYTES as usize;
/// A request that crosses the origin's close cannot be sent again, so a connection is left alone
/// for this long before the end that its origin announced.
const BEFORE_CLOSE: Duration = Duration::from_secs(1);

pub(super) struct Link {
    sender: SendRequest<Carried>,
    driver: AbortHandle,
    editor: Editor,
    pub peer: Option<SocketAddr>,
    /// Where the connection is to this, and not to the origin.
    parent: Option<Parent>,
    usable_until: Option<Instant>,
}

/// A link that is in use, and where it goes back to.
pub(super) struct Connection {
    pub link: Link,
    pub home: Home,
}

pub(super) async fn open(
    stream: Stream,
    peer: Option<SocketAddr>,
    home: Home,
    place: Place,
    parent: Option<Parent>,
) -> Result<Connection, Problem> {
    let (stream, editor) = Edited::new(EarlyClose::new(stream));
    let mut builder = Builder::new();
    builder
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(BUFFER)
        // RFC 9112 has a proxy mend both.
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    let (sender, driver) =
        builder.handshake(TokioIo::new(stream)).await.map_err(|error| failed(&error))?;
    let driver = tokio::spawn(async { (driver.with_upgrades().await, place).0 }).abort_handle();
    Ok(Connection { link: Link { sender, driver, editor, peer, parent, usable_until: None }, home })
}

impl Link {
    pub fn is_ready(&self) -> bool {
        self.sender.is_ready() && !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.sender.is_closed() || self.usable_until.is_some_and(|end| Instant::now() >= end)
    }
}

impl Connection {
    pub async fn exchange(mut self, request: Request) -> Result<Response, Failure> {
        let Link { sender, driver, editor, parent, .. } = &mut self.link;
        let unfinished = Unfinished(Some(driver.clone()));
        let form = if parent.is_some() { Form::Absolute } else { Form::Origin };
        let (mut message, envelope) = wire::outgoing(request, form).map_err(Failure::Other)?;
        if let Some(credentials) = parent.as_ref().and_then(Parent::credentials) {
            message.headers_mut().insert(PROXY_AUTHORIZATION, credentials);
        }
        if let Some(interims) = envelope.interims.clone() {
            interims.leave_to_origin(Duration::MAX);
            hyper::ext::on_informational(&mut message, move |interim| {
                interims.send(interim.status(), interim.headers().clone());
            });
        }
        let response = match sender.try_send_request(message.map(|body| editor.carry(body))).await {
            Ok(response) => response,
            Err(mut error) => {
                return Err(match error.take_message() {
                    Some(message) => {
                        Failure::NotSent(envelope.restore(message.map(Carried::into_inner)).into())
                    }
                    None => Failure::Other(
                        match error.error().source().filter(|_| error.error().is_user()) {
                            Some(cause) => broken_upload(cause),
                            None => failed(error.error()),
                        },
                    ),
                });
            }
        };
        if let Some(parent) = parent
            .as_ref()
            .filter(|_| response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED)
        {
            return Err(Failure::Other(parent.refusal(response.status())));
        }
        // hyper would write the next request as HTTP/1.0 too, and leave out a body without a length.
        let is_old = response.version() == http::Version::HTTP_10;
        let keep_for =
            if is_old { Some(Duration::ZERO) } else { announced_idle_time(response.headers()) };
        let response = response.map(|body| {
            Body::stream(Leased { body, connection: Some(self), keep_for, unfinished })
        });
        envelope.incoming(response).map_err(Failure::Other)
    }
}

/// The origin's side of the WebSocket that `response` agrees to.
pub async fn upgraded(response: &mut Response) -> Option<Stream> {
    let upgraded = response.extensions_mut().remove::<OnUpgrade>()?.await.ok()?;
    Some(Box::new(TokioIo::new(upgraded)))
}

fn announced_idle_time(headers: &HeaderMap) -> Option<Duration> {
    let mut options = framing::tokens(headers, HeaderName::from_static("keep-alive"));
    let seconds =
        options.find_map(|option| str::from_utf8(option.strip_prefix(b"timeout=")?).ok())?;
    Some(Duration::from_secs(seconds.parse::<u16>().ok()?.into()))
}

/// A response's body, which gives its connection back when it is dropped.
struct Leased {
    body: Incoming,
    connection: Option<Connection>,
    keep_for: Option<Duration>,
    unfinished: Unfinished,
}

/// Ends a connection whose exchange is given up. While hyper waits to write, it would not notice.
struct Unfinished(Option<AbortHandle>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

impl http_body::Body for Leased {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if matches!(&polled, Poll::Ready(frame) if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers)))
        {
            self.unfinished.0 = None;
        }
        polled
    }

    outbound_message::pass_size_to!(body);
}

impl Drop for Leased {
    fn drop(&mut self) {
        if http_body::Body::is_end_stream(&self.body) {
            self.unfinished.0 = None;
        }
        if let Some(Connection { mut link, home }) = self.connection.take() {
            link.usable_until =
                self.keep_for.map(|time| Instant::now() + time.saturating_sub(BEFORE_CLOSE));
            home.keep_idle(link);
        }
    }
}
