//! Replaces an echoed secret with its placeholder, so that a client can send the echo back.
//!
//! This runs before masking, which hides whatever is left. It must therefore never change a part of a secret, or the
//! rest would no longer be found. Where it cannot be sure of that, it changes nothing.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_RANGE, CONTENT_TYPE};
use http_body::Body as _;
use outbound_budget::Memory;
use outbound_message::{Body, Decoder, framing};

use crate::Scrubber;
use crate::filter::{FilterOutput, StreamFilter};
use crate::patterns::Form;

/// The longest body with a stated length that is read ahead so that its length can change.
const READ_AHEAD: u64 = 1 << 20;
/// How long such a body is waited for, unless it is JSON, which is useless until it is complete.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
/// The most base64 that is held back before a possible secret.
const MAX_WORD: usize = 16 << 10;
/// Limits on a stream's held bytes and on the secrets in one chunk. Past either, the stream is only masked.
const MAX_HELD: usize = 64 << 10;
const MAX_ECHOES: usize = 4096;

/// One occurrence of a secret.
struct Echo<'a> {
    at: Range<usize>,
    form: Form,
    /// The length of the value, and its placeholder if it has one.
    length: usize,
    placeholder: Option<&'a str>,
}

pub struct Restorer {
    scrubber: Scrubber,
    held: Bytes,
    keeps_length: bool,
    /// Whether the client waits for the entire body, so that holding bytes back cannot stall it.
    is_document: bool,
    has_stopped: bool,
}

impl Scrubber {
    /// Returns a copy of `text` with placeholders for secrets, or `None` if there is nothing to replace.
    pub(crate) fn restore(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.placeholders.first()?;
        restored(text, &self.echoes(text)?, false)
    }

    /// `body` must have no `content-encoding`. `headers` may get another `content-length`.
    pub(crate) async fn restore_body(&self, headers: &mut HeaderMap, mut body: Body) -> Body {
        if self.placeholders.is_empty() {
            return body;
        }
        let length = body.size_hint().exact();
        let is_range = headers.contains_key(CONTENT_RANGE);
        let changes_length =
            self.placeholders.iter().any(|(value, text)| !value.always_has_length(text.len()));
        let mut memory = Memory::current().buffer();
        if let Some(length) = length.filter(|length| *length <= READ_AHEAD && !is_range)
            && (body.is_in_memory() || changes_length)
            && memory.try_resize(3 * length as usize).is_ok()
        {
            let timeout = if type_contains(headers, "json") { Duration::MAX } else { READ_TIMEOUT };
            let reading =
                tokio::time::timeout(timeout, body.peek(length as usize, Decoder::default()));
            // A body that has failed keeps failing, so the error is not lost.
            if let Ok(Ok(whole)) = reading.await {
                let text = self.restore(&whole.bytes).unwrap_or(whole.bytes);
                memory.force_resize(text.len());
                body.replace_start(length as usize, Memory::attach(text.into(), memory));
                framing::correct_content_length(headers, &body);
                return body;
            }
        }
        self.filter_body(body, Restorer::new(self, headers, length.is_some() || is_range))
    }

    /// In order, with the longest first where several start together. Returns `None` if there are too many.
    fn echoes(&self, text: &[u8]) -> Option<Vec<Echo<'_>>> {
        let found = self.values.iter().flat_map(|value| {
            let own = self.placeholders.iter().find(|(own, _)| std::sync::Arc::ptr_eq(own, value));
            let (length, placeholder) = (value.length, own.map(|(_, text)| &**text));
            value.iter().filter(|pattern| pattern.form != Form::Surrounding).flat_map(
                move |pattern| {
                    pattern.find_in(text).map(move |at| Echo {
                        at,
                        form: pattern.form,
                        length,
                        placeholder,
                    })
                },
            )
        });
        let mut found: Vec<_> = found.take(MAX_ECHOES + 1).collect();
        found.sort_by_key(|echo| (echo.at.start, Reverse(echo.at.end), echo.placeholder.is_none()));
        (found.len() <= MAX_ECHOES).then_some(found)
    }
}

fn restored(text: &[u8], echoes: &[Echo<'_>], keeps_length: bool) -> Option<Vec<u8>> {
    // `reach` is where the earlier echoes and replacements end.
    let (mut output, mut done, mut reach) = (Vec::new(), 0, 0);
    for (index, echo) in echoes.iter().enumerate() {
        if echo.at.start >= reach
            && let next = echoes[index + 1..].iter().find(|other| other.at.end > echo.at.end)
            && let Some((at, new)) =
                echo.replacement(text, reach..next.map_or(text.len(), |next| next.at.start))
            && (!keeps_length || new.len() == at.len())
        {
            output.extend_from_slice(&text[done..at.start]);
            output.extend(new);
            done = at.end;
        }
        reach = reach.max(echo.at.end).max(done);
    }
    (done > 0).then(|| [&output, &text[done..]].concat())
}

impl Echo<'_> {
    /// Returns a range within `free`, and what to put there.
    fn replacement(&self, text: &[u8], free: Range<usize>) -> Option<(Range<usize>, Vec<u8>)> {
        let placeholder = self.placeholder?.as_bytes();
        let after = text.get(self.at.end..free.end)?;
        let Form::Base64 { offset } = self.form else {
            // A placeholder has no character that a URL, JSON or HTML must escape.
            return Some((self.at.clone(), placeholder.to_vec()));
        };
        // Another length shifts all the base64 that follows, so it is encoded again up to its end.
        let start =
            self.at.start.checked_sub((offset * 8).div_ceil(6)).filter(|at| *at >= free.start)?;
        let end = self.at.end + after.iter().take_while(|byte| is_base64(**byte)).count();
        if text.get(end).copied().is_some_and(is_base64) {
            return None;
        }
        let padding = text[end..free.end].iter().take(2).take_while(|byte| **byte == b'=').count();
        let mut plain = STANDARD_NO_PAD.decode(&text[start..end]).ok()?;
        plain.get(offset..offset + self.length)?;
        plain.splice(offset..offset + self.length, placeholder.iter().copied());
        let engine =
            if (end + padding - start).is_multiple_of(4) { STANDARD } else { STANDARD_NO_PAD };
        Some((start..end + padding, engine.encode(plain).into()))
    }
}

impl Restorer {
    pub fn new(scrubber: &Scrubber, headers: &HeaderMap, keeps_length: bool) -> Self {
        let is_document = type_contains(headers, "+json");
        Self {
            scrubber: scrubber.clone(),
            held: Bytes::new(),
            keeps_length,
            is_document,
            has_stopped: false,
        }
    }

    fn partial_match_len(&self, text: &[u8]) -> usize {
        self.scrubber.patterns().map(|pattern| pattern.partial_match_len(text)).max().unwrap_or(0)
    }

    fn pass(&self, text: Bytes, echoes: &[Echo<'_>]) -> Bytes {
        restored(&text, echoes, self.keeps_length).map_or(text, Bytes::from)
    }

    /// Returns how much of `text` can be decided without the bytes that follow it.
    fn decided_len(&self, text: &[u8], echoes: &[Echo<'_>]) -> usize {
        let word_start = |end: usize| {
            let before = text[..end].iter().rev().take(MAX_WORD);
            end - before.take_while(|byte| is_base64(**byte) || **byte == b'=').count()
        };
        let (partial, last_word) = (self.partial_match_len(text), word_start(text.len()));
        if partial == 0 && !self.is_document && echoes.iter().all(|echo| echo.at.end < last_word) {
            return text.len();
        }
        let mut end = word_start(text.len() - partial);
        for echo in echoes.iter().rev() {
            if echo.at.end >= end {
                end = end.min(echo.at.start.saturating_sub(3));
            }
        }
        end
    }
}

impl StreamFilter for Restorer {
    fn feed(&mut self, chunk: Bytes, output: &mut FilterOutput) -> io::Result<()> {
        let text: Bytes = match std::mem::take(&mut self.held) {
            held if held.is_empty() => chunk,
            held => [held, chunk].concat().into(),
        };
        if !self.has_stopped
            && let Some(mut echoes) = self.scrubber.echoes(&text)
            && let end = self.decided_len(&text, &echoes)
            && text.len() - end <= MAX_HELD
        {
            echoes.retain(|echo| echo.at.end <= end);
            output.push(self.pass(text.slice(..end), &echoes));
            self.held = Bytes::copy_from_slice(&text[end..]);
        } else {
            self.has_stopped = true;
            output.push(text);
        }
        Ok(())
    }

    fn set_scrubber(&mut self, scrubber: &Scrubber) {
        self.scrubber = scrubber.clone();
    }

    fn can_flush_held(&self) -> bool {
        !self.held.is_empty()
            && !self.is_document
            && self
                .scrubber
                .patterns()
                .all(|pattern| pattern.may_release(pattern.partial_match_len(&self.held)))
    }

    fn flush_held(&mut self, output: &mut FilterOutput) {
        // If these bytes start a secret, its rest could contain another one, which must then not be replaced.
        self.has_stopped = self.partial_match_len(&self.held) > 0;
        let held = std::mem::take(&mut self.held);
        let echoes = self.scrubber.echoes(&held).filter(|_| !self.has_stopped);
        output.push(self.pass(held, &echoes.unwrap_or_default()));
    }

    fn finish(&mut self, output: &mut FilterOutput) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let echoes = self.scrubber.echoes(&held).unwrap_or_default();
        output.push(self.pass(held, &echoes));
        Ok(())
    }

    fn keeps_length(&self) -> bool {
        self.keeps_length
    }
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

fn type_contains(headers: &HeaderMap, part: &str) -> bool {
    headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .is_some_and(|kind| kind.contains(part))
}
