//! Path patterns, and matching of paths that different origins interpret differently.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::applies::Applies;
use crate::pattern::glob_matches;

/// Matches a path and everything below it. `/pub` covers `/pub` and `/pub/a` but not `/public`.
/// `/pub/` covers only paths below `/pub`. `*` matches any characters within one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    text: String,
    strict: Vec<u8>,
    lenient: Vec<u8>,
}

impl PathPattern {
    /// Whether the pattern covers `path`, given as it was sent and without its query.
    ///
    /// Origins treat `%2f`, `\`, `//`, `;` and dot segments differently, and `outbound` cannot know
    /// what a given origin does. So the result is [`Applies::Unsure`] if strict and lenient
    /// normalization give different answers, or if the path has a dot segment under either.
    pub fn covers(&self, path: &str) -> Applies {
        let lenient = normalize_leniently(path);
        if has_dot_segment(&lenient) {
            return Applies::Unsure;
        }
        match (is_below(&self.strict, &normalize_strictly(path)), is_below(&self.lenient, &lenient))
        {
            (true, true) => Applies::Yes,
            (false, false) => Applies::No,
            _ => Applies::Unsure,
        }
    }

    /// Like `covers`, for an action's resource. A resource that ends in `/**` means an entire
    /// directory, and the result is [`Applies::Unsure`] if the pattern covers only part of it.
    pub fn covers_resource(&self, resource: &str) -> Applies {
        let may_contain = |directory: &str| {
            let directory = normalize_strictly(directory);
            segments(&self.strict)
                .zip(segments(&directory))
                .all(|(wanted, segment)| glob_matches(wanted, segment))
        };
        match self.covers(resource) {
            Applies::No if resource.strip_suffix("/**").is_some_and(may_contain) => Applies::Unsure,
            applies => applies,
        }
    }

    /// Like `covers_resource`, for the `/SERVER/TOOL` of an MCP call. An agent may have
    /// [sanitized](sanitize_tool_name) those names, so the result is [`Applies::Unsure`] if the
    /// pattern matches only after both sides are sanitized.
    pub(crate) fn covers_tool(&self, resource: &str) -> Applies {
        let sanitized = |path: &str| {
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            path.splitn(3, '/').map(sanitize_tool_name).collect::<Vec<_>>().join("/").into_bytes()
        };
        match self.covers_resource(resource) {
            Applies::No if is_below(&sanitized(&self.text), &sanitized(resource)) => {
                Applies::Unsure
            }
            applies => applies,
        }
    }

    /// Whether the pattern still starts with `./` or `~/`. Such a pattern matches nothing.
    pub fn is_relative(&self) -> bool {
        !self.text.starts_with('/')
    }

    /// Returns the pattern as a file path, with percent escapes decoded.
    pub fn decoded(&self) -> String {
        percent_encoding::percent_decode_str(&self.text).decode_utf8_lossy().into_owned()
    }

    /// Returns the decoded segments before the first segment that contains a `*`.
    pub fn literal_prefix(&self) -> String {
        let decoded = self.decoded();
        let fixed = decoded
            .split('/')
            .filter(|segment| !segment.is_empty())
            .take_while(|segment| !segment.contains('*'));
        format!("/{}", fixed.collect::<Vec<_>>().join("/"))
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let absolute = text.strip_prefix(['.', '~']).filter(|rest| rest.starts_with('/'));
        let lenient = normalize_leniently(absolute.unwrap_or(text));
        let fix = if absolute.is_none() && !text.starts_with('/') {
            "start it with `/`"
        } else if text.contains(['?', '#']) {
            "leave out the query, which is never matched"
        } else if text.contains("**") {
            "a path already covers everything below it, so leave out the `**`"
        } else if has_dot_segment(&lenient) {
            "write it without `.` and `..`"
        } else {
            return Ok(Self { text: text.to_owned(), strict: normalize_strictly(text), lenient });
        };
        Err(format!("{text:?} is not a path pattern: {fix}"))
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Serialize for PathPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl schemars::JsonSchema for PathPattern {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "PathPattern".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "description": "A path and everything below it."})
    }
}

crate::de::deserialize_from_text!(PathPattern);

/// Rewrites an MCP server or tool name as Claude Code does: each UTF-16 unit that model APIs reject
/// becomes `_`. A `*` is kept, so that this also works on patterns.
pub fn sanitize_tool_name(name: &str) -> String {
    let kept = |byte: &u8| byte.is_ascii_alphanumeric() || b"-*".contains(byte);
    name.encode_utf16()
        .map(|unit| u8::try_from(unit).ok().filter(kept).map_or('_', char::from))
        .collect()
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

fn is_below(pattern: &[u8], path: &[u8]) -> bool {
    let mut path = segments(path);
    let mut pattern = segments(pattern).peekable();
    while let Some(wanted) = pattern.next() {
        let trailing_slash = wanted.is_empty() && pattern.peek().is_none();
        if !path.next().is_some_and(|segment| trailing_slash || glob_matches(wanted, segment)) {
            return false;
        }
    }
    true
}

fn has_dot_segment(path: &[u8]) -> bool {
    segments(path).any(|segment| matches!(segment, b"." | b".."))
}

/// Decodes escapes once. Only a literal `/` separates segments.
fn normalize_strictly(path: &str) -> Vec<u8> {
    decode(path.as_bytes(), |byte| !matches!(byte, b'/' | b'%'))
}

/// Applies every normalization that some origin performs: decodes escapes twice, treats `\` as `/`,
/// drops the rest of a segment after `;` or NUL, and merges repeated slashes.
fn normalize_leniently(path: &str) -> Vec<u8> {
    let decoded = decode(&decode(path.as_bytes(), |_| true), |_| true);
    let mut normalized = Vec::with_capacity(decoded.len());
    let mut dropping = false;
    for byte in decoded {
        match byte {
            b'/' | b'\\' => {
                dropping = false;
                if normalized.last() != Some(&b'/') {
                    normalized.push(b'/');
                }
            }
            b';' | 0 => dropping = true,
            _ if !dropping => normalized.push(byte),
            _ => {}
        }
    }
    normalized
}

/// Decodes the escapes of `wanted` bytes, and converts the other escapes to upper case.
fn decode(mut text: &[u8], wanted: impl Fn(u8) -> bool) -> Vec<u8> {
    let digit =
        |byte: &u8| char::from(*byte).to_digit(16).and_then(|digit| u8::try_from(digit).ok());
    let mut decoded = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        text = rest;
        if let (b'%', [high, low, rest @ ..]) = (first, rest)
            && let (Some(high_bits), Some(low_bits)) = (digit(high), digit(low))
        {
            text = rest;
            match high_bits << 4 | low_bits {
                byte if wanted(byte) => decoded.push(byte),
                _ => decoded.extend([b'%', high.to_ascii_uppercase(), low.to_ascii_uppercase()]),
            }
        } else {
            decoded.push(*first);
        }
    }
    decoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_inside_only_if_every_origin_would_agree() {
        for (pattern, yes, no, unsure) in [
            ("/", "/ /a //a /a%2fb", "", "/.."),
            (
                "/pub",
                "/pub /pub/ /pub/a /p%75b/a /pub/a%2fb /pub/..a",
                "/ /public /x/pub",
                "/pub%2fa //pub /pub;x/a",
            ),
            (
                "/pub/",
                "/pub/ /pub/a/b",
                "/pub /pubs/",
                "/pub/../x /pub/%2e%2e/x /pub/.%2E/x /pub/..%2fx /pub/..;/x /pub/..\\x /pub/%252e%252e/x \
                 /x/../pub/a /pub/./a /pub/..%00/x",
            ),
            (
                "/repos/*/issues",
                "/repos/a/issues /repos/a/issues/1",
                "/repos/a/b/issues",
                "/repos/a%2fb/issues",
            ),
            (
                "/@scope%2fname",
                "/@scope%2Fname /%40scope%2fname/1",
                "/@scope%2fother",
                "/@scope/name",
            ),
        ] {
            let parsed: PathPattern = pattern.parse().unwrap();
            for (paths, expected) in
                [(yes, Applies::Yes), (no, Applies::No), (unsure, Applies::Unsure)]
            {
                for path in paths.split_whitespace() {
                    assert_eq!(parsed.covers(path), expected, "{pattern} on {path}");
                }
            }
        }
    }

    #[test]
    fn a_tool_may_be_covered_under_the_name_that_an_agent_gives_it() {
        for (pattern, resource, expected) in [
            ("/mail/admin.*", "/mail/admin.delete", Applies::Yes),
            ("/mail/admin.*", "/mail/admin_delete", Applies::Unsure),
            ("/mail/admin.*", "/mail/administer", Applies::No),
            ("/mail/admin/delete", "/mail/admin_delete", Applies::Unsure),
            ("/mail/a%20é😀", "/mail/a____", Applies::Unsure),
            ("/my_mail", "/my.mail/send", Applies::Unsure),
            ("/mail/send", "/mail/send_draft", Applies::No),
        ] {
            let parsed: PathPattern = pattern.parse().unwrap();
            assert_eq!(parsed.covers_tool(resource), expected, "{pattern} on {resource}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_match_is_refused() {
        for pattern in ["", "pub", "/a?b=c", "/a/../b", "/a/**"] {
            assert!(pattern.parse::<PathPattern>().is_err(), "{pattern}");
        }
    }
}
