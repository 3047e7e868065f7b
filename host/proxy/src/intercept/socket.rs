//! A workload's socket, which closes in a way that lets the workload read its last response.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use outbound_budget::Idle;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::SetOnce;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static> Stream for S {}

pub struct Socket {
    /// Taken only by `drop`.
    open: Option<Transport>,
    lingers: bool,
    is_shut_down: bool,
    pub(super) reset: Reset,
    pub(super) idle: Idle,
    /// Once this is set, reads fail and the connection ends with a reset.
    abort_signal: Option<Arc<SetOnce<()>>>,
}

enum Transport {
    /// The socket, and the permits that it holds against the connection limits.
    Tcp(TcpStream, Box<dyn Send + Sync>),
    /// Another socket, or TLS over one, after a `CONNECT`.
    Inside(Box<dyn Stream>),
}

/// Requests a TCP reset on close, for connections where a clean close would signal a complete response.
#[derive(Clone, Default)]
pub(super) struct Reset(Arc<AtomicBool>);

impl Reset {
    /// From now on the socket ends with a reset, unless it is shut down cleanly.
    pub(crate) fn arm(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Socket {
    /// If `permits` are needed while the socket is `idle`, it is closed to release them.
    pub fn new(stream: TcpStream, idle: Idle, permits: impl Send + Sync + 'static) -> Self {
        Self::over(Transport::Tcp(stream, Box::new(permits)), Reset::default(), idle)
    }

    /// `reset` and `idle` belong to the socket underneath `stream`.
    pub(super) fn inside(stream: impl Stream, reset: Reset, idle: Idle) -> Self {
        Self::over(Transport::Inside(Box::new(stream)), reset, idle)
    }

    fn over(transport: Transport, reset: Reset, idle: Idle) -> Self {
        Self {
            open: Some(transport),
            lingers: true,
            is_shut_down: false,
            reset,
            idle,
            abort_signal: None,
        }
    }

    pub fn abort_on(mut self, abort_signal: Arc<SetOnce<()>>) -> Self {
        self.abort_signal = Some(abort_signal);
        self
    }

    /// Ends the connection with a reset, which discards unsent data.
    pub(super) fn abort(mut self) {
        self.is_shut_down = false;
        self.reset.arm();
    }

    fn is_aborted(&self) -> bool {
        self.abort_signal.as_ref().is_some_and(|abort_signal| abort_signal.initialized())
    }

    fn stream(&mut self) -> Pin<&mut dyn Stream> {
        Pin::new(match self.open.as_mut().expect("it is open until it is dropped") {
            Transport::Tcp(stream, _) => stream as &mut dyn Stream,
            Transport::Inside(stream) => &mut **stream,
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let Some(Transport::Tcp(stream, permits)) = self.open.take() else { return };
        if self.is_aborted() || self.reset.0.load(Relaxed) && !self.is_shut_down {
            let _ = socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        } else if self.lingers && !self.idle.is_closing() {
            super::linger::close(stream, permits);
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
        if self.is_aborted() {
            buffer.set_filled(buffer.capacity() - before);
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        if before > 0 && buffer.remaining() == before {
            self.lingers = false;
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Socket {
    crate::pass_writes::pass_writes_to!(|this| this.stream().get_mut(), at_shutdown: this.is_shut_down = true);
}
