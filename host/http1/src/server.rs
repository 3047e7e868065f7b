//! The server side of an HTTP/1 connection, which handles one request at a time.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Version};
use http_body::{Frame, SizeHint};
use outbound_message::{Body, Interim, Response};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep, sleep};

use crate::half_close::{Probes, RESPONSE_START};
use crate::send::write_or_flush;
use crate::{BodyDecoder, BufferedStream, Error, HeadLimits, MessageWriter, Parsed, Parser, write};

/// How long the connection may be idle between requests, and how long a head may take after its
/// first byte.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub idle: Duration,
    pub head: Duration,
}

/// Dropping this closes the connection, even if a request body is still in use.
pub struct ServerConnection<S> {
    shared: Arc<Mutex<Shared<S>>>,
    parser: Parser,
    timeouts: Timeouts,
    timer: Pin<Box<Sleep>>,
    wait: Option<Waiting>,
    current: (Method, Version),
    keeps_alive: bool,
    arrived: Instant,
    /// Set when the input ends after a complete request.
    probes: Option<Probes>,
    /// How many bytes of the next response have been sent as probes.
    sent_early: usize,
}

/// What to do with the connection after a response.
#[derive(Debug, PartialEq)]
pub enum AfterResponse {
    KeepAlive,
    /// The response is complete. [Close](ServerConnection::close) the connection.
    Close,
    /// Drop the connection, so that the client does not mistake a partial response for a complete
    /// one.
    Abort,
}

#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    Idle,
    Head,
}

/// Shared with the request body, which reads directly from the connection in whichever task owns
/// it.
struct Shared<S> {
    buffered: Option<BufferedStream<S>>,
    request_body: RequestBodyState,
    /// `server` waits for the request body to end. `reader` waits for more bytes of that body.
    server: Option<Waker>,
    reader: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum RequestBodyState {
    Complete,
    Reading,
    /// The body was malformed or not read to its end, so the start of the next request is unknown.
    Abandoned,
    Disconnected,
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> ServerConnection<S> {
    pub fn new(stream: S, limits: HeadLimits, timeouts: Timeouts) -> Self {
        let buffered = Some(BufferedStream::new(stream));
        Self {
            shared: Arc::new(
                Shared {
                    buffered,
                    request_body: RequestBodyState::Complete,
                    server: None,
                    reader: None,
                }
                .into(),
            ),
            parser: Parser::new(limits),
            timeouts,
            timer: Box::pin(sleep(timeouts.idle)),
            wait: None,
            current: (Method::GET, Version::HTTP_11),
            keeps_alive: false,
            arrived: Instant::now(),
            probes: None,
            sent_early: 0,
        }
    }

    /// Returns `None` if the client closed the connection or the idle timeout passed. After an
    /// error, the caller can still send one response.
    pub fn poll_request(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<http::Request<Body>>, Error>> {
        let mut shared = self.shared.lock();
        let Shared { buffered: Some(buffered), request_body, .. } = &mut *shared else {
            return Poll::Ready(Ok(None));
        };
        (self.current, self.keeps_alive) = ((Method::GET, Version::HTTP_11), false);
        let Parsed { head, mut body, keeps_alive } = loop {
            if !buffered.input.is_empty()
                && let Some(parsed) = self.parser.request(&mut buffered.input)?
            {
                break parsed;
            }
            let wait = if buffered.input.is_empty() { Waiting::Idle } else { Waiting::Head };
            match (buffered.poll_fill(false, cx)?, wait) {
                (Poll::Ready(true), _) => continue,
                (Poll::Ready(false), Waiting::Idle) => return Poll::Ready(Ok(None)),
                (Poll::Ready(false), Waiting::Head) => return Poll::Ready(Err(Error::Closed)),
                (Poll::Pending, _) => {}
            }
            if self.wait.replace(wait) != Some(wait) {
                let time =
                    if wait == Waiting::Idle { self.timeouts.idle } else { self.timeouts.head };
                self.timer.as_mut().reset(Instant::now() + time);
            }
            ready!(self.timer.as_mut().poll(cx));
            return Poll::Ready(if wait == Waiting::Idle {
                Ok(None)
            } else {
                Err(Error::HeadTimeout)
            });
        };
        (self.wait, self.keeps_alive, self.arrived) = (None, keeps_alive, Instant::now());
        self.current = (head.method().clone(), head.version());
        let body = match body.take_complete(&mut buffered.input) {
            Some(bytes) => bytes.into(),
            None => {
                *request_body = RequestBodyState::Reading;
                Body::stream(Incoming { decoder: body, shared: Some(self.shared.clone()) })
            }
        };
        Poll::Ready(Ok(Some(head.map(|()| body))))
    }

    /// Whether the connection is waiting for the first byte of a request.
    pub fn is_idle(&self) -> bool {
        self.wait == Some(Waiting::Idle)
    }

    /// Returns `Ready` once the client has disconnected after a complete request. Call it only while
    /// no response is being written.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while ready!(self.poll_probe_due(cx)).is_ok()
            && let Some(BufferedStream { stream, .. }) = &mut self.shared.lock().buffered
        {
            let probe = &RESPONSE_START[self.sent_early..=self.sent_early];
            match Pin::new(&mut *stream).poll_write(cx, probe) {
                Poll::Ready(Ok(count)) => self.sent_early += count,
                Poll::Ready(Err(_)) => break,
                Poll::Pending => {}
            }
            if let Poll::Ready(Err(_)) = Pin::new(stream).poll_flush(cx) {
                break;
            }
        }
        Poll::Ready(())
    }

    /// Watches the input after a complete request. Fails if the client has reset the connection.
    fn poll_probe_due(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.probes.is_none() {
            let Shared { buffered, request_body, server, .. } = &mut *self.shared.lock();
            match (buffered, request_body) {
                (_, RequestBodyState::Reading) => *server = Some(cx.waker().clone()),
                // A pipelined request stays in the buffer until the current one is answered.
                (Some(buffered), RequestBodyState::Complete) if buffered.input.is_empty() => {
                    match ready!(buffered.poll_fill(false, cx)) {
                        Ok(true) => {}
                        // TLS reports a half-close without `close_notify` as an unexpected end.
                        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                            return Poll::Ready(Err(error));
                        }
                        _ => self.probes = Some(Probes::new(self.arrived)),
                    }
                }
                _ => {}
            }
        }
        self.probes.as_mut().map_or(Poll::Pending, |probes| probes.poll_due(cx).map(Ok))
    }

    /// Must not be called for an HTTP/1.0 client, which does not support interim responses.
    pub async fn send_interim(&mut self, (status, headers): Interim) {
        let mut writer = write::interim(status, &headers);
        // Ignore errors: the next read or write detects a disconnected client.
        poll_fn(|cx| self.poll_send(&mut writer, cx)).await;
    }

    /// Writes the response, and waits for the end of the request's body.
    pub async fn respond(&mut self, response: Response, may_keep: bool) -> AfterResponse {
        let may_keep = may_keep
            && self.keeps_alive
            && matches!(
                self.shared.lock().request_body,
                RequestBodyState::Complete | RequestBodyState::Reading
            );
        let (mut writer, keep_alive) =
            write::response(response, (&self.current.0, self.current.1), may_keep);
        let is_sent = poll_fn(|cx| {
            loop {
                if let sent @ Poll::Ready(_) = self.poll_send(&mut writer, cx) {
                    return sent;
                }
                let is_gone = self.shared.lock().request_body == RequestBodyState::Disconnected;
                if is_gone || ready!(self.poll_probe_due(cx)).is_err() {
                    return Poll::Ready(false);
                }
                writer.pad();
            }
        });
        if !is_sent.await {
            return AfterResponse::Abort;
        }
        drop(writer);
        poll_fn(|cx| {
            let mut shared = self.shared.lock();
            match shared.request_body {
                RequestBodyState::Complete if keep_alive => {
                    return Poll::Ready(AfterResponse::KeepAlive);
                }
                RequestBodyState::Reading => shared.server = Some(cx.waker().clone()),
                _ => return Poll::Ready(AfterResponse::Close),
            }
            // The client waits for the connection to close, and may never send its body.
            if !keep_alive && let Some(buffered) = &mut shared.buffered {
                let _ = Pin::new(&mut buffered.stream).poll_shutdown(cx);
            }
            Poll::Pending
        })
        .await
    }

    /// Shuts the connection down gracefully.
    pub async fn close(self) {
        if let Some((mut stream, _)) = self.into_stream() {
            let _ = stream.shutdown().await;
        }
    }

    /// Returns the stream and any bytes already read from it, for a switch to another protocol.
    pub fn into_stream(self) -> Option<(S, Bytes)> {
        self.shared
            .lock()
            .buffered
            .take()
            .map(|buffered| (buffered.stream, buffered.input.freeze()))
    }

    /// Returns whether the entire message was written.
    fn poll_send(&mut self, writer: &mut MessageWriter, cx: &mut Context<'_>) -> Poll<bool> {
        writer.skip(std::mem::take(&mut self.sent_early));
        // Lock for each write separately, because the response body may read from the request body.
        let sent = writer.poll_with(cx, |slices, cx| match &mut self.shared.lock().buffered {
            Some(buffered) => write_or_flush(&mut buffered.stream, slices, cx),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        });
        sent.map(|sent| sent.is_ok())
    }
}

impl<S> Drop for ServerConnection<S> {
    fn drop(&mut self) {
        let mut shared = self.shared.lock();
        let (buffered, reader) = (shared.buffered.take(), shared.reader.take());
        drop((shared, buffered));
        reader.into_iter().for_each(Waker::wake);
    }
}

struct Incoming<S> {
    decoder: BodyDecoder,
    /// `None` once the body has ended, so that it never reads bytes of a later request.
    shared: Option<Arc<Mutex<Shared<S>>>>,
}

impl<S> Incoming<S> {
    fn end(&mut self, request_body: RequestBodyState) {
        let Some(shared) = self.shared.take() else { return };
        let mut shared = shared.lock();
        (shared.request_body, shared.reader) = (request_body, None);
        let server = shared.server.take();
        drop(shared);
        server.into_iter().for_each(Waker::wake);
    }
}

impl<S: AsyncRead + Unpin> http_body::Body for Incoming<S> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let Some(shared) = &this.shared else {
            return Poll::Ready((!this.decoder.is_done()).then_some(Err(Error::Closed)));
        };
        let frame = {
            let Shared { buffered, reader, .. } = &mut *shared.lock();
            let polled = buffered.as_mut().map(|buffered| this.decoder.poll_frame(buffered, cx));
            let Poll::Ready(frame) = polled.unwrap_or(Poll::Ready(Err(Error::Closed))) else {
                *reader = Some(cx.waker().clone());
                return Poll::Pending;
            };
            frame
        };
        match &frame {
            Ok(_) if this.decoder.is_done() => this.end(RequestBodyState::Complete),
            Ok(_) => {}
            Err(error) => this.end(if error.is_disconnect() {
                RequestBodyState::Disconnected
            } else {
                RequestBodyState::Abandoned
            }),
        }
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.decoder.is_done()
    }

    fn size_hint(&self) -> SizeHint {
        self.decoder.size_hint()
    }
}

impl<S> Drop for Incoming<S> {
    fn drop(&mut self) {
        self.end(RequestBodyState::Abandoned);
    }
}
