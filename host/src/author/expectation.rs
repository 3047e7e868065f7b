//! A scenario's expectations, and how they are compared with the actual result.

use http::HeaderMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::texts::Headers;

/// A request that was sent upstream, or the response that the workload received.
#[derive(Default)]
pub struct ObservedMessage {
    pub method: String,
    pub url: String,
    pub status: u16,
    /// The error code of a denial or a failure.
    pub code: Option<String>,
    pub headers: HeaderMap,
    pub body: String,
}

/// Omitted fields are not checked.
#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table with keys such as `status` and `body`"
)]
pub struct Expected {
    method: Option<String>,
    url: Option<String>,
    status: Option<u16>,
    code: Option<String>,
    /// An empty list means that the header must be absent.
    headers: Headers,
    body: Option<String>,
    body_has: Option<String>,
    body_lacks: Option<String>,
}

pub enum ExpectedSent {
    Anything(bool),
    /// Compared with the last request that was sent upstream.
    Like(Box<Expected>),
}

impl Expected {
    pub fn is_empty(&self) -> bool {
        [&self.method, &self.url, &self.code, &self.body, &self.body_has, &self.body_lacks]
            .iter()
            .all(|part| part.is_none())
            && self.status.is_none()
            && self.headers.is_empty()
    }

    /// Returns one line for each difference. `key` is the expectation's key in the scenario file.
    pub fn differences(&self, key: &str, observed: &ObservedMessage) -> Vec<String> {
        let (status, code) = (
            self.status.map(|status| status.to_string()),
            observed.code.clone().unwrap_or_default(),
        );
        let parts = [
            ("method", &self.method, &observed.method),
            ("url", &self.url, &observed.url),
            ("status", &status, &observed.status.to_string()),
            ("code", &self.code, &code),
            ("body", &self.body, &observed.body),
        ];
        let differs = |(part, wanted, found): (_, &Option<String>, &String)| {
            wanted.as_ref().filter(|wanted| *wanted != found).map(|wanted| {
                format!("{key}.{part}: expected {wanted:?}, got {:?}", shortened(found))
            })
        };
        let mut lines: Vec<_> = parts.into_iter().filter_map(differs).collect();
        for (name, wanted) in &self.headers {
            let found: Vec<_> = observed
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect();
            lines.extend((found != wanted.all()).then(|| {
                format!("{key}.headers.{name}: expected {:?}, got {found:?}", wanted.all())
            }));
        }
        for (part, text, is_wanted) in
            [("bodyHas", &self.body_has, true), ("bodyLacks", &self.body_lacks, false)]
        {
            let wrong = text.as_ref().filter(|text| observed.body.contains(*text) != is_wanted);
            lines.extend(wrong.map(|text| {
                format!("{key}.{part}: {text:?}, but the body is {:?}", shortened(&observed.body))
            }));
        }
        lines
    }
}

impl ExpectedSent {
    pub fn differences(&self, sent: &[ObservedMessage]) -> Vec<String> {
        match (self, sent.last()) {
            (Self::Anything(false), Some(ObservedMessage { method, url, .. })) => {
                vec![format!("sent: expected nothing, but {method} {url} was sent")]
            }
            (Self::Anything(false), None) | (Self::Anything(true), Some(_)) => Vec::new(),
            (_, None) => vec!["sent: expected a request, but none was sent".to_owned()],
            (Self::Like(expected), Some(last)) => expected.differences("sent", last),
        }
    }
}

/// Not derived, so that an error inside the table is reported with its key.
impl<'de> Deserialize<'de> for ExpectedSent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = ExpectedSent;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("true, false, or a table with keys such as `url` and `headers`")
            }

            fn visit_bool<E>(self, is_sent: bool) -> Result<ExpectedSent, E> {
                Ok(ExpectedSent::Anything(is_sent))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ExpectedSent, A::Error> {
                Deserialize::deserialize(serde::de::value::MapAccessDeserializer::new(map))
                    .map(ExpectedSent::Like)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(2000)]
}
