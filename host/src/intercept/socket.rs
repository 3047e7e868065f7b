//! A workload's connection, which closes in a way that lets it read its last response.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub struct Socket {
    /// Taken only by `drop`. With it are the connection's places under the limits.
    open: Option<(TcpStream, Box<dyn Send + Sync>)>,
    lingers: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, places: impl Send + Sync + 'static) -> Self {
        Self { open: Some((stream, Box::new(places))), lingers: true }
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
        if let Some((stream, places)) = self.open.take().filter(|_| self.lingers) {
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
        if before > 0 && buffer.remaining() == before {
            self.lingers = false;
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Socket {
    crate::pass_writes::pass_writes_to!(|this| this.stream().get_mut());
}
