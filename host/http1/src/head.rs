//! Serializes heads and trailers.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, StatusCode, Version};

use crate::{RawHead, parse};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    /// The remaining length.
    Length(u64),
    Chunked,
    UntilClose,
}

pub(crate) struct HeadWriter<'a> {
    pub bytes: Vec<u8>,
    raw_head: Option<&'a RawHead>,
    /// The line of `raw_head` where the last name was found.
    line: usize,
}

impl<'a> HeadWriter<'a> {
    pub fn new(bytes: Vec<u8>, raw_head: Option<&'a RawHead>) -> Self {
        Self { bytes, raw_head, line: 0 }
    }

    pub fn push(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }

    pub fn status_line(&mut self, version: Version, status: StatusCode) {
        let own = self.raw_head.and_then(|raw_head| raw_head.reason.as_deref());
        let reason = own.unwrap_or(status.canonical_reason().unwrap_or_default().as_bytes());
        let version = if version == Version::HTTP_10 { b"HTTP/1.0 " } else { b"HTTP/1.1 " };
        self.push(&[version, status.as_str().as_bytes(), b" ", reason, b"\r\n"]);
    }

    pub fn fields(&mut self, headers: &HeaderMap, mut framing: Option<Framing>) {
        let (mut last, mut first_line) = (None, 0);
        for (name, value) in headers {
            let is_repeat = last.replace(name) == Some(name);
            let from = if is_repeat { self.line + 1 } else { first_line };
            if name == CONTENT_LENGTH {
                match framing.take_if(|framing| matches!(framing, Framing::Length(_))) {
                    Some(Framing::Length(length))
                        if parse::length(headers).ok() == Some(Some(length))
                            && !value.as_bytes().contains(&b',') =>
                    {
                        self.field(name, value.as_bytes(), from);
                    }
                    other => self.framing(other),
                }
            } else if name != TRANSFER_ENCODING {
                self.field(name, value.as_bytes(), from);
            }
            first_line = if is_repeat { first_line } else { self.line };
        }
        self.framing(framing);
    }

    fn framing(&mut self, framing: Option<Framing>) {
        match framing {
            Some(Framing::Length(length)) => {
                self.field(&CONTENT_LENGTH, length.to_string().as_bytes(), 0);
            }
            Some(Framing::Chunked) => self.field(&TRANSFER_ENCODING, b"chunked", 0),
            Some(Framing::UntilClose) | None => {}
        }
    }

    pub fn field(&mut self, name: &HeaderName, value: &[u8], from: usize) {
        let name = name.as_str().as_bytes();
        let found = self.raw_head.and_then(|raw_head| raw_head.find(name, from));
        let (line, name) = found.unwrap_or((self.line, name));
        self.line = line;
        // Write an empty value without a space, as curl does.
        let colon: &[u8] = if value.is_empty() { b":" } else { b": " };
        self.push(&[name, colon, value, b"\r\n"]);
    }

    pub fn end(mut self) -> Vec<u8> {
        self.push(&[b"\r\n"]);
        self.bytes
    }
}

pub(crate) fn write_trailers(trailers: &HeaderMap, bytes: &mut Vec<u8>) {
    let mut out = HeadWriter::new(std::mem::take(bytes), None);
    out.fields(trailers, None);
    *bytes = out.end();
}
