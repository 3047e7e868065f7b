//! Hop-by-hop and framing headers. Every message is framed again for the next hop, so ambiguous
//! framing is never forwarded.

use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, PROXY_AUTHORIZATION, TE,
    TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Body as _;

use crate::Body;

/// Whether a header is hop-by-hop, and so is never forwarded.
pub fn is_connection_header(name: &HeaderName) -> bool {
    name == CONNECTION
        || name == TRANSFER_ENCODING
        || name == UPGRADE
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes the hop-by-hop headers, including those that `connection` names. The error text
/// completes the sentence "the message ...".
pub fn strip_connection_headers(headers: &mut HeaderMap) -> Result<(), &'static str> {
    merge_lengths(headers)?;
    if !headers.keys().any(is_connection_header) {
        return Ok(());
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        if !tokens(headers, TRANSFER_ENCODING)
            .map(|coding| coding.eq_ignore_ascii_case(b"chunked"))
            .eq([true])
        {
            return Err("has a transfer coding other than chunked");
        }
        headers.remove(CONTENT_LENGTH);
    }
    let is_option = |token: &&[u8]| {
        token.eq_ignore_ascii_case(b"keep-alive") || token.eq_ignore_ascii_case(b"close")
    };
    let named = tokens(headers, CONNECTION)
        .filter(|token| !is_option(token))
        .filter_map(|token| HeaderName::from_bytes(token).ok());
    // Keep `te`: every HTTP/1.1 client that accepts trailers names it, and the next hop needs it.
    let named: Vec<_> = named.filter(|name| ![HOST, CONTENT_LENGTH, TE].contains(name)).collect();
    for name in named {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_connection_header(name)).cloned() {
        headers.remove(name);
    }
    Ok(())
}

/// Merges repeated `content-length` values, which are legal but which many peers reject.
fn merge_lengths(headers: &mut HeaderMap) -> Result<(), &'static str> {
    let mut lengths = tokens(headers, CONTENT_LENGTH);
    let Some((first, second)) = lengths.next().zip(lengths.next()) else { return Ok(()) };
    let merged = HeaderValue::from_bytes(first)
        .ok()
        .filter(|_| first == second && lengths.all(|other| other == first));
    drop(lengths);
    headers.insert(CONTENT_LENGTH, merged.ok_or("has two different lengths")?);
    Ok(())
}

/// Removes trailers that a peer might mistake for framing, routing or credential headers. Handlers
/// never see trailers.
pub fn strip_trailers(trailers: &mut HeaderMap) {
    let is_forbidden = |name: &&HeaderName| {
        is_connection_header(name)
            || [AUTHORIZATION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, TE, TRAILER]
                .contains(name)
    };
    while let Some(name) = trailers.keys().find(is_forbidden).cloned() {
        trailers.remove(name);
    }
}

/// Whether the body consists of gRPC messages, with the status in trailers.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

pub const WEBSOCKET: HeaderValue = HeaderValue::from_static("websocket");

/// The protocol that the message asks to switch to, or has switched to. Protocols that carry further HTTP requests are
/// ignored, because those would bypass the policy. Their clients carry on in HTTP/1.1.
pub fn upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    let first =
        tokens(headers, UPGRADE).next().filter(|_| has_token(headers, CONNECTION, "upgrade"))?;
    if has_token(headers, UPGRADE, "websocket") {
        return Some(WEBSOCKET);
    }
    let name = str::from_utf8(first).ok()?.to_ascii_lowercase();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/+".contains(&byte);
    let carries_http = ["h2", "h3", "http", "tls"].iter().any(|start| name.starts_with(start));
    let is_usable = (1..=64).contains(&name.len()) && name.bytes().all(is_token) && !carries_http;
    HeaderValue::from_bytes(first).ok().filter(|_| is_usable)
}

/// Adds the headers that request or accept a switch to `protocol`.
pub fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Corrects `content-length` if the body's length is known. The two can differ because a handler
/// can set the header, or change the method from or to HEAD.
pub fn correct_content_length(headers: &mut HeaderMap, body: &Body) {
    if let Some(length) = body.size_hint().exact()
        && headers.contains_key(CONTENT_LENGTH)
        && content_length(headers) != Some(length)
    {
        headers.insert(CONTENT_LENGTH, length.into());
    }
}

/// Adds `content-length` for a body that a handler created. HTTP/2 does not require it, but many
/// peers do.
pub fn add_content_length(headers: &mut HeaderMap, body: &Body) {
    if let Some(length @ 1..) = body.size_hint().exact() {
        headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
}

/// The items of a comma-separated header.
pub fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
