//! A workload's connection, which closes in a way that lets it read its last response.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
    /// Once it is set, nothing more is taken from the workload, and the end is a reset.
    cut: Option<Arc<SetOnce<()>>>,
}

enum Transport {
    /// With the connection's places under the limits.
    Tcp(TcpStream, Box<dyn Send + Sync>),
    /// Another socket, or TLS over one, after a `CONNECT`.
    Inside(Box<dyn Stream>),
}

/// For a connection whose end is all that says that an answer is whole.
#[derive(Clone, Default)]
pub(super) struct Reset(Arc<AtomicBool>);

impl Reset {
    /// Unless the socket is shut down in good order, it ends with a reset.
    pub fn arm(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Socket {
    /// `places` are released by closing it, if they are needed while it is `idle`.
    pub fn new(stream: TcpStream, idle: Idle, places: impl Send + Sync + 'static) -> Self {
        Self::over(Transport::Tcp(stream, Box::new(places)), Reset::default(), idle)
    }

    /// `reset` and `idle` are those of the socket beneath `stream`.
    pub(super) fn inside(stream: impl Stream, reset: Reset, idle: Idle) -> Self {
        Self::over(Transport::Inside(Box::new(stream)), reset, idle)
    }

    fn over(transport: Transport, reset: Reset, idle: Idle) -> Self {
        Self { open: Some(transport), lingers: true, is_shut_down: false, reset, idle, cut: None }
    }

    pub fn until(mut self, cut: Arc<SetOnce<()>>) -> Self {
        self.cut = Some(cut);
        self
    }

    /// Ends it with a reset, which discards what has not been sent yet.
    pub(super) fn abort(mut self) {
        self.is_shut_down = false;
        self.reset.arm();
    }

    fn is_cut(&self) -> bool {
        self.cut.as_ref().is_some_and(|cut| cut.initialized())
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
        let Some(Transport::Tcp(stream, places)) = self.open.take() else { return };
        if self.is_cut() || self.reset.0.load(Relaxed) && !self.is_shut_down {
            let _ = socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        } else if self.lingers && !self.idle.is_closing() {
            super::linger::close(stream, places);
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
        if self.is_cut() {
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
