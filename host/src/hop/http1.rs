//! Writes what hyper's HTTP/1 does not: interim responses, and trailers that nobody announced.
//!
//! hyper flushes its stream only once its own buffer is empty. So after a flush it is known what its
//! next write starts with, and that can be added to or replaced.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use http_body::{Frame, SizeHint};
use outbound_message::{Body, BodyError, Interim, Response, framing};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";
const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// The stream that hyper is given.
pub struct Edited<S> {
    stream: S,
    editor: Editor,
}

/// The other end of an [`Edited`], for use from within the task of its connection.
#[derive(Clone, Default)]
pub struct Editor(Arc<Mutex<Edits>>);

#[derive(Default)]
struct Edits {
    /// Goes out before anything more of hyper's.
    inserted: BytesMut,
    /// If hyper's next write starts with the first, the second goes in its place.
    replacement: Option<(&'static [u8], Vec<u8>)>,
    flushes: u64,
    awaiting_flush: Option<Waker>,
}

impl<S> Edited<S> {
    pub fn new(stream: S) -> (Self, Editor) {
        let editor = Editor::default();
        (Self { stream, editor: editor.clone() }, editor)
    }

    pub fn into_inner(self) -> S {
        self.stream
    }
}

impl Editor {
    /// hyper says 100 as soon as a body is read. That is for the origin to say.
    pub fn hold_back_continue(&self) {
        self.0.lock().replacement = Some((CONTINUE, Vec::new()));
    }

    pub async fn write_interim(&self, (status, headers): Interim) {
        let mut since = None;
        std::future::poll_fn(|cx| self.poll_flushed(&mut since, cx)).await;
        let line = format!(
            "HTTP/1.1 {} {}\r\n",
            status.as_str(),
            status.canonical_reason().unwrap_or_default()
        );
        self.0.lock().inserted.extend_from_slice(&with_fields(line.as_bytes(), &headers));
    }

    /// `body`, for hyper to write on this connection. If it fails, what came before is written first.
    pub fn carry(&self, body: Body) -> Carried {
        Carried { body, editor: self.clone(), last: None, since: None, claimed: None }
    }

    pub fn carry_response(&self, response: Response) -> http::Response<Carried> {
        let is_bodiless =
            matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let claimed = framing::stated_length(response.headers()).filter(|_| is_bodiless);
        response.map(|body| Carried { claimed, ..self.carry(body) })
    }

    fn poll_flushed(&self, since: &mut Option<u64>, cx: &Context<'_>) -> Poll<()> {
        let mut edits = self.0.lock();
        if *since.get_or_insert(edits.flushes) < edits.flushes {
            return Poll::Ready(());
        }
        edits.awaiting_flush = Some(cx.waker().clone());
        Poll::Pending
    }
}

fn with_fields(start: &[u8], fields: &HeaderMap) -> Vec<u8> {
    let lines = fields
        .iter()
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    [start].into_iter().chain(lines).chain([&b"\r\n"[..]]).collect::<Vec<_>>().concat()
}

pub struct Carried {
    body: Body,
    editor: Editor,
    /// The trailers or the error, while they wait for a flush.
    last: Option<Result<HeaderMap, BodyError>>,
    since: Option<u64>,
    /// The length of a 204 or a 304, which hyper writes only for a body that seems to have it.
    claimed: Option<u64>,
}

impl Carried {
    pub fn into_inner(self) -> Body {
        self.body
    }
}

impl http_body::Body for Carried {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        if this.last.is_none() {
            this.last = match ready!(Pin::new(&mut this.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_trailers() => frame.into_trailers().ok().map(Ok),
                Some(Err(error)) => Some(Err(error)),
                other => return Poll::Ready(other),
            };
        }
        ready!(this.editor.poll_flushed(&mut this.since, cx));
        if let Some(mut trailers) = this.last.take().transpose()? {
            framing::strip_trailers(&mut trailers);
            this.editor.0.lock().replacement = Some((LAST_CHUNK, with_fields(b"0\r\n", &trailers)));
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.claimed.is_none() && self.last.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.claimed.map_or_else(|| self.body.size_hint(), SizeHint::with_exact)
    }
}

impl<S: AsyncWrite + Unpin> Edited<S> {
    /// Writes what was inserted. Returns how many bytes at the start of `next` were replaced.
    fn poll_edits(&mut self, next: Option<&[u8]>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let edits = &mut *self.editor.0.lock();
        while !edits.inserted.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &edits.inserted))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => edits.inserted.advance(count),
            }
        }
        let due =
            next.and_then(|next| edits.replacement.take().filter(|(old, _)| next.starts_with(old)));
        let (old, new) = due.unwrap_or_default();
        edits.inserted.extend_from_slice(&new);
        Poll::Ready(Ok(old.len()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Edited<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match ready!(self.poll_edits(slices.first().map(|slice| &**slice), cx))? {
            0 => Pin::new(&mut self.stream).poll_write_vectored(cx, slices),
            replaced => Poll::Ready(Ok(replaced)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_edits(None, cx))?;
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        let mut edits = self.editor.0.lock();
        edits.flushes += 1;
        edits.awaiting_flush.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_edits(None, cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Edited<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}
