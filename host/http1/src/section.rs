//! Reads a section of header lines: a head or trailers.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use httparse::Header;

use crate::Error;
use crate::buffered::take;

#[derive(Clone, Copy)]
pub struct HeadLimits {
    pub bytes: usize,
    pub lines: usize,
}

/// Finds the end of a section in input that arrives in arbitrary pieces, searching each byte once.
pub(crate) struct SectionReader {
    pub limits: HeadLimits,
    searched: usize,
}

impl SectionReader {
    pub fn new(limits: HeadLimits) -> Self {
        Self { limits, searched: 0 }
    }

    pub fn is_at_start(&self) -> bool {
        self.searched == 0
    }

    /// Takes everything up to and including the empty line that ends a head or trailers.
    pub fn read(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, Error> {
        let end = memchr::memchr_iter(b'\n', &input[self.searched..])
            .map(|at| self.searched + at)
            .find(|&at| matches!(input[..at], [.., b'\n'] | [.., b'\n', b'\r']));
        if end.unwrap_or(input.len()) >= self.limits.bytes {
            return Err(Error::TooLarge);
        }
        self.searched = if end.is_some() { 0 } else { input.len() };
        Ok(end.map(|end| take(input, end + 1)))
    }

    /// Parses a trailer section, which must have at least one field.
    pub fn trailers(&mut self, input: &mut BytesMut) -> Result<Option<HeaderMap>, Error> {
        let Some(raw) = self.read(input)? else { return Ok(None) };
        let count = memchr::memchr_iter(b'\n', &raw).count() - 1;
        if count > self.limits.lines {
            return Err(Error::TooLarge);
        }
        let mut lines = vec![httparse::EMPTY_HEADER; count];
        let (_, lines) = complete(httparse::parse_headers(&raw, &mut lines)?)?;
        fields(&raw, lines).map(Some)
    }
}

pub(crate) fn complete<T>(status: httparse::Status<T>) -> Result<T, Error> {
    match status {
        httparse::Status::Complete(parsed) => Ok(parsed),
        httparse::Status::Partial => Err(Error::Malformed("its head ends too soon")),
    }
}

pub(crate) fn fields(raw: &Bytes, lines: &[Header<'_>]) -> Result<HeaderMap, Error> {
    // Leave room for a header that a handler adds.
    let mut headers = HeaderMap::try_with_capacity(lines.len() + 1).map_err(|_| Error::TooLarge)?;
    for line in lines {
        let name = HeaderName::from_bytes(line.name.as_bytes()).map_err(|_| Error::TooLarge)?;
        let value = HeaderValue::from_maybe_shared(raw.slice_ref(line.value))
            .or_else(|_| unfolded(line.value))?;
        headers.try_append(name, value).map_err(|_| Error::TooLarge)?;
    }
    Ok(headers)
}

fn unfolded(value: &[u8]) -> Result<HeaderValue, Error> {
    let lines: Vec<_> = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
    HeaderValue::from_bytes(lines.join(&b' ').trim_ascii())
        .map_err(|_| httparse::Error::HeaderValue.into())
}
