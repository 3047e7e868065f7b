//! A connection, with what has been read from it and not yet used.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

/// A read of up to this goes by way of the stack, so that the heap holds only what came.
const SMALL: usize = 16 * 1024;
/// Few system calls for each byte, and still within the processor's cache.
const LARGE: usize = 256 * 1024;

pub struct Wire<S> {
    pub stream: S,
    pub input: BytesMut,
    /// Whether the last read was a large one, so that the next is likely to be.
    is_flowing: bool,
}

impl<S: AsyncRead + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, input: BytesMut::new(), is_flowing: false }
    }

    /// The same with another stream, and what else `change` returned.
    pub fn map<T, R>(self, change: impl FnOnce(S) -> (T, R)) -> (Wire<T>, R) {
        let (stream, rest) = change(self.stream);
        (Wire { stream, input: self.input, is_flowing: self.is_flowing }, rest)
    }

    /// Adds to `input`, and says whether there was more. `is_body` allows a large read.
    pub fn poll_fill(&mut self, is_body: bool, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let count = match is_body && self.is_flowing {
            true => ready!(self.poll_large(cx))?,
            false => ready!(self.poll_small(cx))?,
        };
        self.is_flowing = count >= SMALL / 2;
        Poll::Ready(Ok(count > 0))
    }

    fn poll_small(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut room = [const { MaybeUninit::uninit() }; SMALL];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut room))?;
        self.input.extend_from_slice(room.filled());
        Poll::Ready(Ok(room.filled().len()))
    }

    fn poll_large(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut large = BytesMut::with_capacity(self.input.len() + LARGE);
        large.extend_from_slice(&self.input);
        let reading = tokio::io::AsyncReadExt::read_buf(&mut self.stream, &mut large);
        let count = ready!(std::pin::pin!(reading).poll(cx))?;
        // Whoever keeps a few bytes must not keep all that room with them.
        self.input = if large.len() < LARGE / 8 { large[..].into() } else { large };
        Poll::Ready(Ok(count))
    }
}

/// Takes the first `count` bytes. With the last of them goes the memory.
pub(crate) fn take(input: &mut BytesMut, count: usize) -> Bytes {
    match count == input.len() {
        true => std::mem::take(input).freeze(),
        false => input.split_to(count).freeze(),
    }
}
