//! A body that streams, and whose start can be looked at without consuming it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;

use crate::Decoder;

/// The methods of `http_body::Body` that tell of its size, each passed to the body in a field.
#[macro_export]
macro_rules! pass_size_to {
    ($field:ident) => {
        fn is_end_stream(&self) -> bool {
            http_body::Body::is_end_stream(&self.$field)
        }

        fn size_hint(&self) -> http_body::SizeHint {
            http_body::Body::size_hint(&self.$field)
        }
    };
}

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// The body of a request or a response. Once it has failed it keeps failing, so that a body which
/// was cut off can never be sent on as whole.
#[derive(Default)]
pub struct Body {
    /// What comes before `rest`.
    ready: VecDeque<Frame<Bytes>>,
    rest: Rest,
    /// Set by whoever feeds this body, to tell it from one that comes from elsewhere.
    pub maker: usize,
    /// Set once the host has all of it, and good for as long as nobody takes from it.
    pub held: Option<Box<Held>>,
}

/// What is known of a body that is held whole.
pub struct Held {
    pub length: u64,
    /// In hexadecimal.
    pub sha256: String,
    pub start: Vec<u8>,
}

#[derive(Default)]
enum Rest {
    #[default]
    End,
    Stream(Pin<Box<dyn HttpBody<Data = Bytes, Error = BodyError> + Send>>),
    Failed,
}

/// The leading bytes of a body.
#[derive(Debug, PartialEq, Eq)]
pub struct Prefix {
    pub bytes: Vec<u8>,
    /// Whether they are known to be all of it.
    pub complete: bool,
}

/// Encoded bytes that may be held beyond twice the decoded ones: an encoding can go on without end
/// and yield nothing.
const ENCODING_SLACK: usize = 256 * 1024;

impl Body {
    pub fn stream(
        body: impl HttpBody<Data = Bytes, Error: Into<BodyError>> + Send + 'static,
    ) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        Self { rest: Rest::Stream(Box::pin(body.map_err(Into::into))), ..Self::default() }
    }

    /// One that has been cut off.
    pub fn failed() -> Self {
        Self { rest: Rest::Failed, ..Self::default() }
    }

    /// Keeps `guard` until the body is dropped.
    #[must_use]
    pub fn holding(self, guard: impl Send + 'static) -> Self {
        Self {
            rest: Rest::Stream(Box::pin(Holding { body: self, _guard: Box::new(guard) })),
            ..Self::default()
        }
    }

    /// Waits for the first `limit` bytes, decoded, and leaves the body as it was.
    pub async fn peek(&mut self, limit: usize, mut decoder: Decoder) -> Result<Prefix, BodyError> {
        let (mut bytes, mut frames, mut encoded) = (Vec::new(), 0, 0);
        let complete = loop {
            while bytes.len() <= limit
                && let Some(chunk) = std::future::poll_fn(|cx| decoder.poll_pull(cx)).await?
            {
                bytes.extend_from_slice(&chunk);
            }
            if bytes.len() > limit {
                break false;
            }
            if let Some(frame) = self.ready.get(frames) {
                let data = frame.data_ref().cloned().unwrap_or_default();
                (frames, encoded) = (frames + 1, encoded + data.len());
                decoder.push(data);
            } else if matches!(self.rest, Rest::End) {
                decoder.finish()?;
                break true;
            } else if bytes.len() == limit || encoded > 2 * limit + ENCODING_SLACK {
                break false;
            } else if let Some(frame) = std::future::poll_fn(|cx| self.poll_rest(cx)).await {
                self.ready.push_back(frame?);
            }
        };
        bytes.truncate(limit);
        Ok(Prefix { bytes, complete })
    }

    /// Puts frames that were read back at the start.
    pub fn unread(&mut self, frames: impl IntoIterator<Item = Frame<Bytes>>) {
        self.ready = frames.into_iter().chain(self.ready.drain(..)).collect();
    }

    /// Whether all of it is in memory.
    pub fn is_whole(&self) -> bool {
        matches!(self.rest, Rest::End)
    }

    /// All of it, if that is one chunk in memory.
    pub fn only_chunk(&mut self) -> Option<&mut Bytes> {
        let is_only = self.is_whole() && self.ready.len() == 1;
        self.ready.front_mut().filter(|_| is_only)?.data_mut()
    }

    /// The bytes that are in memory.
    pub fn buffered(&self) -> usize {
        self.ready.iter().filter_map(Frame::data_ref).map(Bytes::len).sum()
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let stream = match &mut self.rest {
            Rest::End => return Poll::Ready(None),
            Rest::Failed => return Poll::Ready(Some(Err("the body was cut off".into()))),
            Rest::Stream(stream) => stream,
        };
        let frame = ready!(stream.as_mut().poll_frame(cx));
        match &frame {
            Some(Ok(_)) if !stream.is_end_stream() => {}
            Some(Ok(_)) | None => self.rest = Rest::End,
            Some(Err(_)) => self.rest = Rest::Failed,
        }
        Poll::Ready(frame)
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        let ready = (!bytes.is_empty()).then(|| Frame::data(bytes)).into_iter().collect();
        Self { ready, ..Self::default() }
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.ready.pop_front() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && matches!(self.rest, Rest::End)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            // With a length, HTTP/1.1 has no place for trailers.
            Rest::End if self.ready.back().is_some_and(Frame::is_trailers) => None,
            Rest::End => Some(0),
            Rest::Stream(stream) => stream.size_hint().exact(),
            Rest::Failed => None,
        };
        rest.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(rest + self.buffered() as u64)
        })
    }
}

struct Holding {
    body: Body,
    _guard: Box<dyn Send>,
}

impl HttpBody for Holding {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    pass_size_to!(body);
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Script(VecDeque<Result<&'static str, &'static str>>);

    impl HttpBody for Script {
        type Data = Bytes;
        type Error = &'static str;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
            Poll::Ready(self.0.pop_front().map(|step| step.map(|text| Frame::data(text.into()))))
        }
    }

    #[tokio::test]
    async fn peeking_leaves_the_body_whole() {
        let mut body = Body::stream(Script([Ok("one "), Ok("two "), Ok("three")].into()));
        for (limit, bytes, complete) in
            [(0, "", false), (6, "one tw", false), (4, "one ", false), (99, "one two three", true)]
        {
            assert_eq!(
                body.peek(limit, Decoder::default()).await.unwrap(),
                Prefix { bytes: bytes.into(), complete }
            );
        }
        assert_eq!(body.size_hint().exact(), Some(13));
        assert_eq!(body.collect().await.unwrap().to_bytes(), "one two three");
    }

    #[tokio::test]
    async fn a_body_that_failed_under_a_peek_stays_failed() {
        let mut body = Body::stream(Script([Ok("half"), Err("reset")].into()));
        assert!(body.peek(99, Decoder::default()).await.is_err());
        assert_eq!(body.size_hint().exact(), None);
        assert!(body.collect().await.is_err());
    }
}
