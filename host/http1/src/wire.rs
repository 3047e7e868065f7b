//! A connection, with what has been read from it and not yet used.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use outbound_budget::{Memory, Reservation, Wait};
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
    /// For a head or trailers that are longer than one small read.
    head_memory: Option<Reservation>,
    /// For `input` after a large read. The chunks that are cut from it share this.
    large_memory: Option<Arc<Reservation>>,
}

impl<S: AsyncRead + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            is_flowing: false,
            head_memory: None,
            large_memory: None,
        }
    }

    /// The same with another stream, and what else `change` returned.
    pub fn map<T, R>(self, change: impl FnOnce(S) -> (T, R)) -> (Wire<T>, R) {
        let Self { stream, input, is_flowing, head_memory, large_memory } = self;
        let (stream, rest) = change(stream);
        (Wire { stream, input, is_flowing, head_memory, large_memory }, rest)
    }

    /// Adds to `input`, and says whether there was more. `is_body` allows a large read.
    pub fn poll_fill(&mut self, is_body: bool, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        ready!(self.poll_reserve(cx))?;
        let large = (is_body && self.is_flowing)
            .then(|| Memory::current().optional().try_reserve(LARGE).ok())
            .flatten();
        let count = match large {
            Some(memory) => ready!(self.poll_large(memory, cx))?,
            None => ready!(self.poll_small(cx))?,
        };
        self.is_flowing = count >= SMALL / 2;
        Poll::Ready(Ok(count > 0))
    }

    /// Has a chunk that was cut from `input` count against the container for as long as it is kept.
    pub(crate) fn count(&mut self, chunk: &mut Bytes) {
        if let Some(memory) = self.large_memory.clone() {
            *chunk = Memory::attach(std::mem::take(chunk), memory);
        }
    }

    /// Waits until what is in `input` may grow.
    fn poll_reserve(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.large_memory.take().is_some() {
            self.input = self.input[..].into();
        }
        if self.input.len() < SMALL {
            self.head_memory = None;
            return Poll::Ready(Ok(()));
        }
        let memory = self.head_memory.get_or_insert_with(|| Memory::current().buffer());
        // It doubles as it grows.
        memory.poll_resize(2 * self.input.len(), Wait::ForRelease, cx).map_err(Into::into)
    }

    fn poll_small(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut room = [const { MaybeUninit::uninit() }; SMALL];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut room))?;
        self.input.extend_from_slice(room.filled());
        Poll::Ready(Ok(room.filled().len()))
    }

    fn poll_large(&mut self, memory: Reservation, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut large = BytesMut::with_capacity(self.input.len() + LARGE);
        large.extend_from_slice(&self.input);
        let reading = tokio::io::AsyncReadExt::read_buf(&mut self.stream, &mut large);
        let count = ready!(std::pin::pin!(reading).poll(cx))?;
        // Whoever keeps a few bytes must not keep all that room with them.
        (self.input, self.large_memory) = match large.len() < LARGE / 8 {
            true => (large[..].into(), None),
            false => (large, Some(memory.into())),
        };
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
