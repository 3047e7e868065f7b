//! One exchange on one connection to an origin.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use outbound_message::{Body, Code, MAX_HEAD_BYTES, MAX_HEADERS, Problem, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};

use super::pool::{Home, StreamCount, Turn};
use super::wire;

/// What one slow reader can make the host buffer, and what one stream can have in flight.
const STREAM_WINDOW: u32 = 2 << 20;
/// Room for every stream of a connection to stall without stopping the others.
const CONNECTION_WINDOW: u32 = 128 * STREAM_WINDOW;

/// Streams on a connection whose origin has not yet said how many it allows.
const UNTIL_SETTINGS: usize = 1;
/// hyper has no event for the origin's settings, so they are looked for, for a second at most.
const SETTINGS_LOOKS: (u32, Duration) = (500, Duration::from_millis(2));

pub(super) enum Connection {
    Http1 { sender: http1::SendRequest<Body>, peer: SocketAddr, home: Home },
    Http2 { sender: http2::SendRequest<Body>, streams: StreamCount },
}

pub(super) enum Failure {
    /// None of the request was written, or the origin says that it did not act on it.
    NotSent(Box<Request>),
    /// The origin may have acted on the request, so it is never sent again.
    Other(Problem),
}

impl Connection {
    pub async fn open(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_http2: bool,
        peer: SocketAddr,
        home: Home,
        turn: Option<Turn>,
    ) -> Result<Self, Problem> {
        let stream = TokioIo::new(stream);
        home.learn(!is_http2);
        if !is_http2 {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).max_headers(MAX_HEADERS);
            let (sender, driver) =
                builder.handshake(stream).await.map_err(|error| failed(&error))?;
            tokio::spawn(driver.with_upgrades());
            return Ok(Self::Http1 { sender, peer, home });
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_max_send_streams(UNTIL_SETTINGS);
        let (sender, driver) = builder.handshake(stream).await.map_err(|error| failed(&error))?;
        let streams = StreamCount::new(UNTIL_SETTINGS.into());
        tokio::spawn(drive(driver, StreamCount::downgrade(&streams), turn));
        home.share(sender.clone(), streams.clone(), peer);
        Ok(Self::Http2 { sender, streams })
    }

    pub async fn exchange(mut self, request: Request) -> Result<Response, Failure> {
        let (message, envelope) =
            wire::outgoing(request, matches!(self, Self::Http2 { .. })).map_err(Failure::Other)?;
        // An origin may turn a stream away unread, and hyper does not give the request back then.
        let spare = (matches!(self, Self::Http2 { .. })
            && http_body::Body::is_end_stream(message.body()))
        .then(|| wire::copy_head(&message));
        let sent = match &mut self {
            Self::Http1 { sender, .. } => sender.try_send_request(message).await,
            Self::Http2 { sender, .. } => sender.try_send_request(message).await,
        };
        match sent {
            Ok(response) => {
                let response =
                    response.map(|body| Body::stream(Leased { body, connection: Some(self) }));
                envelope.incoming(response).map_err(Failure::Other)
            }
            Err(mut error) => Err(
                match error
                    .take_message()
                    .or(spare.filter(|spare| was_turned_away(error.error(), spare.method())))
                {
                    Some(message) => Failure::NotSent(Box::new(envelope.restore(message))),
                    None => Failure::Other(failed(error.error())),
                },
            ),
        }
    }
}

/// Runs an HTTP/2 connection, and keeps `limit` at the streams that its origin allows. `turn` is held
/// until that is known: a stream past the limit would wait, and could not be told from one that was sent.
async fn drive<S>(
    mut driver: http2::Connection<TokioIo<S>, Body, TokioExecutor>,
    limit: Weak<AtomicUsize>,
    turn: Option<Turn>,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let (looks, interval) = SETTINGS_LOOKS;
    for _ in 0..looks {
        if tokio::time::timeout(interval, &mut driver).await.is_ok() {
            return;
        } else if driver.current_max_send_streams() != UNTIL_SETTINGS {
            break;
        }
    }
    let mut turn = turn;
    let _ = std::future::poll_fn(|cx| {
        limit.upgrade().inspect(|limit| limit.store(driver.current_max_send_streams(), Relaxed));
        turn.take();
        Pin::new(&mut driver).poll(cx)
    })
    .await;
}

/// Whether the origin has said that it did not act on the stream (RFC 9113, section 8.7).
fn was_turned_away(error: &hyper::Error, method: &http::Method) -> bool {
    // The stream was still waiting to open when the connection ended. hyper may have missed its
    // opening by an instant, so that is relied on only for methods that change nothing.
    if error.is_canceled() {
        return method.is_safe();
    }
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    // Only the streams above a GOAWAY's last one get its error.
    cause.is_some_and(|cause| {
        cause.is_remote()
            && (cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR)
                || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

fn failed(error: &hyper::Error) -> Problem {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Code::Upstream.because(format_args!(
        "the exchange with the origin failed, and it may have acted on the request: {}",
        causes.join(": ")
    ))
}

/// A response's body, which gives its connection back when it is dropped.
struct Leased {
    body: Incoming,
    connection: Option<Connection>,
}

impl http_body::Body for Leased {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        match self.connection.take() {
            // If the body was not read to its end, the connection never becomes ready again.
            Some(Connection::Http1 { sender, peer, home }) => home.keep_idle(sender, peer),
            Some(Connection::Http2 { streams, .. }) => drop(streams),
            None => {}
        }
    }
}
