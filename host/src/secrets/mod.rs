//! Secrets: values that the host puts into a request as it leaves, and that nobody else holds.

mod inject;
pub mod known;
mod source;

use std::collections::BTreeMap;

use http::HeaderName;
use outbound_message::{Code, Problem};
use outbound_policy::config::SecretConfig;
use outbound_policy::{Invalid, PatternSet, Place};

use crate::random;

/// The secrets of one container. This has no `Debug`, so that it cannot end up in a log.
#[derive(Default)]
pub struct Secrets(BTreeMap<String, Secret>);

pub struct Secret {
    value: String,
    hosts: PatternSet,
    allow_plaintext: bool,
    placeholder: Option<Placeholder>,
}

/// A stand-in for the workload to hold, and the places where it is swapped for the value.
struct Placeholder {
    text: String,
    headers: Vec<HeaderName>,
    query_keys: Vec<String>,
}

/// Inside a longer text, a value shorter than this is more likely chance than a copy.
const RECOGNISABLE_LENGTH: usize = 8;

impl Secrets {
    /// Reads each secret from its source.
    pub fn load(configs: &BTreeMap<String, SecretConfig>) -> Result<Self, Invalid> {
        let load = |(name, config): (&String, &SecretConfig)| {
            let place = Place::at("secrets").key(name);
            let value = source::read(config.source(&place)?, &place)?;
            Ok((name.clone(), Secret::new(value, config, &place)?))
        };
        configs.iter().map(load).collect::<Result<_, _>>().map(Self)
    }

    pub fn reveal(&self, name: &str) -> Result<&str, Problem> {
        Ok(&self.get(name)?.value)
    }

    /// The names and stand-ins of the secrets that have one.
    pub fn placeholders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .filter_map(|(name, secret)| Some((&**name, &*secret.placeholder.as_ref()?.text)))
    }

    /// `text` with placeholders in place of values. None if it holds a value that has none.
    pub fn conceal(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut concealed = text.to_vec();
        for secret in self.found_in(text) {
            concealed = replace(&concealed, &secret.value, &secret.placeholder.as_ref()?.text)
                .unwrap_or(concealed);
        }
        Some(concealed)
    }

    /// `text` without the values, for a log.
    pub fn mask(&self, text: &str) -> String {
        self.found_in(text.as_bytes())
            .into_iter()
            .fold(text.to_owned(), |text, secret| text.replace(&secret.value, "[secret]"))
    }

    /// Longest first, as one value may be part of another.
    fn found_in(&self, text: &[u8]) -> Vec<&Secret> {
        let occurs = |secret: &&Secret| match secret.value.as_bytes() {
            short if short.len() < RECOGNISABLE_LENGTH => text == short,
            value => memchr::memmem::find(text, value).is_some(),
        };
        let mut found: Vec<_> = self.0.values().filter(occurs).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
        found
    }

    fn get(&self, name: &str) -> Result<&Secret, Problem> {
        self.0.get(name).ok_or_else(|| {
            Code::SecretUnavailable.because(format_args!("this container has no secret {name}"))
        })
    }
}

impl Secret {
    fn new(value: String, config: &SecretConfig, place: &Place) -> Result<Self, Invalid> {
        let header = |(index, name): (usize, &String)| {
            let invalid = |_| {
                place.key("headers").index(index).invalid(format_args!(
                    "{name:?} is not a header name; write one like \"x-token\""
                ))
            };
            HeaderName::try_from(name).map_err(invalid)
        };
        let mut headers =
            config.headers.iter().enumerate().map(header).collect::<Result<Vec<_>, _>>()?;
        headers.extend(known::CREDENTIAL_HEADERS.map(HeaderName::from_static));
        let placeholder = config.placeholder.then(|| Placeholder {
            text: format!("{}outbound{}", known::public_prefix(&value), random::hex::<16>()),
            headers,
            query_keys: config.query_keys.clone(),
        });
        Ok(Self {
            value,
            hosts: config.hosts.iter().collect(),
            allow_plaintext: config.allow_plaintext,
            placeholder,
        })
    }
}

/// `text` with `to` for each `from`, unless there is no `from`.
fn replace(text: &[u8], from: &str, to: &str) -> Option<Vec<u8>> {
    let mut found = memchr::memmem::find_iter(text, from).peekable();
    found.peek()?;
    let (mut replaced, mut done) = (Vec::with_capacity(text.len() + to.len()), 0);
    for at in found {
        replaced.extend_from_slice(&text[done..at]);
        replaced.extend_from_slice(to.as_bytes());
        done = at + from.len();
    }
    replaced.extend_from_slice(&text[done..]);
    Some(replaced)
}
