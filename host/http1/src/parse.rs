//! Reads heads, and decides where their bodies end (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, Version};
use httparse::{Header, ParserConfig};
use outbound_message::RawTarget;
use outbound_message::framing::{has_token, tokens};

use crate::section::{SectionReader, complete, fields};
use crate::{BodyDecoder, Error, HeadLimits, RawHead};

/// Up to this many header lines are parsed without a heap allocation.
const STACK_LINES: usize = 64;
/// The longest target that `http::Uri` can hold.
const MAX_TARGET: usize = u16::MAX as usize - 1;

/// Parses heads from input that arrives in arbitrary pieces.
pub struct Parser {
    sections: SectionReader,
}

pub struct Parsed<H> {
    pub head: H,
    pub body: BodyDecoder,
    /// Whether another message may follow this one.
    pub keeps_alive: bool,
}

impl Parser {
    pub fn new(limits: HeadLimits) -> Self {
        Self { sections: SectionReader::new(limits) }
    }

    /// Returns `None` until `input` contains the complete head.
    pub fn request(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<Option<Parsed<http::Request<()>>>, Error> {
        let check = |start: &[u8]| {
            httparse::Request::new(&mut []).parse(String::from_utf8_lossy(start).as_bytes())
        };
        let Some(raw) = self.head(input, check)? else { return Ok(None) };
        self.request_in(&raw).or_else(|error| self.with_raw_target(&raw).ok_or(error)?).map(Some)
    }

    /// Parses the head again with its target percent-encoded. Returns `None` if that changes nothing.
    fn with_raw_target(&self, raw: &[u8]) -> Option<Result<Parsed<http::Request<()>>, Error>> {
        let start = memchr::memchr(b' ', raw)? + 1;
        let (target, rest) = raw[start..].split_at(memchr::memchr(b' ', &raw[start..])?);
        let encoded = Some(RawTarget::encode(target)).filter(|it| it.len() > target.len())?;
        let parsed = self.request_in(&[&raw[..start], encoded.as_bytes(), rest].concat().into());
        Some(parsed.map(|mut parsed| {
            let slashes_before = if parsed.head.uri().authority().is_some() { 2 } else { 0 };
            let path = memchr::memchr_iter(b'/', target).nth(slashes_before);
            if let Some(raw_target) = path.and_then(|at| RawTarget::new(&target[at..])) {
                parsed.head.extensions_mut().insert(raw_target);
            }
            parsed
        }))
    }

    fn request_in(&self, raw: &Bytes) -> Result<Parsed<http::Request<()>>, Error> {
        let (mut stack, mut heap) = ([const { MaybeUninit::uninit() }; STACK_LINES], Vec::new());
        let lines = self.header_slots(raw, &mut stack, &mut heap)?;
        let mut parsed = httparse::Request::new(&mut []);
        complete(parsed.parse_with_uninit_headers(raw, lines)?)?;

        let target = parsed.path.unwrap_or_default().as_bytes();
        if target.len() > MAX_TARGET {
            return Err(Error::LongTarget);
        }
        let mut head = http::Request::new(());
        *head.version_mut() = version(parsed.version);
        *head.method_mut() = Method::from_bytes(parsed.method.unwrap_or_default().as_bytes())
            .map_err(|_| Error::Malformed("its method is not valid"))?;
        *head.uri_mut() = Uri::from_maybe_shared(raw.slice_ref(target))
            .map_err(|_| Error::Malformed("its target is not valid"))?;
        *head.headers_mut() = fields(raw, parsed.headers)?;
        if let Some(raw_head) = raw_head(raw, parsed.headers, None) {
            head.extensions_mut().insert(raw_head);
        }
        let (body, keeps_alive) = self.framing(head.version(), head.headers())?;
        Ok(Parsed { head, body: body.unwrap_or_default(), keeps_alive })
    }

    /// Parses a response, possibly an interim one, to a request with `method`.
    pub fn response(
        &mut self,
        input: &mut BytesMut,
        method: &Method,
    ) -> Result<Option<Parsed<http::Response<()>>>, Error> {
        let check =
            |start: &[u8]| lenient().parse_response(&mut httparse::Response::new(&mut []), start);
        let Some(raw) = self.head(input, check)? else { return Ok(None) };
        let (mut stack, mut heap) = ([const { MaybeUninit::uninit() }; STACK_LINES], Vec::new());
        let lines = self.header_slots(&raw, &mut stack, &mut heap)?;
        let mut parsed = httparse::Response::new(&mut []);
        complete(lenient().parse_response_with_uninit_headers(&mut parsed, &raw, lines)?)?;

        let status = StatusCode::from_u16(parsed.code.unwrap_or_default())
            .map_err(|_| Error::Malformed("its status is not valid"))?;
        let mut head = http::Response::new(());
        (*head.status_mut(), *head.version_mut()) = (status, version(parsed.version));
        *head.headers_mut() = fields(&raw, parsed.headers)?;
        simplify_transfer_codings(head.headers_mut());
        let reason = match parsed.reason {
            Some("") | None => Some(reason_in(&raw)),
            reason => reason.filter(|_| reason != status.canonical_reason()).map(str::as_bytes),
        };
        if let Some(raw_head) = raw_head(&raw, parsed.headers, reason) {
            head.extensions_mut().insert(raw_head);
        }
        let is_bodiless = method == Method::HEAD
            || method == Method::CONNECT && status.is_success()
            || status.is_informational()
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let (body, keeps_alive) = match is_bodiless {
            true => (BodyDecoder::default(), keeps_alive(head.version(), head.headers())),
            // Some origins send chunks in HTTP/1.0.
            false => match self.framing(Version::HTTP_11, head.headers())? {
                (Some(body), may_keep) => {
                    (body, may_keep && keeps_alive(head.version(), head.headers()))
                }
                (None, _) => (BodyDecoder::until_close(), false),
            },
        };
        Ok(Some(Parsed { head, body, keeps_alive }))
    }

    /// Calls `check` on the first bytes of an incomplete head, so that another protocol fails
    /// immediately.
    fn head(
        &mut self,
        input: &mut BytesMut,
        check: fn(&[u8]) -> httparse::Result<usize>,
    ) -> Result<Option<Bytes>, Error> {
        if self.sections.is_at_start() {
            input.advance(input.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        }
        let is_first = self.sections.is_at_start();
        let found = self.sections.read(input)?;
        match found.is_none() && is_first {
            true => match check(input) {
                Ok(_) | Err(httparse::Error::TooManyHeaders) => Ok(None),
                Err(error) => Err(error.into()),
            },
            false => Ok(found),
        }
    }

    fn header_slots<'a, 'b>(
        &self,
        raw: &[u8],
        stack: &'a mut [MaybeUninit<Header<'b>>],
        heap: &'a mut Vec<MaybeUninit<Header<'b>>>,
    ) -> Result<&'a mut [MaybeUninit<Header<'b>>], Error> {
        match memchr::memchr_iter(b'\n', raw).count() - 2 {
            count if count > self.sections.limits.lines => Err(Error::TooLarge),
            ..=STACK_LINES => Ok(stack),
            count => {
                heap.resize(count, MaybeUninit::uninit());
                Ok(heap)
            }
        }
    }

    /// Returns a decoder if the headers announce a body, and whether the connection can be reused.
    fn framing(
        &self,
        version: Version,
        headers: &HeaderMap,
    ) -> Result<(Option<BodyDecoder>, bool), Error> {
        let (keeps_alive, length) = (keeps_alive(version, headers), length(headers));
        let mut codings = tokens(headers, TRANSFER_ENCODING);
        match (codings.next(), codings.next()) {
            (None, _) => Ok((length?.map(BodyDecoder::of_length), keeps_alive)),
            _ if version == Version::HTTP_10 => {
                Err(Error::Malformed("HTTP/1.0 does not support transfer-encoding"))
            }
            // With both `transfer-encoding` and `content-length`, the sender may have meant the
            // length, so the connection is not reused.
            (Some(only), None) if only.eq_ignore_ascii_case(b"chunked") => Ok((
                Some(BodyDecoder::chunked(SectionReader::new(self.sections.limits))),
                keeps_alive && matches!(length, Ok(None)),
            )),
            _ => Err(Error::Malformed("it has a transfer coding other than chunked")),
        }
    }
}

/// Accepts the responses that browsers and curl accept. That is safe, because each is written again in correct form.
fn lenient() -> ParserConfig {
    let mut config = ParserConfig::default();
    config
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_space_before_first_header_name(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true);
    config
}

/// Removes `identity` and repeats of `chunked`, which clients ignore too.
fn simplify_transfer_codings(headers: &mut HeaderMap) {
    let is_plain = |coding: &[u8]| {
        coding.eq_ignore_ascii_case(b"chunked") || coding.eq_ignore_ascii_case(b"identity")
    };
    if headers.contains_key(TRANSFER_ENCODING) && tokens(headers, TRANSFER_ENCODING).all(is_plain) {
        match has_token(headers, TRANSFER_ENCODING, "chunked") {
            true => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
            false => headers.remove(TRANSFER_ENCODING),
        };
    }
}

/// `httparse` checks a reason phrase that is not ASCII, but does not return it.
fn reason_in(raw: &[u8]) -> &[u8] {
    let line = &raw[..memchr::memchr(b'\n', raw).unwrap_or_default()];
    let from_status = line.get("HTTP/1.1".len()..).unwrap_or_default().trim_ascii();
    from_status.get("200 ".len()..).unwrap_or_default()
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

fn keeps_alive(version: Version, headers: &HeaderMap) -> bool {
    !has_token(headers, CONNECTION, "close")
        && (version == Version::HTTP_11 || has_token(headers, CONNECTION, "keep-alive"))
}

pub(crate) fn length(headers: &HeaderMap) -> Result<Option<u64>, Error> {
    let digit = |sum: u64, byte: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    tokens(headers, CONTENT_LENGTH).try_fold(None, |before, text| {
        match text.iter().try_fold(0, digit).filter(|_| !text.is_empty()) {
            None => Err(Error::Malformed("its length is not a number")),
            length if before.is_none() || before == length => Ok(length),
            _ => Err(Error::Malformed("it has two different lengths")),
        }
    })
}

fn raw_head(raw: &Bytes, lines: &[Header<'_>], reason: Option<&[u8]>) -> Option<RawHead> {
    let has_capitals = |line: &Header<'_>| line.name.bytes().any(|byte| byte.is_ascii_uppercase());
    let range = |line: &Header<'_>| {
        let start = line.name.as_ptr().addr() - raw.as_ptr().addr();
        start as u32..(start + line.name.len()) as u32
    };
    (reason.is_some() || lines.iter().any(has_capitals)).then(|| RawHead {
        head: raw.clone(),
        names: lines.iter().map(range).collect(),
        reason: reason.map(Bytes::copy_from_slice),
    })
}
