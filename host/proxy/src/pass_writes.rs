//! A macro for stream wrappers that change only reads.

/// Implements the methods of `AsyncWrite` by delegating to the stream that the closure returns.
macro_rules! pass_writes_to {
    (|$this:ident| $inner:expr $(, at_shutdown: $note:expr)?) => {
        fn poll_write(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            let $this = self.get_mut();
            Pin::new($inner).poll_write(cx, bytes)
        }

        fn poll_write_vectored(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            slices: &[io::IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let $this = self.get_mut();
            Pin::new($inner).poll_write_vectored(cx, slices)
        }

        /// True of TCP, and of TLS over it.
        fn is_write_vectored(&self) -> bool {
            true
        }

        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let $this = self.get_mut();
            Pin::new($inner).poll_flush(cx)
        }

        fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let $this = self.get_mut();
            $($note;)?
            Pin::new($inner).poll_shutdown(cx)
        }
    };
}

pub(crate) use pass_writes_to;
