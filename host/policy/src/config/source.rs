//! The text of a configuration file, and messages that point into it.

use std::fmt;

use toml::de::{DeTable, DeValue};

use super::Config;
use crate::invalid::{Invalid, Place, Step, suggestion};

/// A configuration file's name and text.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

/// A mistake in a file: `outbound.toml:3:1: policy.allowHosts: unknown key ...`.
///
/// It does not quote the line, where someone may have pasted a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

impl Source {
    pub fn new(name: impl fmt::Display, bytes: &[u8]) -> Result<Self, Mistake> {
        match decode_text(bytes) {
            Ok(text) => Ok(Self { name: name.to_string(), text }),
            Err(line) => Err(Mistake(format!(
                "{name}:{line}: this is not UTF-8 text; save the file as UTF-8"
            ))),
        }
    }

    pub fn parse(&self) -> Result<Config, Mistake> {
        let config: Config = self.parse_as()?;
        config.check().map(|()| config).map_err(|invalid| self.locate(&invalid))
    }

    /// For any other file in TOML.
    pub fn parse_as<T: serde::de::DeserializeOwned>(&self) -> Result<T, Mistake> {
        let document =
            toml::Deserializer::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            let mut invalid =
                Place::from(error.path()).invalid(in_plain_words(error.inner().message()));
            if is_split_host(&invalid.place) {
                invalid.message.push_str("; a host that has a dot needs quotes round it");
            }
            self.at(error.inner().span().map(|span| span.start), invalid)
        })
    }

    /// Adds the file, line and column to a mistake that was found after parsing.
    pub fn locate(&self, invalid: &Invalid) -> Mistake {
        self.at(self.offset_of(&invalid.place), invalid)
    }

    /// Whether the file has the first key of `place`.
    pub fn has(&self, place: &Place) -> bool {
        self.offset_of(place).is_some()
    }

    /// Where the place stands, or else the nearest of its parents.
    fn offset_of(&self, place: &Place) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, None);
        for step in place.steps() {
            let found = match step {
                Step::Key(key) => value.get(key.as_str()),
                Step::Index(index) => value.get(*index),
            };
            let Some(found) = found else { break };
            (value, offset) = (found.get_ref(), Some(found.span().start));
        }
        offset
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Mistake {
        let offset = error.span().map(|span| span.start);
        let line = offset
            .and_then(|offset| self.text.get(..offset))
            .map(|before| before.matches('\n').count());
        let line = line.and_then(|line| self.text.lines().nth(line)).unwrap_or_default();
        let mend = if line.contains(['“', '”', '‘', '’']) {
            "; use straight quotes"
        } else if line.starts_with("```") {
            "; remove the code fence"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "; the line has a space that is not an ordinary one, so type it again"
        } else {
            ""
        };
        self.at(offset, format_args!("this is not valid TOML: {}{mend}", error.message()))
    }

    fn at(&self, offset: Option<usize>, message: impl fmt::Display) -> Mistake {
        let Some(before) = offset.and_then(|offset| self.text.get(..offset)) else {
            return Mistake(format!("{}: {message}", self.name));
        };
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Mistake(format!("{}:{line}:{column}: {message}", self.name))
    }
}

/// Whether the place is below a key of a table by host that has no dot, as `a.test` without quotes is.
fn is_split_host(place: &Place) -> bool {
    matches!(place.steps(), [_, Step::Key(table), Step::Key(host), ..] if ["outboundByHost", "connectTo"].contains(&&**table) && !host.contains(['.', ':', '*']))
}

/// Text as editors save it (UTF-8, or UTF-16 with a byte order mark), without the mark and with
/// `\n` for each line end. The error is the first line that is not text.
pub fn decode_text(bytes: &[u8]) -> Result<String, usize> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty()).ok_or(1_usize)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            bytes[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count()
        })?,
    };
    if text.contains('\0') {
        return Err(1);
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Serde's message in the words of the file, with a guess at a misspelt key.
pub fn in_plain_words(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field ") {
        let mut quoted = rest.split('`').skip(1).step_by(2);
        let wrong = quoted.next().unwrap_or_default();
        let known: Vec<&str> = quoted.collect();
        return match suggestion(wrong, known.iter().copied()) {
            Some(meant) => format!("unknown key `{wrong}`; did you mean `{meant}`?"),
            None => format!("unknown key `{wrong}`; the keys here are `{}`", known.join("`, `")),
        };
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing; add it");
    }
    // Without the value that was found, which may be a secret.
    let found_expected =
        message.strip_prefix("invalid ").and_then(|rest| rest.rsplit_once(", expected "));
    found_expected
        .map_or_else(|| message.to_owned(), |(_, expected)| format!("expected {expected}"))
        .replace("expected a sequence", "expected a list in [brackets]")
        .replace("expected a map", "expected a table")
        .replace("expected a nonzero u32", "expected a whole number above zero")
        .replace("expected u32", "expected a whole number")
}
