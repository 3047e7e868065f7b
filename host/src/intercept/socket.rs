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

pub struct Socket {
    /// Taken only by `drop`. With it are the connection's places under the limits.
    open: Option<(TcpStream, Box<dyn Send + Sync>)>,
    lingers: bool,
    is_shut_down: bool,
    pub(super) reset: Reset,
    pub(super) idle: Idle,
    /// Once it is set, nothing more is taken from the workload.
    is_cut: Option<Arc<AtomicBool>>,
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
        let open = Some((stream, Box::new(places) as _));
        Self {
            open,
            lingers: true,
            is_shut_down: false,
            reset: Reset::default(),
            idle,
            is_cut: None,
        }
    }

    pub fn until(mut self, is_cut: Arc<AtomicBool>) -> Self {
        self.is_cut = Some(is_cut);
        self
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.open.as_mut().expect("it is open until it is dropped").0)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let Some((stream, places)) = self.open.take() else { return };
        if self.reset.0.load(Relaxed) && !self.is_shut_down {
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
        if self.is_cut.as_ref().is_some_and(|is_cut| is_cut.load(Relaxed)) {
            buffer.set_filled(buffer.capacity() - before);
            self.reset.arm();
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
