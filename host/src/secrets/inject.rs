//! Puts values into a request. This is the last thing that happens to it before it leaves.

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use http::header::{AUTHORIZATION, Entry};
use http::{HeaderName, HeaderValue, Method};
use outbound_message::{Code, Problem, Request, SecretUse};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Secret, Secrets, check_current, known, replace};

const QUERY_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

impl Secrets<'_> {
    /// Swaps placeholders, then makes the injections that handlers asked for. After an error the
    /// request may hold a value, and must be dropped.
    pub fn put_into(&self, request: &mut Request) -> Result<(), Problem> {
        for (name, secret) in self.iter() {
            // Toward any other host a placeholder is just a meaningless string.
            if secret.spec.placeholder
                && secret.hosts.matches(&request.origin.destination)
                && let Some(placeholder) = self.bare_placeholder(secret)
                && secret.swap(name, &placeholder, request)?
            {
                secret.check_route(name, request)?;
            }
        }
        for injection in std::mem::take(&mut request.injections) {
            let (name, secret) = (&injection.secret, self.get(&injection.secret)?);
            secret.check_route(name, request)?;
            match injection.usage {
                SecretUse::Header { name: header, prefix } => set_header(
                    request,
                    header,
                    name,
                    [prefix.as_bytes(), secret.spec.value.as_bytes()].concat(),
                )?,
                SecretUse::Basic { user } => set_header(
                    request,
                    AUTHORIZATION,
                    name,
                    basic(format!("{user}:{}", secret.spec.value).as_bytes()),
                )?,
                SecretUse::Query { key } => {
                    let mut pairs: Vec<_> = query_pairs(request)
                        .filter(|pair| !has_key(pair, &key))
                        .map(str::to_owned)
                        .collect();
                    pairs.push(format!("{}={}", escape(&key), escape(&secret.spec.value)));
                    set_query(request, &pairs)?;
                }
            }
        }
        Ok(())
    }
}

impl Secret {
    fn check_route(&self, name: &str, request: &Request) -> Result<(), Problem> {
        let destination = &request.origin.destination;
        let why = if !self.hosts.matches(destination) {
            format!("may not be sent to {destination}, which is not among its `hosts`")
        } else if !(request.origin.tls || self.spec.allow_plaintext) {
            "is only sent over TLS; use https, or set `allowPlaintext` for it".to_owned()
        } else if request.method.as_str().eq_ignore_ascii_case(Method::TRACE.as_str()) {
            "is never sent with TRACE, which echoes the request".to_owned()
        } else {
            return check_current(name, self);
        };
        Err(Code::SecretNotAllowed.because(format_args!("the secret {name} {why}")))
    }

    /// Swaps `placeholder`, with whatever public prefix it has, and says whether it was found.
    fn swap(&self, name: &str, placeholder: &str, request: &mut Request) -> Result<bool, Problem> {
        let swapped =
            |text: &[u8], value: &str| replace(text, placeholder, value, known::trailing_prefix);
        let (value, keys) = (&self.spec.value, &self.spec.query_keys);
        let mut found = false;
        for header in &self.headers {
            let Ok(Entry::Occupied(mut entry)) = request.headers.try_entry(header) else {
                continue;
            };
            for sent in entry.iter_mut() {
                let in_basic = || Some(basic(&swapped(&basic_credentials(sent)?, value)?));
                if let Some(swapped) = swapped(sent.as_bytes(), value).or_else(in_basic) {
                    (*sent, found) = (sensitive(name, swapped)?, true);
                }
            }
        }
        let in_pair = |pair: &str| {
            keys.iter()
                .any(|key| has_key(pair, key))
                .then(|| String::from_utf8(swapped(pair.as_bytes(), &escape(value))?).ok())?
        };
        if !keys.is_empty() && query_pairs(request).any(|pair| in_pair(pair).is_some()) {
            let pairs: Vec<_> = query_pairs(request)
                .map(|pair| in_pair(pair).unwrap_or_else(|| pair.to_owned()))
                .collect();
            set_query(request, &pairs)?;
            found = true;
        }
        Ok(found)
    }
}

fn set_header(
    request: &mut Request,
    header: HeaderName,
    secret: &str,
    value: Vec<u8>,
) -> Result<(), Problem> {
    let inserted = request.headers.try_insert(header, sensitive(secret, value)?);
    inserted.map(drop).map_err(|_| Code::BadRequest.because("the request has too many headers"))
}

/// Sensitive, so that HTTP/2 keeps it out of the compression table that the workload also fills.
fn sensitive(secret: &str, value: Vec<u8>) -> Result<HeaderValue, Problem> {
    let unfit = |_| {
        Code::SecretUnavailable.because(format_args!("the secret {secret} has a line break or a control character, so it cannot go in a header"))
    };
    let mut value = HeaderValue::from_maybe_shared(bytes::Bytes::from(value)).map_err(unfit)?;
    value.set_sensitive(true);
    Ok(value)
}

fn basic(credentials: &[u8]) -> Vec<u8> {
    format!("Basic {}", STANDARD.encode(credentials)).into_bytes()
}

fn basic_credentials(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then(|| ANY_PADDING.decode(encoded.trim()).ok())?
}

fn query_pairs(request: &Request) -> impl Iterator<Item = &str> {
    request
        .target
        .query()
        .filter(|query| !query.is_empty())
        .into_iter()
        .flat_map(|query| query.split('&'))
}

fn has_key(pair: &str, key: &str) -> bool {
    percent_decode_str(pair.split_once('=').map_or(pair, |(key, _)| key)).eq(key.bytes())
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, QUERY_ESCAPES).to_string()
}

fn set_query(request: &mut Request, pairs: &[String]) -> Result<(), Problem> {
    let target = format!("{}?{}", request.target.path(), pairs.join("&"));
    request.target = target
        .parse()
        .map_err(|_| Code::BadRequest.because("the URL is too long to take a secret"))?;
    Ok(())
}
