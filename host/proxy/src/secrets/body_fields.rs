//! Finds the fields at the start of a request's body: a form, a multipart form or a JSON object.
//!
//! The parsers are strict. Text that is a field here and content to the origin would put a secret in that content.

use std::collections::BTreeMap;
use std::ops::Range;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http_body::Body as _;
use memchr::memmem;
use outbound_budget::{Memory, Reservation};
use outbound_message::{Decoder, Prefix, Problem, Request, framing};
use serde_json::value::RawValue;

use super::request_parts::escape;
use crate::budgets;

/// How much of a body is searched.
pub const MAX_SEARCHED: usize = 1 << 20;
const MAX_FIELDS: usize = 4096;

#[derive(Clone)]
pub enum BodyFormat {
    Form,
    /// With its boundary.
    Multipart(String),
    Json,
}

pub struct Field {
    pub name: String,
    /// Where the value is, still escaped.
    pub value: Range<usize>,
}

/// The start of a body, which has been read ahead.
pub struct BodyFields {
    pub format: BodyFormat,
    pub start: Vec<u8>,
    pub fields: Vec<Field>,
    memory: Reservation,
}

impl BodyFields {
    /// Returns `None` if the body has none of the formats.
    pub async fn read(request: &mut Request) -> Result<Option<Self>, Problem> {
        let Some(format) = BodyFormat::of(&request.headers) else { return Ok(None) };
        let length = request.body.size_hint().exact().unwrap_or(u64::MAX).min(MAX_SEARCHED as u64);
        // The body's own copy, the one that is searched, and the one that is sent.
        let memory = budgets::buffer(3 * length as usize).await?;
        let start = request.body.peek(MAX_SEARCHED, Decoder::default()).await;
        let start = start.map_err(Problem::unreadable_body)?;
        Ok(Some(Self { fields: format.fields(&start), format, start: start.bytes, memory }))
    }

    /// Replaces ranges of the start of the body. They must not overlap.
    pub fn replace(mut self, request: &mut Request, mut edits: Vec<(Range<usize>, String)>) {
        let length = self.start.len();
        edits.sort_by_key(|(range, _)| range.start);
        for (range, text) in edits.into_iter().rev() {
            self.start.splice(range, text.into_bytes());
        }
        self.memory.force_resize(self.start.len());
        request.body.replace_start(length, Memory::attach(self.start.into(), self.memory));
        framing::correct_content_length(&mut request.headers, &request.body);
    }
}

impl BodyFormat {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let [stated] = headers.get_all(CONTENT_TYPE).iter().collect::<Vec<_>>()[..] else {
            return None;
        };
        let stated = stated.to_str().ok().filter(|_| !headers.contains_key(CONTENT_ENCODING))?;
        let (kind, parameters) = stated.split_once(';').unwrap_or((stated, ""));
        match &*kind.trim().to_ascii_lowercase() {
            "application/x-www-form-urlencoded" => Some(Self::Form),
            "multipart/form-data" => {
                let boundary = parameters.trim().strip_prefix("boundary=")?;
                let boundary = unquoted(boundary);
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.+=".contains(c);
                (!boundary.is_empty() && boundary.chars().all(is_plain))
                    .then(|| Self::Multipart(boundary.to_owned()))
            }
            kind => (kind == "application/json" || kind.ends_with("+json")).then_some(Self::Json),
        }
    }

    /// The fields that are entirely in `start`.
    pub fn fields(&self, start: &Prefix) -> Vec<Field> {
        let found = match self {
            Self::Form => form_fields(start),
            Self::Multipart(boundary) => multipart_fields(&start.bytes, boundary),
            Self::Json => json_fields(&start.bytes),
        };
        let located = |(name, value): (String, &[u8])| {
            let at = value.as_ptr().addr() - start.bytes.as_ptr().addr();
            Field { name, value: at..at + value.len() }
        };
        found.into_iter().map(located).collect()
    }

    pub fn escape(&self, value: &str) -> String {
        match self {
            Self::Form => escape(value),
            Self::Multipart(_) => value.to_owned(),
            Self::Json => {
                let quoted = serde_json::Value::from(value).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
        }
    }
}

/// Some origins read JSON or XML whatever the content type says, so the body must start as only a form can.
fn form_fields(start: &Prefix) -> Vec<(String, &[u8])> {
    let end = match start.complete {
        true => start.bytes.len(),
        false => memchr::memrchr(b'&', &start.bytes).unwrap_or(0),
    };
    let pairs = start.bytes[..end].split(|byte| *byte == b'&').filter_map(|pair| {
        let (name, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        Some((form_urlencoded::parse(name).next()?.0.into_owned(), &value[1..]))
    });
    let is_form =
        start.bytes.first().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    pairs.take(if is_form { MAX_FIELDS } else { 0 }).collect()
}

/// Leaves out files, and stops at the first part that is malformed.
fn multipart_fields<'a>(body: &'a [u8], boundary: &str) -> Vec<(String, &'a [u8])> {
    let delimiter = format!("\r\n--{boundary}");
    let mut rest = body.strip_prefix(&delimiter.as_bytes()[2..]).unwrap_or_default();
    let parts = std::iter::from_fn(|| {
        let next = rest.strip_prefix(b"\r\n")?;
        let (part, after) = next.split_at(memmem::find(next, delimiter.as_bytes())?);
        rest = &after[delimiter.len()..];
        let (head, value) = part.split_at(memmem::find(part, b"\r\n\r\n")?);
        Some((String::from_utf8_lossy(head), &value[4..]))
    });
    let name_in = |head: &str| {
        let mut name = None;
        // Anything else, such as a folded line, could give the part another name at the origin.
        for line in head.split("\r\n") {
            let (header, value) = line.split_once(": ").filter(|_| !line.contains(['\r', '\n']))?;
            match &*header.to_ascii_lowercase() {
                "content-disposition" if name.is_none() => {
                    name = Some(unquoted(value.strip_prefix("form-data; name=")?));
                }
                "content-type" | "content-length" if !value.contains("name") => {}
                _ => return None,
            }
        }
        name.filter(|name| !name.contains(['"', ';'])).map(str::to_owned)
    };
    parts.take(MAX_FIELDS).filter_map(|(head, value)| Some((name_in(&head)?, value))).collect()
}

/// The strings at the top level of an object.
fn json_fields(body: &[u8]) -> Vec<(String, &[u8])> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
    let strings = object.into_iter().filter(|(_, value)| value.get().starts_with('"'));
    strings.take(MAX_FIELDS).map(|(name, value)| (name, unquoted(value.get()).as_bytes())).collect()
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(kind: &'static str, body: &str, complete: bool) -> Vec<String> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, kind.parse().unwrap())]);
        let start = Prefix { bytes: body.into(), complete };
        let found =
            BodyFormat::of(&headers).map(|format| format.fields(&start)).unwrap_or_default();
        found.into_iter().map(|field| format!("{}={}", field.name, &body[field.value])).collect()
    }

    #[test]
    fn only_whole_fields_of_a_form_count() {
        let form = "application/x-www-form-urlencoded; charset=utf-8";
        assert_eq!(fields(form, "a%20b=1&&c=&token=2", true), ["a b=1", "c=", "token=2"]);
        assert_eq!(fields(form, "a=1&token=2", false), ["a=1"]);
        assert!(fields(form, r#"{"text": "&token=2&"}"#, true).is_empty());
    }

    #[test]
    fn only_the_top_level_of_json_counts() {
        let body = r#"{"n": 1, "token": "2", "z": {"token": "3"}}"#;
        assert_eq!(fields("application/json", body, true), ["token=2"]);
        assert!(fields("text/plain", body, true).is_empty());
    }

    #[test]
    fn nothing_inside_a_file_counts() {
        let part = |more: &str, value: &str| {
            format!(
                "--B\r\nContent-Disposition: form-data; name=\"token\"{more}\r\n\r\n{value}\r\n"
            )
        };
        let inner = part("", "1").replace("--B", "--A");
        let body = part("; filename=\"f\"", &inner)
            + &part("", "2")
            + "--B--\r\n"
            + &part("", "3")
            + "--B";
        assert_eq!(fields("multipart/form-data; boundary=\"B\"", &body, true), ["token=2"]);
        let folded = part("\r\n ; filename=\"f\"", "1") + "--B--";
        assert!(fields("multipart/form-data; boundary=B", &folded, true).is_empty());
        assert!(fields("multipart/form-data; boundary=B; boundary=A", &body, true).is_empty());
    }
}
