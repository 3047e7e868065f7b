//! Masks a body that has a `content-encoding`, and keeps its original bytes where possible.
//!
//! Re-encoding cannot start in the middle of a body, so the choice is made before the first byte is
//! forwarded:
//!
//! | body | without a secret | with a secret |
//! |---|---|---|
//! | small enough to read ahead completely | unchanged | re-encoded |
//! | a stream, or large and without a length | re-encoded | re-encoded |
//! | large and with a length | unchanged | cut off before the secret |

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{ETAG, HeaderName, HeaderValue};
use http_body::{Body as HttpBody, Frame, SizeHint};
use outbound_budget::{Memory, Reservation};
use outbound_message::{Body, BodyError, Code, Coding, Decoder, PolledFrame, Problem};

use crate::{Masker, Scrubber, is_of_type, transcode, unscrubbable};

/// The most bytes that are read ahead before choosing.
const READ_AHEAD: usize = 2 << 20;
/// An event stream, or a body without a length, is treated as a stream unless it ends within this
/// time.
const STREAM_TIMEOUT: Duration = Duration::from_millis(50);
/// How far forwarding stays behind the search. A decoder produces nothing from a block until it has
/// the entire block, which in zstd is up to 128 KiB.
const LAG: usize = 256 << 10;
/// The memory that each frame is assumed to use besides its data.
const FRAME_COST: usize = 64;

pub(crate) async fn mask_body(
    scrubber: &Scrubber,
    coding: Coding,
    headers: &mut HeaderMap,
    body: Body,
) -> Result<Body, Problem> {
    let mut search = SearchedBody::new(scrubber, coding, body);
    let has_length = search.has_length;
    let reading = std::future::poll_fn(|cx| search.poll_until(READ_AHEAD, cx));
    let read = match has_length && !is_of_type(headers, "text/event-stream") {
        true => Some(reading.await),
        false => tokio::time::timeout(STREAM_TIMEOUT, reading).await.ok(),
    };
    match read {
        Some(Ok(())) if !search.has_found() && (has_length || search.has_ended) => {
            Ok(Body::stream(search))
        }
        Some(Err(SearchError::Undecodable(error))) if error.kind() == ErrorKind::OutOfMemory => {
            Err(Code::Overloaded.because(format_args!(
                "the origin answered, but its response cannot be searched for secrets: {error}"
            )))
        }
        Some(Err(SearchError::Undecodable(error))) => Err(unscrubbable(error)),
        Some(Err(SearchError::Body(error))) => {
            Err(Code::BodyError.because(format_args!("the origin's response was cut off: {error}")))
        }
        Some(Ok(())) | None => {
            remove_stale_headers(headers);
            let memory = search.release_decoder();
            let SearchedBody { mut body, mut read, .. } = search;
            // The bytes that were read ahead stay charged to the container until they are decoded
            // again.
            if let Some(last) = read.iter_mut().rev().find_map(Frame::data_mut) {
                *last = Memory::attach(std::mem::take(last), memory);
            }
            body.unread(read);
            let restored = scrubber.restore_body(headers, transcode::decoded(body, coding)).await;
            Ok(transcode::encoded(scrubber.mask_body(restored), coding))
        }
    }
}

/// Removes or weakens the headers that describe the body's original encoded bytes.
fn remove_stale_headers(headers: &mut HeaderMap) {
    const NAMES: [&str; 7] = [
        "accept-ranges",
        "content-digest",
        "content-length",
        "content-md5",
        "digest",
        "repr-digest",
        "x-goog-hash",
    ];
    let is_stale = |name: &&HeaderName| {
        NAMES.contains(&name.as_str()) || name.as_str().starts_with("x-amz-checksum-")
    };
    while let Some(name) = headers.keys().find(is_stale).cloned() {
        headers.remove(name);
    }
    let strong = headers.get(ETAG).filter(|etag| etag.as_bytes().starts_with(b"\""));
    if let Some(weak) =
        strong.and_then(|etag| HeaderValue::try_from([b"W/", etag.as_bytes()].concat()).ok())
    {
        headers.insert(ETAG, weak);
    }
}

/// Reads ahead and searches for secrets. As a body, it yields the original bytes that contain none.
struct SearchedBody {
    body: Body,
    scrubber: Scrubber,
    decoder: Decoder,
    /// One masker for the decoded bytes, and one for the raw bytes, because decoding skips parts
    /// such as a gzip comment.
    maskers: [Masker; 2],
    read: VecDeque<Frame<Bytes>>,
    /// The number of bytes in `read`.
    ahead: usize,
    has_length: bool,
    has_ended: bool,
    /// The reservation for `read`, after the decoder has released it.
    memory: Option<Reservation>,
}

enum SearchError {
    Undecodable(std::io::Error),
    Body(BodyError),
}

impl SearchedBody {
    fn new(scrubber: &Scrubber, coding: Coding, body: Body) -> Self {
        let (mut decoder, length) = (coding.decoder(), body.size_hint().exact());
        decoder.set_extra_memory(
            length.map_or(READ_AHEAD, |length| length.min(READ_AHEAD as u64) as usize),
        );
        Self {
            has_length: length.is_some(),
            body,
            scrubber: scrubber.clone(),
            decoder,
            maskers: [Masker::new(scrubber), Masker::new(scrubber)],
            read: VecDeque::new(),
            ahead: 0,
            has_ended: false,
            memory: None,
        }
    }

    fn release_decoder(&mut self) -> Option<Reservation> {
        self.decoder.set_extra_memory(self.ahead);
        self.decoder.release().or(self.memory.take())
    }

    fn has_found(&self) -> bool {
        self.maskers.iter().any(Masker::has_found)
    }

    /// Reads and searches until more than `limit` bytes are buffered or the body ends.
    fn poll_until(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), SearchError>> {
        while !self.has_ended {
            let decoded = ready!(transcode::poll_pull(&mut self.decoder, cx));
            if let Some(chunk) = decoded.map_err(SearchError::Undecodable)? {
                self.maskers[0].mask(chunk);
            } else if self.body.is_end_stream() {
                self.decoder.finish().map_err(SearchError::Undecodable)?;
                (self.memory, self.has_ended) = (self.release_decoder(), true);
            } else if self.ahead > limit || self.read.len() > READ_AHEAD / FRAME_COST {
                break;
            } else if let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                let mut frame = frame.map_err(SearchError::Body)?;
                frame
                    .trailers_mut()
                    .into_iter()
                    .for_each(|trailers| self.scrubber.mask_headers(trailers));
                let chunk = frame.data_ref().cloned().unwrap_or_default();
                self.ahead += chunk.len();
                self.read.push_back(frame);
                self.maskers[1].mask(chunk.clone());
                self.decoder.push(chunk);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl HttpBody for SearchedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let next = self.read.front().and_then(Frame::data_ref).map_or(0, Bytes::len);
        let ahead = self.ahead.max(LAG);
        self.decoder.set_extra_memory(ahead);
        ready!(self.poll_until(LAG + next, cx)).map_err(|stop| match stop {
            SearchError::Undecodable(error) => error.into(),
            SearchError::Body(error) => error,
        })?;
        if self.has_found() {
            return Poll::Ready(Some(Err(
                "the compressed body contains a secret that was found too late to be masked".into(),
            )));
        }
        self.ahead -= next;
        Poll::Ready(self.read.pop_front().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.read.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.size_hint().exact().filter(|_| self.has_length);
        rest.map(|rest| SizeHint::with_exact(rest + self.ahead as u64)).unwrap_or_default()
    }
}
