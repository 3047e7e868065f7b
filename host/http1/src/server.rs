//! The server's side of a connection: one request after another.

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

use crate::send::write_or_flush;
use crate::{Decoder, Error, HeadLimits, Parsed, Parser, Sending, Wire, write};

/// How long the connection may be silent between requests, and how long a head may take once it has begun.
#[derive(Clone, Copy)]
pub struct Patience {
    pub idle: Duration,
    pub head: Duration,
}

/// Dropping it closes the connection, even if somebody still has the body of a request.
pub struct Server<S> {
    shared: Arc<Mutex<Shared<S>>>,
    parser: Parser,
    patience: Patience,
    alarm: Pin<Box<Sleep>>,
    wait: Option<Wait>,
    /// Of the request that is being answered.
    asked: (Method, Version),
    keeps_alive: bool,
}

/// What becomes of the connection after a response.
#[derive(Debug, PartialEq)]
pub enum After {
    Kept,
    /// All was written. It is to be [closed](Server::close).
    Ended,
    /// It is to be dropped, so that the client does not take what it got for all.
    Broken,
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Idle,
    Head,
}

/// The body of a request reads from the connection itself, from whichever task has it.
struct Shared<S> {
    wire: Option<Wire<S>>,
    upload: Upload,
    /// The server, while it waits for the upload to end; and the body's reader, while that waits for bytes.
    server: Option<Waker>,
    reader: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Upload {
    Read,
    Running,
    /// It was malformed or was not read to its end, so where the next request starts is not known.
    Lost,
    Gone,
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Server<S> {
    pub fn new(stream: S, limits: HeadLimits, patience: Patience) -> Self {
        let wire = Some(Wire::new(stream));
        Self {
            shared: Arc::new(
                Shared { wire, upload: Upload::Read, server: None, reader: None }.into(),
            ),
            parser: Parser::new(limits),
            patience,
            alarm: Box::pin(sleep(patience.idle)),
            wait: None,
            asked: (Method::GET, Version::HTTP_11),
            keeps_alive: false,
        }
    }

    /// None if the client has closed the connection, or left it idle. After an error it takes one
    /// response.
    pub fn poll_request(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<http::Request<Body>>, Error>> {
        let mut shared = self.shared.lock();
        let Shared { wire: Some(wire), upload, .. } = &mut *shared else {
            return Poll::Ready(Ok(None));
        };
        (self.asked, self.keeps_alive) = ((Method::GET, Version::HTTP_11), false);
        let Parsed { head, mut body, keeps_alive } = loop {
            if !wire.input.is_empty()
                && let Some(parsed) = self.parser.request(&mut wire.input)?
            {
                break parsed;
            }
            let wait = if wire.input.is_empty() { Wait::Idle } else { Wait::Head };
            match (wire.poll_fill(false, cx)?, wait) {
                (Poll::Ready(true), _) => continue,
                (Poll::Ready(false), Wait::Idle) => return Poll::Ready(Ok(None)),
                (Poll::Ready(false), Wait::Head) => return Poll::Ready(Err(Error::Closed)),
                (Poll::Pending, _) => {}
            }
            if self.wait.replace(wait) != Some(wait) {
                let time = if wait == Wait::Idle { self.patience.idle } else { self.patience.head };
                self.alarm.as_mut().reset(Instant::now() + time);
            }
            ready!(self.alarm.as_mut().poll(cx));
            return Poll::Ready(if wait == Wait::Idle { Ok(None) } else { Err(Error::Slow) });
        };
        (self.wait, self.keeps_alive) = (None, keeps_alive);
        self.asked = (head.method().clone(), head.version());
        let body = match body.take_whole(&mut wire.input) {
            Some(whole) => whole.into(),
            None => {
                *upload = Upload::Running;
                Body::stream(Incoming { decoder: body, shared: Some(self.shared.clone()) })
            }
        };
        Poll::Ready(Ok(Some(head.map(|()| body))))
    }

    /// Whether nothing of a next request has come.
    pub fn is_idle(&self) -> bool {
        self.wait == Some(Wait::Idle)
    }

    /// Ready once the client has closed its side after a whole request.
    pub fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Shared { wire, upload, server, .. } = &mut *self.shared.lock();
        match (wire, upload) {
            (_, Upload::Running) => *server = Some(cx.waker().clone()),
            // What it sends ahead waits for its turn.
            (Some(wire), Upload::Read) if wire.input.is_empty() => {
                let is_open = ready!(wire.poll_fill(false, cx)).unwrap_or(false);
                return if is_open { Poll::Pending } else { Poll::Ready(()) };
            }
            _ => {}
        }
        Poll::Pending
    }

    /// HTTP/1.0 knows none.
    pub async fn send_interim(&self, (status, headers): Interim) {
        let mut sending = write::interim(status, &headers);
        // A client that has gone is found out by what comes next.
        poll_fn(|cx| self.poll_send(&mut sending, cx)).await;
    }

    /// Writes the response, and waits for the end of the request's body.
    pub async fn respond(&mut self, response: Response, may_keep: bool) -> After {
        let may_keep = may_keep
            && self.keeps_alive
            && matches!(self.shared.lock().upload, Upload::Read | Upload::Running);
        let (mut sending, is_kept) =
            write::response(response, (&self.asked.0, self.asked.1), may_keep);
        let is_sent = poll_fn(|cx| match self.poll_send(&mut sending, cx) {
            Poll::Pending if self.shared.lock().upload == Upload::Gone => Poll::Ready(false),
            Poll::Pending => self.poll_gone(cx).map(|()| false),
            sent => sent,
        });
        if !is_sent.await {
            return After::Broken;
        }
        drop(sending);
        poll_fn(|cx| {
            let mut shared = self.shared.lock();
            match shared.upload {
                Upload::Read if is_kept => return Poll::Ready(After::Kept),
                Upload::Running => shared.server = Some(cx.waker().clone()),
                _ => return Poll::Ready(After::Ended),
            }
            // The client waits for the end of the connection, and may never send its body.
            if !is_kept && let Some(wire) = &mut shared.wire {
                let _ = Pin::new(&mut wire.stream).poll_shutdown(cx);
            }
            Poll::Pending
        })
        .await
    }

    /// Ends the connection in good order.
    pub async fn close(self) {
        if let Some((mut stream, _)) = self.into_stream() {
            let _ = stream.shutdown().await;
        }
    }

    /// For another protocol, with what has been read of that.
    pub fn into_stream(self) -> Option<(S, Bytes)> {
        self.shared.lock().wire.take().map(|wire| (wire.stream, wire.input.freeze()))
    }

    /// Says whether all of it was written.
    fn poll_send(&self, sending: &mut Sending, cx: &mut Context<'_>) -> Poll<bool> {
        // The lock is taken for each write, as the body may be the request's own.
        let sent = sending.poll_with(cx, |slices, cx| match &mut self.shared.lock().wire {
            Some(wire) => write_or_flush(&mut wire.stream, slices, cx),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        });
        sent.map(|sent| sent.is_ok())
    }
}

impl<S> Drop for Server<S> {
    fn drop(&mut self) {
        let mut shared = self.shared.lock();
        let (wire, reader) = (shared.wire.take(), shared.reader.take());
        drop((shared, wire));
        reader.into_iter().for_each(Waker::wake);
    }
}

struct Incoming<S> {
    decoder: Decoder,
    /// None once it has ended, so that it never reads what belongs to a later request.
    shared: Option<Arc<Mutex<Shared<S>>>>,
}

impl<S> Incoming<S> {
    fn end(&mut self, upload: Upload) {
        let Some(shared) = self.shared.take() else { return };
        let mut shared = shared.lock();
        (shared.upload, shared.reader) = (upload, None);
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
            let Shared { wire, reader, .. } = &mut *shared.lock();
            let polled = wire.as_mut().map(|wire| this.decoder.poll_frame(wire, cx));
            let Poll::Ready(frame) = polled.unwrap_or(Poll::Ready(Err(Error::Closed))) else {
                *reader = Some(cx.waker().clone());
                return Poll::Pending;
            };
            frame
        };
        match &frame {
            Ok(_) if this.decoder.is_done() => this.end(Upload::Read),
            Ok(_) => {}
            Err(error) => this.end(if error.is_hang_up() { Upload::Gone } else { Upload::Lost }),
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
        self.end(Upload::Lost);
    }
}
