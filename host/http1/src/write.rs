//! Prepares requests and responses for writing. The body decides the framing, whatever the headers
//! say.

use std::io::Write as _;

use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderMap, Method, StatusCode, Version};
use http_body::Body as _;
use outbound_message::{Body, RawTarget, Response};

use crate::head::{Framing, HeadWriter};
use crate::send::MAX_COPIED;
use crate::{MessageWriter, RawHead, parse};

/// Enough for most heads.
const HEAD_CAPACITY: usize = 512;

/// Prepares an HTTP/1.1 request. The target is written in the same form as the request's URI.
pub fn request(head: &http::request::Parts, body: Body) -> MessageWriter {
    let mut out = head_writer(&body, head.extensions.get());
    out.push(&[head.method.as_str().as_bytes(), b" "]);
    match head.uri.path_and_query().filter(|target| !target.as_str().starts_with('?')) {
        Some(target) if head.method != Method::CONNECT => {
            if let Some((scheme, authority)) = head.uri.scheme_str().zip(head.uri.authority()) {
                out.push(&[scheme.as_bytes(), b"://", authority.as_str().as_bytes()]);
            }
            out.push(&[
                RawTarget::of(&head.extensions, target).unwrap_or(target.as_str().as_bytes())
            ]);
        }
        _ => drop(write!(out.bytes, "{}", head.uri)),
    }
    out.push(&[b" HTTP/1.1\r\n"]);
    let framing = framing(&head.headers, &body).unwrap_or(Framing::Chunked);
    let is_implied = framing == Framing::Length(0) && !head.headers.contains_key(CONTENT_LENGTH);
    out.fields(&head.headers, Some(framing).filter(|_| !is_implied));
    MessageWriter::new(out.end(), body, framing)
}

/// Also returns whether the connection can be reused after the response.
pub(crate) fn response(
    response: Response,
    (method, version): (&Method, Version),
    may_keep: bool,
) -> (MessageWriter, bool) {
    let (head, mut body) = response.into_parts();
    let switches = head.status == StatusCode::SWITCHING_PROTOCOLS
        || method == Method::CONNECT && head.status.is_success();
    let is_bodiless = switches
        || method == Method::HEAD
        || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let unknown = if version == Version::HTTP_10 { Framing::UntilClose } else { Framing::Chunked };
    let (stated, framing) = match is_bodiless {
        // A response without a body, such as one to HEAD, may still have a `content-length`.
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
    let mut out = head_writer(&body, head.extensions.get());
    out.status_line(version, head.status);
    out.fields(&head.headers, stated);
    let keep_alive = may_keep && framing != Framing::UntilClose;
    match (version == Version::HTTP_10, keep_alive) {
        _ if switches => {}
        (true, true) => out.field(&CONNECTION, b"keep-alive", 0),
        (false, false) => out.field(&CONNECTION, b"close", 0),
        _ => {}
    }
    (MessageWriter::new(out.end(), body, framing), keep_alive)
}

pub(crate) fn interim(status: StatusCode, headers: &HeaderMap) -> MessageWriter {
    let mut out = HeadWriter::new(Vec::new(), None);
    out.status_line(Version::HTTP_11, status);
    out.fields(headers, None);
    MessageWriter::new(out.end(), Body::default(), Framing::Length(0))
}

fn framing(headers: &HeaderMap, body: &Body) -> Option<Framing> {
    body.size_hint().exact().or_else(|| parse::length(headers).ok()?).map(Framing::Length)
}

fn head_writer<'a>(body: &Body, raw_head: Option<&'a RawHead>) -> HeadWriter<'a> {
    let capacity = HEAD_CAPACITY + body.buffered().min(MAX_COPIED);
    HeadWriter::new(Vec::with_capacity(capacity), raw_head)
}
