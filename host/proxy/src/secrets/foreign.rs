//! Denies requests that send the workload's own credentials to a secret's hosts.
//!
//! Those hosts are allowed so that the workload can use the user's account. With an attacker's key, the workload could
//! upload data to the attacker's account on the same hosts.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, COOKIE, LOCATION, SET_COOKIE};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method};
use outbound_message::{Code, Decoder, Injection, Problem, Request, Response, SecretUse};
use outbound_policy::Destination;
use parking_lot::Mutex;
use serde_json::Value;

use super::known::CREDENTIAL_HEADERS;
use super::request_parts::basic_credentials;
use super::{PLACEHOLDER_START, Secret, Secrets, recognize};

/// A header is a credential if its name contains one of these, or if placeholders are swapped in it.
const IN_HEADER_NAMES: [&str; 12] = [
    "access-token",
    "api-key",
    "api-token",
    "apikey",
    "auth-key",
    "auth-token",
    "authorization",
    "deploy-token",
    "job-token",
    "api_key",
    "subscription-key",
    "vault-token",
];
const IN_COOKIE_NAMES: [&str; 5] = ["auth", "jwt", "sess", "sid", "token"];
const QUERY_KEYS: [&str; 11] = [
    "access_token",
    "api-key",
    "api_key",
    "apikey",
    "awsaccesskeyid",
    "client_secret",
    "job_token",
    "oauth_token",
    "private_token",
    "x-amz-credential",
    "x-goog-credential",
];
/// These names often hold no credential, so they count only if the value looks like a token.
const BY_SHAPE: [&str; 3] = ["key", "sec-websocket-protocol", "token"];
/// A shorter cookie could be guessed, so it is assumed to be a setting.
const MIN_COOKIE: usize = 16;
const PLACEHOLDER_DIGITS: usize = 36;
/// The limit per container. A Git LFS batch has up to two tokens for each of a hundred objects.
const MAX_ISSUED: usize = 4096;
const ISSUED_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_ISSUING_BODY: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct SentCredentials(Vec<Credential>);

#[derive(Clone, PartialEq)]
struct Credential {
    location: Location,
    value: HeaderValue,
}

#[derive(Clone, PartialEq)]
enum Location {
    Header(HeaderName),
    Cookie(String),
    Query(String),
}

/// The tokens that secrets' hosts have issued to one container, as hashes of the secret's name and the token.
#[derive(Default)]
pub(super) struct IssuedTokens {
    hasher: RandomState,
    tokens: Mutex<VecDeque<(u64, Instant)>>,
}

impl Secrets<'_> {
    pub(crate) fn credentials_in(&self, request: &Request) -> SentCredentials {
        let strict = || {
            self.iter().map(|(_, secret)| secret).filter(|secret| !secret.spec.other_credentials)
        };
        if strict().next().is_none() {
            return SentCredentials::default();
        }
        let has_shape = |name: &str, value: &[u8]| {
            BY_SHAPE.contains(&name) && recognize::has_token(&String::from_utf8_lossy(value))
        };
        let mut found = Vec::new();
        let mut add = |location, value: Option<HeaderValue>| {
            found.extend(value.map(|value| Credential { location, value }))
        };
        for (name, value) in &request.headers {
            if CREDENTIAL_HEADERS.contains(&name.as_str())
                || IN_HEADER_NAMES.iter().any(|part| name.as_str().contains(part))
                || has_shape(name.as_str(), value.as_bytes())
                || strict().any(|secret| secret.headers.contains(name))
            {
                add(Location::Header(name.clone()), Some(value.clone()));
            } else if name == COOKIE {
                let all = String::from_utf8_lossy(value.as_bytes());
                for (name, value) in
                    all.split(';').filter_map(|cookie| cookie.trim().split_once('='))
                {
                    let is_credential =
                        IN_COOKIE_NAMES.iter().any(|part| name.to_ascii_lowercase().contains(part));
                    add(
                        Location::Cookie(name.to_owned()),
                        value.parse().ok().filter(|_| is_credential && value.len() >= MIN_COOKIE),
                    );
                }
            }
        }
        for (key, value) in
            form_urlencoded::parse(request.target.query().unwrap_or_default().as_bytes())
        {
            let lower = key.to_ascii_lowercase();
            if QUERY_KEYS.contains(&&*lower)
                || has_shape(&lower, value.as_bytes())
                || strict().any(|secret| secret.spec.query_keys.iter().any(|listed| *listed == key))
            {
                add(
                    Location::Query(key.into_owned()),
                    value.replace(char::is_control, " ").parse().ok(),
                );
            }
        }
        SentCredentials(found)
    }

    /// Call this before placeholders are swapped and `injections` are applied.
    pub(super) fn check_credentials(
        &self,
        request: &Request,
        from_workload: &SentCredentials,
        injections: &[Injection],
    ) -> Result<(), Problem> {
        let is_strict = |(_, secret): &(&str, &std::sync::Arc<Secret>)| {
            !secret.spec.other_credentials && secret.hosts.matches(&request.origin.destination)
        };
        let is_foreign = |credential: &&Credential| {
            !credential.is_placeholder()
                && !injections.iter().any(|injection| credential.is_replaced_by(&injection.usage))
                && !self
                    .iter()
                    .filter(is_strict)
                    .any(|(name, _)| self.token_cache.issued.has(name, credential))
        };
        let mut foreign = from_workload.0.iter().filter(is_foreign).peekable();
        let Some((secret, _)) = foreign.peek().and_then(|_| self.iter().find(is_strict)) else {
            return Ok(());
        };
        // A handler may have removed the credential, or moved it elsewhere in the request.
        let outgoing = self.credentials_in(request).0;
        let Some(Credential { location, .. }) =
            foreign.find_map(|sent| outgoing.iter().find(|left| left.token() == sent.token()))
        else {
            return Ok(());
        };
        let location = match location {
            Location::Header(name) => format!("the header {name}"),
            Location::Cookie(name) => format!("the cookie {name:.64}"),
            Location::Query(key) => format!("the query's {key:.64}"),
        };
        Err(Code::ForeignCredential.because(format_args!(
            "{location} holds a credential other than the secret {secret}; send only that secret's placeholder, or ask for `otherCredentials = true` beside its source and `hosts` in [secrets.{secret}]"
        )))
    }

    /// Remembers the tokens that a response issues. A host may also serve user content, so tokens are taken only from
    /// the locations that a protocol defines for them.
    pub(crate) async fn note_issued(
        &self,
        response: &mut Response,
        destination: &Destination,
        (method, target): &(Method, PathAndQuery),
        had_secret: bool,
    ) -> Result<(), Problem> {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        // A POST without the secret may be a login to another account.
        let cookies = response
            .headers()
            .get_all(SET_COOKIE)
            .iter()
            .filter(|_| had_secret || method.is_safe())
            .map(text);
        let mut tokens: Vec<_> = cookies
            .filter_map(|cookie| {
                Some(cookie.split(';').next()?.split_once('=')?.1.trim().to_owned())
            })
            .collect();
        response
            .headers()
            .get(LOCATION)
            .iter()
            .for_each(|url| tokens.extend(query_values(&text(url))));

        let kind = response.headers().get(CONTENT_TYPE).map(text).unwrap_or_default();
        let is_lfs = method == Method::POST
            && (kind.starts_with("application/vnd.git-lfs+json")
                || target.path().ends_with("/objects/batch"));
        let last = target.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let is_token_endpoint = had_secret
            && ["auth", "login", "token", "tokens"].iter().any(|end| last.ends_with(end));
        if response.status().is_success()
            && (is_lfs || is_token_endpoint && kind.starts_with("application/json"))
        {
            let decoder = Decoder::new(response.headers().get_all(CONTENT_ENCODING))
                .map_err(Problem::unreadable_body)?;
            let body = Box::pin(response.body_mut().peek(MAX_ISSUING_BODY, decoder))
                .await
                .map_err(Problem::unreadable_body)?;
            let json: Value = serde_json::from_slice(&body.bytes).unwrap_or_default();
            tokens.extend(if is_lfs {
                lfs_tokens(&json)
            } else {
                ["access_token", "token"]
                    .iter()
                    .filter_map(|key| Some(json[key].as_str()?.to_owned()))
                    .collect()
            });
        }
        if tokens.is_empty() {
            return Ok(());
        }
        // A value that the request itself contained is an echo, not an issued token.
        let asked = percent_encoding::percent_decode_str(target.as_str()).decode_utf8_lossy();
        let asked = percent_encoding::percent_decode_str(&asked).decode_utf8_lossy();
        tokens.retain(|token| !asked.contains(token));
        for (name, _) in self.iter().filter(|(_, secret)| secret.hosts.matches(destination)) {
            tokens.iter().for_each(|token| self.token_cache.issued.add(name, token.as_bytes()));
        }
        Ok(())
    }
}

/// Accepts any container's placeholder, because a placeholder is useless outside its container.
fn has_placeholder(text: &str) -> bool {
    let tails = text.split(PLACEHOLDER_START).skip(1);
    tails
        .map(|tail| tail.bytes().take_while(u8::is_ascii_hexdigit).count())
        .any(|digits| digits >= PLACEHOLDER_DIGITS)
}

/// The tokens in the headers and URLs of each action in a Git LFS batch.
fn lfs_tokens(batch: &Value) -> Vec<String> {
    let objects = batch["objects"].as_array().into_iter().flatten();
    let of_action = |action: &Value| {
        let headers = action["header"].as_object().into_iter().flat_map(|headers| headers.values());
        let headers = headers
            .filter_map(Value::as_str)
            .map(|value| value.split_once(' ').map_or(value, |(_, token)| token).trim().to_owned());
        headers.chain(query_values(action["href"].as_str().unwrap_or_default())).collect::<Vec<_>>()
    };
    objects
        .filter_map(|object| object["actions"].as_object())
        .flat_map(|actions| actions.values())
        .flat_map(of_action)
        .collect()
}

fn query_values(url: &str) -> Vec<String> {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    form_urlencoded::parse(query.as_bytes()).map(|(_, value)| value.into_owned()).collect()
}

impl Credential {
    /// Whether the value is empty, or has only placeholders and the syntax around them.
    fn is_placeholder(&self) -> bool {
        if let Some(pair) = basic_credentials(&self.value) {
            // GitHub accepts a token as either the user or the password.
            let pair = String::from_utf8_lossy(&pair);
            let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
            let is_filler = |part: &str| {
                ["", "x", "x-oauth-basic"].iter().any(|filler| part.eq_ignore_ascii_case(filler))
            };
            return pair == ":"
                || has_placeholder(user)
                    && (has_placeholder(password) || is_filler(password) || password.len() < 16)
                || has_placeholder(password) && !recognize::has_token(user);
        }
        let token = String::from_utf8_lossy(self.token());
        let mut parts = token.split([' ', '\t', ',', ';']).filter(|part| !part.is_empty());
        let is_parameter =
            |part: &str| part.trim_end_matches('=').contains('=') && !recognize::has_token(part);
        let is_list =
            matches!(&self.location, Location::Header(name) if BY_SHAPE.contains(&name.as_str()));
        token.is_empty()
            || has_placeholder(&token)
                && parts.all(|part| {
                    has_placeholder(part)
                        || is_parameter(part)
                        || is_list && !recognize::has_token(part)
                })
    }

    /// The value without its scheme, such as `Bearer`.
    fn token(&self) -> &[u8] {
        let value = self.value.as_bytes().trim_ascii();
        let (scheme, rest) = value.split_at(memchr::memchr(b' ', value).unwrap_or(value.len()));
        let is_scheme = scheme.len() <= 20
            && scheme.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
        let is_bare = ["basic", "bearer", "token"]
            .iter()
            .any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()));
        if is_scheme && !rest.is_empty() || is_bare { rest.trim_ascii() } else { value }
    }

    fn is_replaced_by(&self, usage: &SecretUse) -> bool {
        match (&self.location, usage) {
            (Location::Header(own), SecretUse::Header { name, .. }) => own == name,
            (Location::Header(own), SecretUse::Basic { .. }) => own == AUTHORIZATION,
            // A session token is useless once the request is signed with another key.
            (Location::Header(own), SecretUse::SigV4(_)) => {
                own == AUTHORIZATION || own == "x-amz-security-token"
            }
            (Location::Query(own), SecretUse::Query { key }) => own == key,
            _ => false,
        }
    }
}

impl IssuedTokens {
    fn add(&self, secret: &str, token: &[u8]) {
        let (hash, mut tokens) = (self.hasher.hash_one((secret, token)), self.tokens.lock());
        tokens.retain(|(known, _)| *known != hash);
        if tokens.len() == MAX_ISSUED {
            tokens.pop_front();
        }
        tokens.push_back((hash, Instant::now()));
    }

    fn has(&self, secret: &str, credential: &Credential) -> bool {
        let password = basic_credentials(&credential.value)
            .and_then(|pair| Some(pair[memchr::memchr(b':', &pair)? + 1..].to_vec()));
        let hashes = [Some(credential.token()), password.as_deref()]
            .map(|token| Some(self.hasher.hash_one((secret, token?))));
        self.tokens.lock().iter().any(|(known, since)| {
            hashes.contains(&Some(*known)) && since.elapsed() < ISSUED_LIFETIME
        })
    }
}
