//! Decodes a body's framing: a fixed length, chunks, or the end of the connection.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http_body::{Frame, SizeHint};
use tokio::io::AsyncRead;

use crate::buffered::take;
use crate::section::SectionReader;
use crate::{BufferedStream, Error};

/// The maximum length of a chunk's size line, including extensions.
const MAX_SIZE_LINE: usize = 4096;

/// The default value decodes an empty body.
#[derive(Default)]
pub struct BodyDecoder(State);

#[derive(Default)]
enum State {
    #[default]
    Done,
    /// The remaining length, which is never 0.
    Length(u64),
    UntilClose,
    Chunked(Step, SectionReader),
}

#[derive(Clone, Copy)]
enum Step {
    Size,
    Data(u64),
    AfterData,
    AfterLast,
    Trailers,
}

impl BodyDecoder {
    pub(crate) fn of_length(length: u64) -> Self {
        Self(if length == 0 { State::Done } else { State::Length(length) })
    }

    pub(crate) fn until_close() -> Self {
        Self(State::UntilClose)
    }

    pub(crate) fn chunked(trailers: SectionReader) -> Self {
        Self(State::Chunked(Step::Size, trailers))
    }

    pub fn is_done(&self) -> bool {
        matches!(self.0, State::Done)
    }

    pub fn size_hint(&self) -> SizeHint {
        match self.0 {
            State::Done => SizeHint::with_exact(0),
            State::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::default(),
        }
    }

    /// Takes the entire body, if it has a known length and is already in `input`.
    pub fn take_complete(&mut self, input: &mut BytesMut) -> Option<Bytes> {
        let length = usize::try_from(self.size_hint().exact()?).ok()?;
        (length <= input.len()).then(|| {
            self.0 = State::Done;
            take(input, length)
        })
    }

    pub fn poll_frame<S: AsyncRead + Unpin>(
        &mut self,
        buffered: &mut BufferedStream<S>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        loop {
            let mut frame = self.next(&mut buffered.input)?;
            frame.iter_mut().filter_map(Frame::data_mut).for_each(|chunk| buffered.charge(chunk));
            if frame.is_some() || self.is_done() {
                return Poll::Ready(Ok(frame));
            }
            match (ready!(buffered.poll_fill(true, cx))?, &self.0) {
                (true, _) => {}
                (false, State::UntilClose) => self.0 = State::Done,
                (false, _) => return Poll::Ready(Err(Error::Closed)),
            }
        }
    }

    /// Returns `None` if the body has ended or more input is needed.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame<Bytes>>, Error> {
        let data = |input: &mut BytesMut, left: u64| {
            let chunk = take(input, usize::try_from(left).unwrap_or(usize::MAX).min(input.len()));
            (left - chunk.len() as u64, Some(Frame::data(chunk)))
        };
        while !input.is_empty() {
            let (step, reader) = match &mut self.0 {
                State::Done => break,
                State::UntilClose => return Ok(data(input, u64::MAX).1),
                State::Length(left) => {
                    let (left, frame) = data(input, *left);
                    *self = Self::of_length(left);
                    return Ok(frame);
                }
                State::Chunked(step, reader) => (step, reader),
            };
            match (*step, &input[..]) {
                (Step::Size, _) => match chunk_size(input)? {
                    Some(0) => *step = Step::AfterLast,
                    Some(size) => *step = Step::Data(size),
                    None => break,
                },
                (Step::Data(left), _) => {
                    let (left, frame) = data(input, left);
                    *step = if left == 0 { Step::AfterData } else { Step::Data(left) };
                    return Ok(frame);
                }
                (Step::AfterData | Step::AfterLast, b"\r") => break,
                (Step::AfterData, [b'\r', b'\n', ..]) => {
                    drop(take(input, 2));
                    *step = Step::Size;
                }
                (Step::AfterLast, [b'\r', b'\n', ..]) => {
                    drop(take(input, 2));
                    self.0 = State::Done;
                }
                (Step::AfterData, _) | (Step::AfterLast, [b'\r' | b'\n', ..]) => {
                    return Err(Error::Malformed("a chunk does not end where its size says"));
                }
                (Step::AfterLast, _) => *step = Step::Trailers,
                (Step::Trailers, _) => {
                    let Some(trailers) = reader.trailers(input)? else { break };
                    self.0 = State::Done;
                    return Ok(Some(Frame::trailers(trailers)));
                }
            }
        }
        Ok(None)
    }
}

fn chunk_size(input: &mut BytesMut) -> Result<Option<u64>, Error> {
    let start = &input[..input.len().min(MAX_SIZE_LINE)];
    let end = memchr::memchr(b'\n', start).map(|at| at + 1);
    // Without these checks, httparse reads an empty line as 0, and a line feed as part of an
    // extension.
    match httparse::parse_chunk_size(&start[..end.unwrap_or(start.len())]) {
        Ok(httparse::Status::Complete((length, size))) if start[0].is_ascii_hexdigit() => {
            input.advance(length);
            Ok(Some(size))
        }
        Ok(httparse::Status::Partial) if end.is_none() && start.len() < MAX_SIZE_LINE => Ok(None),
        _ => Err(Error::Malformed("the size of a chunk is not valid")),
    }
}
