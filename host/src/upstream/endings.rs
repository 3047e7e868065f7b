//! The untidy ways in which origins end connections, taken as browsers and curl take them.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Takes a TLS stream that ends without `close_notify` for one that ended. A body with a length or
/// in chunks is still known to be cut off, by its own framing.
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

/// An origin may refuse an upload and hang up while it is still being written. What it said is
/// there to be read, so a write to a closed connection is dropped, and the read says how it ended.
pub(super) struct EarlyClose<S> {
    stream: S,
    /// The kernel tells of a reset only once.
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
        // It fails only where the connection is gone, which the read will tell.
        Pin::new(&mut self.stream).poll_shutdown(cx).map(|_| Ok(()))
    }
}

/// A tunnel's socket. Unless it is shut down in good order it ends with a reset, so that the origin
/// does not take what it got for all.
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
