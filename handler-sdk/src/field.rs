//! One value of a request or a response, as params name it.

use std::fmt;

use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Prefix, Request, Response, Result};

/// The most of a body that is read as JSON.
const MAX_JSON: u32 = 4 << 20;

/// It deserializes from `path:N` (a segment, from 1, or from the end if negative), `query:KEY`,
/// `header:NAME` or `json:/POINTER`. A value that is given twice is taken to be missing, as origins
/// differ on which they read. So is one in a request's body that is not declared to be JSON.
#[derive(Debug)]
pub struct Field {
    written: String,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Segment(isize),
    Query(String),
    Header(String),
    Json(Vec<String>),
}

impl Field {
    /// As text, decoded. It may wait for the body.
    pub fn of_request(&self, request: &mut Request) -> Result<Option<String>> {
        Ok(match &self.place {
            Place::Segment(_) if !request.path_within("/") => None,
            Place::Segment(number) => {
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
            Place::Query(key) => {
                only(request.0.query_values(key)).and_then(|value| String::from_utf8(value).ok())
            }
            Place::Header(name) => {
                only(request.0.header(name)).and_then(|value| String::from_utf8(value).ok())
            }
            // Many origins take the same parameter from a form or the query as well.
            Place::Json(pointer)
                if !is_json(request) || !request.0.query_values(&pointer[0]).is_empty() =>
            {
                None
            }
            Place::Json(pointer) => in_json(pointer, &request.peek(MAX_JSON)?),
        })
    }

    /// None for a place that only requests have.
    pub fn of_response(&self, response: &mut Response) -> Result<Option<String>> {
        Ok(match &self.place {
            Place::Segment(_) | Place::Query(_) => None,
            Place::Header(name) => {
                only(response.0.header(name)).and_then(|value| String::from_utf8(value).ok())
            }
            Place::Json(pointer) => in_json(pointer, &response.peek(MAX_JSON)?),
        })
    }

    /// Whether it is in the query, whose values must be kept out of logs.
    pub fn is_in_query(&self) -> bool {
        matches!(self.place, Place::Query(_))
    }
}

impl std::str::FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
            Some(("path", number)) => {
                number.parse().ok().filter(|number| *number != 0).map(Place::Segment)
            }
            Some(("query", key)) => Some(Place::Query(key.to_owned())),
            Some(("header", name)) => Some(Place::Header(name.to_ascii_lowercase())),
            Some(("json", pointer)) => pointer.strip_prefix('/').map(|steps| {
                Place::Json(
                    steps
                        .split('/')
                        .map(|step| step.replace("~1", "/").replace("~0", "~"))
                        .collect(),
                )
            }),
            _ => None,
        };
        place.map(|place| Self { written: text.to_owned(), place }).ok_or_else(|| {
            format!("{text:?} names no value; write it like \"path:2\", \"query:ref\", \"header:x-ref\" or \"json:/ref\"")
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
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
        // From its digits, as a float cannot tell long numbers apart.
        Value::Number(_) if !text.contains(['e', 'E']) => Some(match text.split_once('.') {
            Some((whole, fraction)) => format!("{whole}.{:0<1}", fraction.trim_end_matches('0')),
            None => text.to_owned(),
        }),
        value @ (Value::Bool(_) | Value::Number(_)) => Some(value.to_string()),
        _ => None,
    }
}

/// Follows the steps, and fails where a key is there twice in any case of letters.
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
