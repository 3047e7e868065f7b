//! Extracts one value from a request or a response, at a location given in the params.

use std::fmt;

use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Prefix, Request, Response, Result};

/// The largest body that is parsed as JSON, in bytes.
const MAX_JSON: u32 = 4 << 20;

/// The location of one value in a request or a response. It deserializes from a string: `path:N`
/// (the Nth segment, counted from 1, or from the end if negative), `query:KEY`, `header:NAME` or
/// `json:/POINTER`.
///
/// A value that appears twice counts as missing, because origins differ in which one they use. A
/// `json:` value also counts as missing if the request's `content-type` is not JSON.
#[derive(Debug)]
pub struct Field {
    source: String,
    location: Location,
}

#[derive(Debug)]
enum Location {
    Segment(isize),
    Query(String),
    Header(String),
    Json(Vec<String>),
}

impl Field {
    /// Returns the value in a request as decoded text. For `json:`, this waits for the body.
    pub fn of_request(&self, request: &mut Request) -> Result<Option<String>> {
        Ok(match &self.location {
            Location::Segment(_) if !request.path_within("/") => None,
            Location::Segment(number) => {
                let path = request.path();
                let segments: Vec<_> =
                    path.split('/').filter(|segment| !segment.is_empty()).collect();
                let index = if *number < 0 {
                    segments.len().checked_add_signed(*number)
                } else {
                    Some(number.unsigned_abs() - 1)
                };
                index.and_then(|index| unescape(segments.get(index)?))
            }
            Location::Query(key) => {
                only(request.0.query_values(key)).and_then(|value| String::from_utf8(value).ok())
            }
            Location::Header(name) => {
                only(request.0.header(name)).and_then(|value| String::from_utf8(value).ok())
            }
            // Many origins also accept the same parameter from a form or from the query.
            Location::Json(pointer)
                if !is_json(request) || !request.0.query_values(&pointer[0]).is_empty() =>
            {
                None
            }
            Location::Json(pointer) => in_json(pointer, &request.peek(MAX_JSON)?),
        })
    }

    /// Returns the value in a response. Always `None` for `path:` and `query:`.
    pub fn of_response(&self, response: &mut Response) -> Result<Option<String>> {
        Ok(match &self.location {
            Location::Segment(_) | Location::Query(_) => None,
            Location::Header(name) => {
                only(response.0.header(name)).and_then(|value| String::from_utf8(value).ok())
            }
            Location::Json(pointer) => in_json(pointer, &response.peek(MAX_JSON)?),
        })
    }

    /// Whether the value is in the query. Query values must not be logged.
    pub fn is_in_query(&self) -> bool {
        matches!(self.location, Location::Query(_))
    }
}

impl std::str::FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let location = match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
            Some(("path", number)) => {
                number.parse().ok().filter(|number| *number != 0).map(Location::Segment)
            }
            Some(("query", key)) => Some(Location::Query(key.to_owned())),
            Some(("header", name)) => Some(Location::Header(name.to_ascii_lowercase())),
            Some(("json", pointer)) => pointer.strip_prefix('/').map(|steps| {
                Location::Json(
                    steps
                        .split('/')
                        .map(|step| step.replace("~1", "/").replace("~0", "~"))
                        .collect(),
                )
            }),
            _ => None,
        };
        location.map(|location| Self { source: text.to_owned(), location }).ok_or_else(|| {
            format!("{text:?} is not a valid field; write it like \"path:2\", \"query:ref\", \"header:x-ref\" or \"json:/ref\"")
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

fn only<T>(all: impl IntoIterator<Item = T>) -> Option<T> {
    let mut all = all.into_iter();
    all.next().filter(|_| all.next().is_none())
}

fn is_json(request: &Request) -> bool {
    only(request.0.header("content-type")).is_some_and(|value| {
        let kind = value.split(|byte| b";,".contains(byte)).next().unwrap_or_default();
        let kind = kind.trim_ascii().to_ascii_lowercase();
        kind == b"application/json" || kind.ends_with(b"+json")
    })
}

fn unescape(text: &str) -> Option<String> {
    percent_encoding::percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

fn in_json(pointer: &[String], body: &Prefix) -> Option<String> {
    let mut json = serde_json::Deserializer::from_slice(&body.bytes);
    let found = Pointer(pointer)
        .deserialize(&mut json)
        .ok()
        .filter(|_| body.complete && json.end().is_ok())??;
    let text = found.get();
    match serde_json::from_str(text).ok()? {
        Value::String(text) => Some(text),
        // Use the original digits, because converting to a float would merge distinct long numbers.
        Value::Number(_) if !text.contains(['e', 'E']) => Some(match text.split_once('.') {
            Some((integer, fraction)) => {
                format!("{integer}.{:0<1}", fraction.trim_end_matches('0'))
            }
            None => text.to_owned(),
        }),
        value @ (Value::Bool(_) | Value::Number(_)) => Some(value.to_string()),
        _ => None,
    }
}

/// Follows a JSON pointer. Fails if a key on the way appears twice, ignoring case.
struct Pointer<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Pointer<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        if self.0.is_empty() {
            Deserialize::deserialize(json).map(Some)
        } else {
            json.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for Pointer<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (wanted, mut found) = (self.0[0].to_uppercase(), None);
        while let Some(key) = map.next_key::<String>()? {
            if key.to_uppercase() != wanted {
                map.next_value::<IgnoredAny>()?;
            } else if key != self.0[0]
                || found.replace(map.next_value_seed(Pointer(&self.0[1..]))?).is_some()
            {
                return Err(A::Error::custom("the key is ambiguous"));
            }
        }
        Ok(found.flatten())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        for _ in 0..self.0[0].parse::<usize>().map_err(A::Error::custom)? {
            list.next_element::<IgnoredAny>()?;
        }
        let found = list.next_element_seed(Pointer(&self.0[1..]))?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found.flatten())
    }
}
