//! Tolerates the unclean ways in which origins close connections, as browsers and curl do.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Treats a TLS stream that ends without `close_notify` as a normal end. HTTP framing still detects a truncated body
/// that has a length or is chunked.
pub(super) struct AbruptEnd<S>(pub S);

impl<S: AsyncRead + Unpin> AsyncRead for AbruptEnd<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(cx, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            read => read,
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for AbruptEnd<S> {
    crate::pass_writes::pass_writes_to!(|this| &mut this.0);
}

/// An origin may reject an upload and close while it is still being written. Its response can still be read, so writes
/// to a closed connection are discarded, and the read reports how the connection ended.
pub(super) struct EarlyClose<S> {
    stream: S,
    /// The kernel reports a reset only once.
    was_reset: bool,
    has_ended: bool,
}

impl<S> EarlyClose<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, was_reset: false, has_ended: false }
    }

    fn unless_closed<T>(&mut self, polled: Poll<io::Result<T>>, instead: T) -> Poll<io::Result<T>> {
        match polled {
            Poll::Ready(Err(error))
                if matches!(error.kind(), BrokenPipe | ConnectionReset) && !self.has_ended =>
            {
                self.was_reset |= error.kind() == ConnectionReset;
                Poll::Ready(Ok(instead))
            }
            polled => polled,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for EarlyClose<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.has_ended |= room > 0 && buffer.remaining() == room;
        Poll::Ready(if self.has_ended && self.was_reset {
            Err(ConnectionReset.into())
        } else {
            Ok(())
        })
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for EarlyClose<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.unless_closed(polled, bytes.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.unless_closed(polled, length)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.unless_closed(polled, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Shutdown fails only if the connection is gone, which the read will report.
        Pin::new(&mut self.stream).poll_shutdown(cx).map(|_| Ok(()))
    }
}

/// A tunnel's socket. It ends with a reset unless it is shut down cleanly, so that the origin does not mistake
/// truncated data for complete.
pub(super) struct ResetUnlessDone(TcpStream);

impl ResetUnlessDone {
    pub fn new(stream: TcpStream) -> Self {
        let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        Self(stream)
    }
}

impl AsyncRead for ResetUnlessDone {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for ResetUnlessDone {
    crate::pass_writes::pass_writes_to!(|this| &mut this.0, at_shutdown: SockRef::from(&this.0).set_linger(None)?);
}
