//! Writes heads. Whatever their headers say of framing, it is decided here from the body.

use std::io::Write as _;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};
use http_body::Body as _;
use outbound_message::{Body, Response};

use crate::send::Framing;
use crate::{Sending, Spelling, parse};

/// Enough for most heads.
const HEAD_ROOM: usize = 512;

/// A request in HTTP/1.1. Its target is written in the form that its URI has.
pub fn request(request: http::Request<Body>) -> Sending {
    let (head, body) = request.into_parts();
    let mut out = Head::for_body(&body, head.extensions.get());
    out.push(&[head.method.as_str().as_bytes(), b" "]);
    match head.uri.path_and_query().filter(|_| head.uri.authority().is_none()) {
        Some(target) if !target.as_str().starts_with('?') => {
            out.push(&[target.as_str().as_bytes()])
        }
        _ => drop(write!(out.bytes, "{}", head.uri)),
    }
    out.push(&[b" HTTP/1.1\r\n"]);
    let framing = framing(&head.headers, &body).unwrap_or(Framing::Chunked);
    let is_implied = framing == Framing::Length(0) && !head.headers.contains_key(CONTENT_LENGTH);
    out.fields(&head.headers, Some(framing).filter(|_| !is_implied));
    Sending::new(out.end(), body, framing)
}

/// Also says whether the connection can be kept after it.
pub(crate) fn response(
    response: Response,
    (method, version): (&Method, Version),
    may_keep: bool,
) -> (Sending, bool) {
    let (head, mut body) = response.into_parts();
    let switches = head.status == StatusCode::SWITCHING_PROTOCOLS
        || method == Method::CONNECT && head.status.is_success();
    let is_bodiless = switches
        || method == Method::HEAD
        || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let unknown = if version == Version::HTTP_10 { Framing::UntilClose } else { Framing::Chunked };
    let (stated, framing) = match is_bodiless {
        // It may state the length of a body that it does not have.
        true => {
            body = Body::default();
            let stated = parse::length(&head.headers).ok().flatten().filter(|_| !switches);
            (stated.map(Framing::Length), Framing::Length(0))
        }
        false => {
            let framing = framing(&head.headers, &body).unwrap_or(unknown);
            (Some(framing), framing)
        }
    };
    let mut out = Head::for_body(&body, head.extensions.get());
    out.status_line(version, head.status);
    out.fields(&head.headers, stated);
    let is_kept = may_keep && framing != Framing::UntilClose;
    match (version == Version::HTTP_10, is_kept) {
        _ if switches => {}
        (true, true) => out.field(&CONNECTION, b"keep-alive", 0),
        (false, false) => out.field(&CONNECTION, b"close", 0),
        _ => {}
    }
    (Sending::new(out.end(), body, framing), is_kept)
}

pub(crate) fn interim(status: StatusCode, headers: &HeaderMap) -> Sending {
    let mut out = Head { bytes: Vec::new(), spelling: None, line: 0 };
    out.status_line(Version::HTTP_11, status);
    out.fields(headers, None);
    Sending::new(out.end(), Body::default(), Framing::Length(0))
}

pub(crate) fn trailers(trailers: &HeaderMap, bytes: &mut Vec<u8>) {
    let mut out = Head { bytes: std::mem::take(bytes), spelling: None, line: 0 };
    out.fields(trailers, None);
    *bytes = out.end();
}

fn framing(headers: &HeaderMap, body: &Body) -> Option<Framing> {
    body.size_hint().exact().or_else(|| parse::length(headers).ok()?).map(Framing::Length)
}

struct Head<'a> {
    bytes: Vec<u8>,
    spelling: Option<&'a Spelling>,
    /// Of `spelling`, where the last name was found.
    line: usize,
}

impl<'a> Head<'a> {
    fn for_body(body: &Body, spelling: Option<&'a Spelling>) -> Self {
        let room = HEAD_ROOM + body.buffered().min(crate::send::COPIED);
        Self { bytes: Vec::with_capacity(room), spelling, line: 0 }
    }

    fn push(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }

    fn status_line(&mut self, version: Version, status: StatusCode) {
        let own = self.spelling.and_then(|spelling| spelling.reason.as_deref());
        let reason = own.unwrap_or(status.canonical_reason().unwrap_or_default().as_bytes());
        let version = if version == Version::HTTP_10 { b"HTTP/1.0 " } else { b"HTTP/1.1 " };
        self.push(&[version, status.as_str().as_bytes(), b" ", reason, b"\r\n"]);
    }

    fn fields(&mut self, headers: &HeaderMap, mut framing: Option<Framing>) {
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

    fn field(&mut self, name: &HeaderName, value: &[u8], from: usize) {
        let name = name.as_str().as_bytes();
        let found = self.spelling.and_then(|spelling| spelling.find(name, from));
        let (line, name) = found.unwrap_or((self.line, name));
        self.line = line;
        // As curl writes an empty one.
        let colon: &[u8] = if value.is_empty() { b":" } else { b": " };
        self.push(&[name, colon, value, b"\r\n"]);
    }

    fn end(mut self) -> Vec<u8> {
        self.push(&[b"\r\n"]);
        self.bytes
    }
}
