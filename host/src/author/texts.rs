//! Headers and bodies as a scenario file writes them.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use outbound_message::Body;
use serde::Deserialize;

pub type Headers = BTreeMap<String, Texts>;

/// The values of a header, or the chunks of a body.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string in quotes, or a list of them")]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }

    /// A list of chunks becomes a stream, which has no known length.
    pub fn body(&self) -> Body {
        let Self::Many(chunks) = self else { return Bytes::from(self.all().concat()).into() };
        let (mut sender, body) = http_body_util::Channel::<Bytes>::new(chunks.len().max(1));
        for chunk in chunks {
            let _ = sender.try_send(http_body::Frame::data(chunk.clone().into()));
        }
        Body::stream(body)
    }
}

pub fn header_map(headers: &Headers) -> Result<HeaderMap, String> {
    let pairs = headers
        .iter()
        .flat_map(|(name, values)| values.all().iter().map(move |value| (name, value)));
    let parse = |(name, value): (&String, &String)| {
        HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok())
            .ok_or_else(|| format!("the header {name:?} is not valid"))
    };
    pairs.map(parse).collect()
}
