//! One exchange on one connection to an origin.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use outbound_message::{Body, Code, MAX_HEAD_BYTES, MAX_HEADERS, Problem, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};

use super::pool::{Home, StreamCount};
use super::wire;

/// What one slow reader can make the host buffer, and what one stream can have in flight.
const STREAM_WINDOW: u32 = 2 << 20;
/// Room for every stream of a connection to stall without stopping the others.
const CONNECTION_WINDOW: u32 = 128 * STREAM_WINDOW;

pub(super) enum Connection {
    Http1 { sender: http1::SendRequest<Body>, peer: SocketAddr, home: Home },
    Http2 { sender: http2::SendRequest<Body>, streams: StreamCount },
}

pub(super) enum Failure {
    /// The connection had closed, and none of the request was written.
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
            .max_header_list_size(MAX_HEAD_BYTES);
        let (sender, driver) = builder.handshake(stream).await.map_err(|error| failed(&error))?;
        tokio::spawn(driver);
        let streams = StreamCount::default();
        home.share(sender.clone(), streams.clone(), peer);
        Ok(Self::Http2 { sender, streams })
    }

    pub async fn exchange(mut self, request: Request) -> Result<Response, Failure> {
        let (message, envelope) =
            wire::outgoing(request, matches!(self, Self::Http2 { .. })).map_err(Failure::Other)?;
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
            Err(mut error) => Err(match error.take_message() {
                Some(message) => Failure::NotSent(Box::new(envelope.restore(message))),
                None => Failure::Other(failed(error.error())),
            }),
        }
    }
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
