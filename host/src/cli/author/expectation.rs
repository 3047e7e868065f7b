//! What a scenario expects, and how what happened differs from that.

use http::HeaderMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::scenarios::Headers;

/// A request that left, or the response that the workload got.
#[derive(Default)]
pub struct Seen {
    pub method: String,
    pub url: String,
    pub status: u16,
    /// Of a denial or a failure.
    pub code: Option<String>,
    pub headers: HeaderMap,
    pub body: String,
}

/// What is left out is not looked at.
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
    /// An empty list stands for a header that is absent.
    headers: Headers,
    body: Option<String>,
    body_has: Option<String>,
    body_lacks: Option<String>,
}

pub enum Sent {
    Anything(bool),
    /// The last request that left.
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

    /// A line for each. `key` is where it was written.
    pub fn differences(&self, key: &str, seen: &Seen) -> Vec<String> {
        let (status, code) =
            (self.status.map(|status| status.to_string()), seen.code.clone().unwrap_or_default());
        let parts = [
            ("method", &self.method, &seen.method),
            ("url", &self.url, &seen.url),
            ("status", &status, &seen.status.to_string()),
            ("code", &self.code, &code),
            ("body", &self.body, &seen.body),
        ];
        let differs = |(part, wanted, found): (_, &Option<String>, &String)| {
            wanted.as_ref().filter(|wanted| *wanted != found).map(|wanted| {
                format!("{key}.{part}: expected {wanted:?}, got {:?}", shortened(found))
            })
        };
        let mut lines: Vec<_> = parts.into_iter().filter_map(differs).collect();
        for (name, wanted) in &self.headers {
            let found: Vec<_> = seen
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
            let wrong = text.as_ref().filter(|text| seen.body.contains(*text) != is_wanted);
            lines.extend(wrong.map(|text| {
                format!("{key}.{part}: {text:?}, but the body is {:?}", shortened(&seen.body))
            }));
        }
        lines
    }
}

impl Sent {
    pub fn differences(&self, sent: &[Seen]) -> Vec<String> {
        match (self, sent.last()) {
            (Self::Anything(false), Some(Seen { method, url, .. })) => {
                vec![format!("sent: expected nothing, but {method} {url} left")]
            }
            (Self::Anything(false), None) | (Self::Anything(true), Some(_)) => Vec::new(),
            (_, None) => vec!["sent: expected a request, but none left".to_owned()],
            (Self::Like(expected), Some(last)) => expected.differences("sent", last),
        }
    }
}

/// By hand, so that a mistake inside the table is reported with its key.
impl<'de> Deserialize<'de> for Sent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Sent;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("true, false, or a table with keys such as `url` and `headers`")
            }

            fn visit_bool<E>(self, is_sent: bool) -> Result<Sent, E> {
                Ok(Sent::Anything(is_sent))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Sent, A::Error> {
                Deserialize::deserialize(serde::de::value::MapAccessDeserializer::new(map))
                    .map(Sent::Like)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(2000)]
}
