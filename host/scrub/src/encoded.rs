//! Masks a body that has a `content-encoding`, and leaves its bytes alone where that can be done.
//!
//! An encoding cannot be taken over halfway, so the choice is made before the first byte leaves:
//!
//! | body | without an echo | with one |
//! |---|---|---|
//! | read whole beforehand | as it came | encoded anew |
//! | a stream, or a large one without a length | encoded anew | encoded anew |
//! | a large one with a length | as it came | cut off before the echo |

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
use outbound_message::{Body, BodyError, Code, Coding, Decoder, Problem};

use crate::{Masker, Scrubber, is_of_type, transcode, unreadable};

/// The most that is read beforehand.
const WHOLE: usize = 2 << 20;
/// How long a body without a length, or one of events, has to end in, before it is taken for a stream.
const PROMPT: Duration = Duration::from_millis(50);
/// How far what is passed on stays behind what was searched. A decoder yields nothing of a block
/// until it has all of it, which in zstd is up to 128 KiB.
const LAG: usize = 256 << 10;
/// What a frame is counted as besides its bytes.
const FRAME_COST: usize = 64;

pub(crate) async fn clean(
    scrubber: &Scrubber,
    coding: Coding,
    headers: &mut HeaderMap,
    body: Body,
) -> Result<Body, Problem> {
    let mut search = Search::new(scrubber, coding, body);
    let has_length = search.has_length;
    let reading = std::future::poll_fn(|cx| search.poll_until(WHOLE, cx));
    let read = match has_length && !is_of_type(headers, "text/event-stream") {
        true => Some(reading.await),
        false => tokio::time::timeout(PROMPT, reading).await.ok(),
    };
    match read {
        Some(Ok(())) if !search.has_found() && (has_length || search.has_ended) => {
            Ok(Body::stream(search))
        }
        Some(Err(Stop::Undecodable(error))) if error.kind() == ErrorKind::OutOfMemory => {
            Err(Code::Overloaded.because(format_args!(
                "the origin answered, but its response cannot be searched for secrets: {error}"
            )))
        }
        Some(Err(Stop::Undecodable(error))) => Err(unreadable(error)),
        Some(Err(Stop::Broken(error))) => {
            Err(Code::Body.because(format_args!("the origin's response was cut off: {error}")))
        }
        Some(Ok(())) | None => {
            forget_the_bytes(headers);
            let memory = search.release_decoder();
            let Search { mut body, mut read, .. } = search;
            // What was read ahead counts until it has been decoded again.
            if let Some(last) = read.iter_mut().rev().find_map(Frame::data_mut) {
                *last = Memory::attach(std::mem::take(last), memory);
            }
            body.unread(read);
            let masked = scrubber.sieve(transcode::decoded(body, coding), Masker::new(scrubber));
            Ok(transcode::encoded(masked, coding))
        }
    }
}

/// Takes out what speaks of the bytes as the origin encoded them.
fn forget_the_bytes(headers: &mut HeaderMap) {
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

/// Reads ahead and searches. As a body, it yields what was found clean, as it came.
struct Search {
    body: Body,
    scrubber: Scrubber,
    decoder: Decoder,
    /// One for the decoded bytes, and one for what decoding skips, such as gzip's comment.
    maskers: [Masker; 2],
    read: VecDeque<Frame<Bytes>>,
    /// The bytes in `read`.
    ahead: usize,
    has_length: bool,
    has_ended: bool,
    /// For `read`, once the decoder no longer reserves it.
    memory: Option<Reservation>,
}

enum Stop {
    Undecodable(std::io::Error),
    Broken(BodyError),
}

impl Search {
    fn new(scrubber: &Scrubber, coding: Coding, body: Body) -> Self {
        let (mut decoder, length) = (coding.decoder(), body.size_hint().exact());
        decoder.set_extra_memory(length.map_or(WHOLE, |length| length.min(WHOLE as u64) as usize));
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

    /// Goes on until more than `limit` has been read ahead, or all of the body.
    fn poll_until(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Stop>> {
        while !self.has_ended {
            let decoded = ready!(transcode::poll_pull(&mut self.decoder, cx));
            if let Some(chunk) = decoded.map_err(Stop::Undecodable)? {
                self.maskers[0].mask(chunk);
            } else if self.body.is_end_stream() {
                self.decoder.finish().map_err(Stop::Undecodable)?;
                (self.memory, self.has_ended) = (self.release_decoder(), true);
            } else if self.ahead > limit || self.read.len() > WHOLE / FRAME_COST {
                break;
            } else if let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                let mut frame = frame.map_err(Stop::Broken)?;
                frame
                    .trailers_mut()
                    .into_iter()
                    .for_each(|trailers| self.scrubber.clean_headers(trailers));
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

impl HttpBody for Search {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let next = self.read.front().and_then(Frame::data_ref).map_or(0, Bytes::len);
        let ahead = self.ahead.max(LAG);
        self.decoder.set_extra_memory(ahead);
        ready!(self.poll_until(LAG + next, cx)).map_err(|stop| match stop {
            Stop::Undecodable(error) => error.into(),
            Stop::Broken(error) => error,
        })?;
        if self.has_found() {
            return Poll::Ready(Some(Err(
                "the body holds a secret, too far in to be masked".into()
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
