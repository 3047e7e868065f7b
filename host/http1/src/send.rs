//! Writes a message, in as few system calls as its body's timing allows.

use std::io::{self, IoSlice, Write as _};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body as _, Frame};
use outbound_message::{Body, BodyError, framing};
use tokio::io::AsyncWrite;

use crate::head::{Framing, write_trailers};

/// A chunk up to this size is copied into the same buffer as the surrounding bytes.
pub(crate) const MAX_COPIED: usize = 8 * 1024;
/// The body is not polled while this many bytes are waiting to be written.
const MAX_BUFFERED: usize = 64 * 1024;

#[derive(Debug)]
pub enum SendError {
    /// The body failed. Everything before the error was written, and the message is left
    /// unfinished.
    Body(BodyError),
    Write(io::Error),
}

pub struct MessageWriter {
    body: Body,
    framing: Framing,
    /// `small`, `large` and `after` are written in that order.
    small: Vec<u8>,
    large: Bytes,
    after: &'static [u8],
    /// How many bytes of `small` have been written.
    written: usize,
    needs_flush: bool,
    /// Set once the body has ended or failed.
    end: Option<Result<(), BodyError>>,
}

impl MessageWriter {
    pub(crate) fn new(head: Vec<u8>, body: Body, framing: Framing) -> Self {
        Self {
            body,
            framing,
            small: head,
            large: Bytes::new(),
            after: b"",
            written: 0,
            needs_flush: false,
            end: (framing == Framing::Length(0)).then_some(Ok(())),
        }
    }

    /// Calls `write` with the slices to write, or with no slices to flush. The body is never polled
    /// during a call of `write`.
    pub(crate) fn poll_with(
        &mut self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(&[IoSlice<'_>], &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<Result<(), SendError>> {
        let mut is_waiting = false;
        loop {
            while self.end.is_none() && !is_waiting && self.has_room() {
                match Pin::new(&mut self.body).poll_frame(cx) {
                    Poll::Ready(frame) => self.take_frame(frame),
                    Poll::Pending => is_waiting = true,
                }
            }
            let all = [&self.small[self.written..], &self.large, self.after].map(IoSlice::new);
            let Some(first) = all.iter().position(|slice| !slice.is_empty()) else { break };
            let last = all.iter().rposition(|slice| !slice.is_empty()).unwrap_or(first);
            match ready!(write(&all[first..=last], cx)).map_err(SendError::Write)? {
                0 => return Poll::Ready(Err(SendError::Write(io::ErrorKind::WriteZero.into()))),
                count => self.advance(count),
            }
        }
        if self.needs_flush {
            ready!(write(&[], cx)).map_err(SendError::Write)?;
            self.needs_flush = false;
        }
        match self.end.take() {
            Some(end) => Poll::Ready(end.map_err(SendError::Body)),
            None => Poll::Pending,
        }
    }

    /// Must not be called again after it returns `Ready`.
    pub fn poll_to(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), SendError>> {
        self.poll_with(cx, |slices, cx| write_or_flush(stream, slices, cx))
    }

    /// Leaves out the first `count` bytes of the head, which have already been sent.
    pub(crate) fn skip(&mut self, count: usize) {
        self.written += count;
    }

    /// Adds a byte that does not change the message, if there can be one here: a leading zero in
    /// the size of the next chunk.
    pub(crate) fn pad(&mut self) {
        if self.framing == Framing::Chunked && self.end.is_none() && self.has_room() {
            self.small.push(b'0');
        }
    }

    fn has_room(&self) -> bool {
        self.large.is_empty() && self.after.is_empty() && self.small.len() < MAX_BUFFERED
    }

    fn advance(&mut self, mut count: usize) {
        let mut share = |length: usize| {
            let share = count.min(length);
            count -= share;
            share
        };
        self.written += share(self.small.len() - self.written);
        self.large.advance(share(self.large.len()));
        self.after = &self.after[share(self.after.len())..];
        self.needs_flush = true;
        if self.written == self.small.len() {
            (self.small, self.written) = (Vec::new(), 0);
        }
        if self.large.is_empty() {
            self.large = Bytes::new();
        }
    }

    fn take_frame(&mut self, frame: Option<Result<Frame<Bytes>, BodyError>>) {
        let mut trailers = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => return self.take_chunk(chunk),
            Some(Ok(Err(frame))) => frame.into_trailers().unwrap_or_default(),
            Some(Err(error)) => return self.end = Some(Err(error)),
            None => Default::default(),
        };
        self.end = Some(match self.framing {
            Framing::Length(_) => Err("the body is shorter than its length".into()),
            Framing::UntilClose => Ok(()),
            Framing::Chunked => {
                framing::strip_trailers(&mut trailers);
                self.small.extend_from_slice(b"0\r\n");
                write_trailers(&trailers, &mut self.small);
                Ok(())
            }
        });
    }

    fn take_chunk(&mut self, chunk: Bytes) {
        let mut after: &[u8] = b"";
        match &mut self.framing {
            Framing::Length(left) => match left.checked_sub(chunk.len() as u64) {
                Some(0) => self.end = Some(Ok(())),
                Some(rest) => *left = rest,
                None => return self.end = Some(Err("the body is longer than its length".into())),
            },
            Framing::Chunked if !chunk.is_empty() => {
                let _ = write!(self.small, "{:X}\r\n", chunk.len());
                after = b"\r\n";
            }
            _ => {}
        }
        if chunk.len() > MAX_COPIED {
            (self.large, self.after) = (chunk, after);
        } else {
            self.small.extend_from_slice(&chunk);
            self.small.extend_from_slice(after);
        }
    }
}

/// A plain write is cheaper than a vectored write of one slice.
pub(crate) fn write_or_flush(
    stream: &mut (impl AsyncWrite + Unpin),
    slices: &[IoSlice<'_>],
    cx: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    match slices {
        [] => Pin::new(stream).poll_flush(cx).map_ok(|()| 0),
        [only] => Pin::new(stream).poll_write(cx, only),
        _ => Pin::new(stream).poll_write_vectored(cx, slices),
    }
}
