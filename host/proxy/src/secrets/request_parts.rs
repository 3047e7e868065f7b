//! Reads and writes the parts of a request that can carry a secret: headers, the path and the query.

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use http::{HeaderName, HeaderValue};
use outbound_message::{Code, Problem, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const QUERY_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Clients put a token into a path as it is, and some tokens are several segments.
const PATH_ESCAPES: &AsciiSet =
    &QUERY_ESCAPES.remove(b'/').remove(b':').remove(b'=').remove(b'+').remove(b'@');
const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn set_header(
    request: &mut Request,
    header: HeaderName,
    secret: &str,
    value: Vec<u8>,
) -> Result<(), Problem> {
    let inserted = request.headers.try_insert(header, sensitive(secret, value)?);
    inserted.map(drop).map_err(|_| Code::BadRequest.because("the request has too many headers"))
}

/// Marks the value as sensitive, so that HTTP/2 keeps it out of the compression table that the workload also fills.
pub fn sensitive(secret: &str, value: Vec<u8>) -> Result<HeaderValue, Problem> {
    let unfit = |_| {
        Code::SecretUnavailable.because(format_args!("the secret {secret} has a line break or a control character, so it cannot go in a header"))
    };
    let mut value = HeaderValue::from_maybe_shared(bytes::Bytes::from(value)).map_err(unfit)?;
    value.set_sensitive(true);
    Ok(value)
}

pub fn basic(credentials: &[u8]) -> Vec<u8> {
    format!("Basic {}", STANDARD.encode(credentials)).into_bytes()
}

pub fn basic_credentials(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then(|| ANY_PADDING.decode(encoded.trim()).ok())?
}

pub fn query_pairs(request: &Request) -> impl Iterator<Item = &str> {
    request
        .target
        .query()
        .filter(|query| !query.is_empty())
        .into_iter()
        .flat_map(|query| query.split('&'))
}

pub fn has_key(pair: &str, key: &str) -> bool {
    percent_decode_str(pair.split_once('=').map_or(pair, |(key, _)| key)).eq(key.bytes())
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, QUERY_ESCAPES).to_string()
}

pub fn escape_path(text: &str) -> String {
    utf8_percent_encode(text, PATH_ESCAPES).to_string()
}

pub fn set_query(request: &mut Request, pairs: &[String]) -> Result<(), Problem> {
    let mark = if pairs.is_empty() { "" } else { "?" };
    set_target(request, format!("{}{mark}{}", request.target.path(), pairs.join("&")))
}

pub fn set_path(request: &mut Request, path: &str) -> Result<(), Problem> {
    let query = request.target.query().map(|query| format!("?{query}")).unwrap_or_default();
    set_target(request, format!("{path}{query}"))
}

fn set_target(request: &mut Request, target: String) -> Result<(), Problem> {
    request.target = target
        .parse()
        .map_err(|_| Code::BadRequest.because("the URL is too long to take a secret"))?;
    Ok(())
}
