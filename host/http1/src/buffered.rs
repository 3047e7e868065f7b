//! A connection with its read buffer.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use outbound_budget::{Memory, Reservation, Wait};
use tokio::io::{AsyncRead, ReadBuf};

/// A read up to this size goes through the stack, so that the heap holds only the bytes received.
const SMALL: usize = 16 * 1024;
/// Large enough to need few system calls, and small enough to fit in the CPU cache.
const LARGE: usize = 256 * 1024;

pub struct BufferedStream<S> {
    pub stream: S,
    pub input: BytesMut,
    /// Whether the last read was large, in which case the next one probably is too.
    last_read_was_large: bool,
    /// The reservation for a head or trailers longer than one small read.
    head_memory: Option<Reservation>,
    /// The reservation for `input` after a large read. Chunks split from `input` share it.
    large_memory: Option<Arc<Reservation>>,
}

impl<S: AsyncRead + Unpin> BufferedStream<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            last_read_was_large: false,
            head_memory: None,
            large_memory: None,
        }
    }

    /// Replaces the stream and keeps the buffer. Also returns the second result of `change`.
    pub fn map<T, R>(self, change: impl FnOnce(S) -> (T, R)) -> (BufferedStream<T>, R) {
        let Self { stream, input, last_read_was_large, head_memory, large_memory } = self;
        let (stream, rest) = change(stream);
        (BufferedStream { stream, input, last_read_was_large, head_memory, large_memory }, rest)
    }

    /// Reads into `input`. Returns false at the end of the stream. `is_body` allows a large read.
    pub fn poll_fill(&mut self, is_body: bool, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        ready!(self.poll_reserve(cx))?;
        let large = (is_body && self.last_read_was_large)
            .then(|| Memory::current().optional().try_reserve(LARGE).ok())
            .flatten();
        let count = match large {
            Some(memory) => ready!(self.poll_large(memory, cx))?,
            None => ready!(self.poll_small(cx))?,
        };
        self.last_read_was_large = count >= SMALL / 2;
        Poll::Ready(Ok(count > 0))
    }

    /// Charges a chunk that was split from `input` to the container until the chunk is dropped.
    pub(crate) fn charge(&mut self, chunk: &mut Bytes) {
        if let Some(memory) = self.large_memory.clone() {
            *chunk = Memory::attach(std::mem::take(chunk), memory);
        }
    }

    /// Waits until there is enough memory for `input` to grow.
    fn poll_reserve(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.large_memory.take().is_some() {
            self.input = self.input[..].into();
        }
        if self.input.len() < SMALL {
            self.head_memory = None;
            return Poll::Ready(Ok(()));
        }
        let memory = self.head_memory.get_or_insert_with(|| Memory::current().buffer());
        // The buffer doubles when it grows.
        memory.poll_resize(2 * self.input.len(), Wait::ForRelease, cx).map_err(Into::into)
    }

    fn poll_small(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut buffer = [const { MaybeUninit::uninit() }; SMALL];
        let mut buffer = ReadBuf::uninit(&mut buffer);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
        self.input.extend_from_slice(buffer.filled());
        Poll::Ready(Ok(buffer.filled().len()))
    }

    fn poll_large(&mut self, memory: Reservation, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut large = BytesMut::with_capacity(self.input.len() + LARGE);
        large.extend_from_slice(&self.input);
        let reading = tokio::io::AsyncReadExt::read_buf(&mut self.stream, &mut large);
        let count = ready!(std::pin::pin!(reading).poll(cx))?;
        // Copy a short read, so that a few bytes do not keep the large buffer alive.
        (self.input, self.large_memory) = match large.len() < LARGE / 8 {
            true => (large[..].into(), None),
            false => (large, Some(memory.into())),
        };
        Poll::Ready(Ok(count))
    }
}

/// Takes the first `count` bytes. Taking all of them also takes the allocation, so an idle
/// connection holds no buffer.
pub(crate) fn take(input: &mut BytesMut, count: usize) -> Bytes {
    match count == input.len() {
        true => std::mem::take(input).freeze(),
        false => input.split_to(count).freeze(),
    }
}
