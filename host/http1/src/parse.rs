//! Reads heads, and decides where their bodies end (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use httparse::{Header, ParserConfig};
use outbound_message::framing::{has_token, tokens};

use crate::wire::take;
use crate::{Decoder, Error, Spelling};

/// Header lines that are parsed on the stack.
const USUAL_LINES: usize = 64;
/// The most that `http::Uri` holds.
const MAX_TARGET: usize = u16::MAX as usize - 1;

#[derive(Clone, Copy)]
pub struct HeadLimits {
    pub bytes: usize,
    pub lines: usize,
}

/// Finds heads in bytes that arrive in any pieces, and looks at each byte only once to do so.
pub struct Parser {
    limits: HeadLimits,
    searched: usize,
}

pub struct Parsed<H> {
    pub head: H,
    pub body: Decoder,
    /// Whether another message may follow this one.
    pub keeps_alive: bool,
}

impl Parser {
    pub fn new(limits: HeadLimits) -> Self {
        Self { limits, searched: 0 }
    }

    /// None until `input` has all of the head.
    pub fn request(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<Option<Parsed<http::Request<()>>>, Error> {
        let Some(raw) = self.head(input, |start| httparse::Request::new(&mut []).parse(start))?
        else {
            return Ok(None);
        };
        let (mut usual, mut more) = ([const { MaybeUninit::uninit() }; USUAL_LINES], Vec::new());
        let lines = self.room_for(&raw, &mut usual, &mut more)?;
        let mut parsed = httparse::Request::new(&mut []);
        whole(parsed.parse_with_uninit_headers(&raw, lines)?)?;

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
        *head.headers_mut() = fields(&raw, parsed.headers)?;
        if let Some(spelling) = spelling(&raw, parsed.headers, None) {
            head.extensions_mut().insert(spelling);
        }
        let (body, keeps_alive) = self.framing(head.version(), head.headers())?;
        Ok(Some(Parsed { head, body: body.unwrap_or_default(), keeps_alive }))
    }

    /// Of a response to `method`. It may be an interim one.
    pub fn response(
        &mut self,
        input: &mut BytesMut,
        method: &Method,
    ) -> Result<Option<Parsed<http::Response<()>>>, Error> {
        let Some(raw) = self.head(input, |start| httparse::Response::new(&mut []).parse(start))?
        else {
            return Ok(None);
        };
        let (mut usual, mut more) = ([const { MaybeUninit::uninit() }; USUAL_LINES], Vec::new());
        let lines = self.room_for(&raw, &mut usual, &mut more)?;
        let mut parsed = httparse::Response::new(&mut []);
        // RFC 9112 has a proxy mend both.
        whole(
            ParserConfig::default()
                .allow_obsolete_multiline_headers_in_responses(true)
                .allow_spaces_after_header_name_in_responses(true)
                .parse_response_with_uninit_headers(&mut parsed, &raw, lines)?,
        )?;

        let status = StatusCode::from_u16(parsed.code.unwrap_or_default())
            .map_err(|_| Error::Malformed("its status is not valid"))?;
        let mut head = http::Response::new(());
        (*head.status_mut(), *head.version_mut()) = (status, version(parsed.version));
        *head.headers_mut() = fields(&raw, parsed.headers)?;
        let reason = parsed.reason.filter(|reason| status.canonical_reason() != Some(reason));
        if let Some(spelling) = spelling(&raw, parsed.headers, reason) {
            head.extensions_mut().insert(spelling);
        }
        let is_bodiless = method == Method::HEAD
            || method == Method::CONNECT && status.is_success()
            || status.is_informational()
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let (body, keeps_alive) = match is_bodiless {
            true => (Decoder::default(), keeps_alive(head.version(), head.headers())),
            false => match self.framing(head.version(), head.headers())? {
                (Some(body), keeps_alive) => (body, keeps_alive),
                (None, _) => (Decoder::until_close(), false),
            },
        };
        Ok(Some(Parsed { head, body, keeps_alive }))
    }

    /// `check` sees the start of one that is not whole, so that another protocol is not waited for.
    fn head(
        &mut self,
        input: &mut BytesMut,
        check: fn(&[u8]) -> httparse::Result<usize>,
    ) -> Result<Option<Bytes>, Error> {
        if self.searched == 0 {
            input.advance(input.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        }
        let is_first = self.searched == 0;
        let found = self.section(input)?;
        match found.is_none() && is_first {
            true => match check(input) {
                Ok(_) | Err(httparse::Error::TooManyHeaders) => Ok(None),
                Err(error) => Err(error.into()),
            },
            false => Ok(found),
        }
    }

    /// All up to the first empty line that follows another.
    fn section(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, Error> {
        let end = memchr::memchr_iter(b'\n', &input[self.searched..])
            .map(|at| self.searched + at)
            .find(|&at| matches!(input[..at], [.., b'\n'] | [.., b'\n', b'\r']));
        if end.unwrap_or(input.len()) >= self.limits.bytes {
            return Err(Error::TooLarge);
        }
        self.searched = if end.is_some() { 0 } else { input.len() };
        Ok(end.map(|end| take(input, end + 1)))
    }

    /// There is at least one.
    pub(crate) fn trailers(&mut self, input: &mut BytesMut) -> Result<Option<HeaderMap>, Error> {
        let Some(raw) = self.section(input)? else { return Ok(None) };
        let count = memchr::memchr_iter(b'\n', &raw).count() - 1;
        if count > self.limits.lines {
            return Err(Error::TooLarge);
        }
        let mut lines = vec![httparse::EMPTY_HEADER; count];
        let (_, lines) = whole(httparse::parse_headers(&raw, &mut lines)?)?;
        fields(&raw, lines).map(Some)
    }

    fn room_for<'a, 'b>(
        &self,
        raw: &[u8],
        usual: &'a mut [MaybeUninit<Header<'b>>],
        more: &'a mut Vec<MaybeUninit<Header<'b>>>,
    ) -> Result<&'a mut [MaybeUninit<Header<'b>>], Error> {
        match memchr::memchr_iter(b'\n', raw).count() - 2 {
            count if count > self.limits.lines => Err(Error::TooLarge),
            ..=USUAL_LINES => Ok(usual),
            count => {
                more.resize(count, MaybeUninit::uninit());
                Ok(more)
            }
        }
    }

    /// The body that the headers announce, if any, and whether the connection outlasts it.
    fn framing(
        &self,
        version: Version,
        headers: &HeaderMap,
    ) -> Result<(Option<Decoder>, bool), Error> {
        let (keeps_alive, length) = (keeps_alive(version, headers), length(headers));
        let mut codings = tokens(headers, TRANSFER_ENCODING);
        match (codings.next(), codings.next()) {
            (None, _) => Ok((length?.map(Decoder::of_length), keeps_alive)),
            _ if version == Version::HTTP_10 => Err(Error::Malformed("HTTP/1.0 has no chunks")),
            // Whoever says both may count on the other, so nothing after it is trusted.
            (Some(only), None) if only.eq_ignore_ascii_case(b"chunked") => Ok((
                Some(Decoder::chunked(Self::new(self.limits))),
                keeps_alive && matches!(length, Ok(None)),
            )),
            _ => Err(Error::Malformed("it has a transfer coding other than chunked")),
        }
    }
}

fn whole<T>(status: httparse::Status<T>) -> Result<T, Error> {
    match status {
        httparse::Status::Complete(parsed) => Ok(parsed),
        httparse::Status::Partial => Err(Error::Malformed("its head ends too soon")),
    }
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

fn fields(raw: &Bytes, lines: &[Header<'_>]) -> Result<HeaderMap, Error> {
    // With room for what a handler adds.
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

fn spelling(raw: &Bytes, lines: &[Header<'_>], reason: Option<&str>) -> Option<Spelling> {
    let has_capitals = |line: &Header<'_>| line.name.bytes().any(|byte| byte.is_ascii_uppercase());
    let place = |line: &Header<'_>| {
        let start = line.name.as_ptr().addr() - raw.as_ptr().addr();
        start as u32..(start + line.name.len()) as u32
    };
    (reason.is_some() || lines.iter().any(has_capitals)).then(|| Spelling {
        head: raw.clone(),
        names: lines.iter().map(place).collect(),
        reason: reason.map(|reason| Bytes::copy_from_slice(reason.as_bytes())),
    })
}
