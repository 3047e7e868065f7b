//! The parts of a request that an approval is bound to.

use http_body::Body as _;
use outbound_common::crypto;
use outbound_message::Request;

/// Headers that an origin may treat as the request's real method or target.
const OVERRIDES: [&str; 8] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-amz-target",
    "x-amz-copy-source",
    "x-amz-acl",
    "soapaction",
    "destination",
];

/// The method, plus anything that changes its meaning: an upgrade or an override header.
pub fn method_of(request: &Request) -> String {
    let upgrade = match &request.upgrade {
        None => String::new(),
        Some(protocol) if protocol == "websocket" => " (WebSocket)".to_owned(),
        Some(protocol) => format!(" (upgrade: {})", protocol.as_bytes().escape_ascii()),
    };
    format!("{}{upgrade}{}", request.method, format_headers(request, &OVERRIDES))
}

fn format_headers(request: &Request, names: &[&str]) -> String {
    let of_name = |name: &&str| {
        let values = request.headers.get_all(*name).iter();
        values
            .map(|value| format!(" ({name}: {})", value.as_bytes().escape_ascii()))
            .collect::<String>()
    };
    names.iter().map(of_name).collect()
}

pub fn url_of(request: &Request) -> String {
    match &request.action {
        Some(action) => format!("{action} {}", request.target),
        None => request.url(),
    }
}

/// Returns `None` unless the request's body is empty or held.
pub fn digest_of(request: &Request) -> Option<String> {
    let body = match &request.body.summary {
        Some(held) => held.sha256.clone(),
        None => request.body.is_end_stream().then(|| crypto::sha256([]))?,
    };
    // These headers decide how the body is interpreted.
    let form = format_headers(request, &["content-type", "content-encoding"]);
    Some(crypto::sha256(format!("{}\n{}\n{form}\n{body}", method_of(request), url_of(request))))
}
