//! A workload's connection, which closes in a way that lets it read its last response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

pub struct Socket {
    /// Taken only by `drop`. The permit is the connection's place under `limits.connections`.
    open: Option<(TcpStream, OwnedSemaphorePermit)>,
    lingers: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, permit: OwnedSemaphorePermit) -> Self {
        Self { open: Some((stream, permit)), lingers: true }
    }

    /// Ends the connection with a reset, which no client takes for an empty answer.
    pub(super) fn reset_on_drop(&mut self) {
        self.lingers = false;
        let _ = socket2::SockRef::from(&*self.stream()).set_linger(Some(Duration::ZERO));
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.open.as_mut().expect("it is open until it is dropped").0)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((stream, permit)) = self.open.take().filter(|_| self.lingers) {
            super::linger::close(stream, permit);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.remaining();
        let result = ready!(self.stream().poll_read(cx, buffer));
        if before > 0 && buffer.remaining() == before {
            self.lingers = false;
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
