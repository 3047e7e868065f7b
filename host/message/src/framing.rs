//! The headers that frame a message on one connection. Each hop is framed anew, so nothing
//! ambiguous is ever passed on.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Body as _;

use crate::Body;

/// Whether a header speaks of one connection, and so is never passed on to the next.
pub fn is_connection_header(name: &HeaderName) -> bool {
    name == CONNECTION
        || name == TRANSFER_ENCODING
        || name == UPGRADE
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes the headers of the connection, and those that `connection` names. The error completes
/// the sentence "the message ...".
pub fn strip_connection_headers(headers: &mut HeaderMap) -> Result<(), &'static str> {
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
    // `te` is named by every HTTP/1.1 client that accepts trailers, and the next hop must know.
    let named: Vec<_> = named.filter(|name| ![HOST, CONTENT_LENGTH, TE].contains(name)).collect();
    for name in named {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_connection_header(name)).cloned() {
        headers.remove(name);
    }
    Ok(())
}

/// Whether the message asks for, or agrees to, a switch to WebSocket.
pub fn names_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, UPGRADE, "websocket") && has_token(headers, CONNECTION, "upgrade")
}

/// Makes the message ask for, or agree to, that switch.
pub fn name_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Makes a `content-length` agree with a body whose length is known. A handler can set the header,
/// and can change a method from or to HEAD.
pub fn correct_length(headers: &mut HeaderMap, body: &Body) {
    if let Some(length) = body.size_hint().exact()
        && let Some(stated) = headers.get(CONTENT_LENGTH)
        && stated.to_str().ok().and_then(|stated| stated.parse().ok()) != Some(length)
    {
        headers.insert(CONTENT_LENGTH, length.into());
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
