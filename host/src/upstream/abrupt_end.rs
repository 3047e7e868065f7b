//! Takes a TLS stream that ends without `close_notify` for one that ended, as browsers and curl do.
//!
//! Many servers close that way. A body with a length or in chunks is still known to be cut off, by
//! its own framing.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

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
