//! Helpers for deserializing configuration with readable errors.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::{Deserializer, Visitor};

use crate::invalid::suggestion;

/// Deserializes a string with `FromStr`. Parsing inside the visitor gives an error the string's
/// position.
pub(crate) fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    struct Text<T>(std::marker::PhantomData<T>);

    impl<T: FromStr<Err: Display>> Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string in quotes")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Text(std::marker::PhantomData))
}

macro_rules! deserialize_from_text {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::de::from_text(deserializer)
            }
        }
    )*};
}
pub(crate) use deserialize_from_text;

/// Rewords a serde error for the author of a file, and suggests a fix for a misspelled key.
pub fn reword_serde_error(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field ") {
        let (wrong, known) = wrong_and_known(rest);
        return match suggestion(wrong, known.iter().copied()) {
            Some(meant) => format!("unknown key `{wrong}`; did you mean `{meant}`?"),
            None if known.is_empty() => format!("unknown key `{wrong}`; remove it"),
            None => format!("unknown key `{wrong}`; the keys here are `{}`", known.join("`, `")),
        };
    } else if let Some(rest) = message.strip_prefix("unknown variant ") {
        let (wrong, known) = wrong_and_known(rest);
        return format!("unknown value `{wrong}`; use `{}`", known.join("` or `"));
    } else if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing; add it");
    } else if let Some(key) = message.strip_prefix("duplicate field ") {
        return format!("the key {key} is there twice; keep one");
    } else if ["expected value", "wanted string or table"].contains(&message) {
        // What the JSON and TOML parsers say where one of several words is expected.
        return "expected a string in quotes".to_owned();
    }
    let Some((found, expected)) =
        message.strip_prefix("invalid ").and_then(|rest| rest.rsplit_once(", expected "))
    else {
        return without_type_names(message);
    };
    // Omit the value that was found, because it may be a secret.
    let (expected, found) =
        (plain_type(expected), found.strip_prefix("type: ").unwrap_or_default());
    let quoted = found.strip_prefix("string ").map(|text| text.trim_matches('"'));
    let is_bare =
        ["integer", "floating point", "boolean"].iter().any(|kind| found.starts_with(kind));
    let fix = match quoted {
        Some(text) if expected.contains("number") && text.parse::<f64>().is_ok() => {
            "; remove the quotes"
        }
        Some("true" | "false") if expected == "true or false" => "; remove the quotes",
        None if is_bare && expected == "a string" => "; put the value in quotes",
        _ => "",
    };
    format!("expected {expected}{fix}")
}

/// Replaces the Rust type that a serde error expects, and keeps the rest of the message.
pub fn without_type_names(message: &str) -> String {
    let (text, position) = message.split_at(message.rfind(" at line ").unwrap_or(message.len()));
    if let Some((before, _)) = text.split_once("data did not match any variant of untagged enum") {
        return format!("{before}this value has none of the accepted forms{position}");
    }
    match text.rsplit_once(", expected ") {
        Some((found, expected)) => format!("{found}, expected {}{position}", plain_type(expected)),
        None => message.to_owned(),
    }
}

/// Splits a message such as "`a`, expected `b` or `c`".
fn wrong_and_known(text: &str) -> (&str, Vec<&str>) {
    let (wrong, known) = text
        .rsplit_once("`, ")
        .map_or((text, ""), |last| text.rsplit_once("`, expected ").unwrap_or(last));
    (wrong.trim_matches('`'), known.split('`').skip(1).step_by(2).collect())
}

/// Translates serde's description of a type. A description that a type gives itself is kept.
fn plain_type(expected: &str) -> &str {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| expected.starts_with(prefix));
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "u128" | "usize" => "a whole number, 0 or more",
        "i8" | "i16" | "i32" | "i64" | "i128" | "isize" => "a whole number",
        "a nonzero u8" => "a whole number above zero, up to 255",
        "a nonzero u16" => "a whole number above zero, up to 65535",
        "a nonzero u32" => "a whole number above zero, up to 4294967295",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "path string" | "a borrowed string" | "variant identifier" | "string or map" => "a string",
        "a map" => "a table",
        _ if starts(&["a nonzero "]) => "a whole number above zero",
        _ if starts(&["a sequence", "a tuple", "an array", "tuple struct "]) => {
            "a list in [brackets]"
        }
        _ if starts(&["struct ", "internally tagged enum ", "adjacently tagged enum "]) => {
            "a table"
        }
        _ if starts(&["enum "]) => "a string",
        _ => expected,
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        status: u16,
        size: Option<NonZeroU16>,
        flag: bool,
        name: String,
        inner: Option<Box<Sample>>,
        word: Option<Word>,
        either: Option<Either>,
    }

    #[derive(Debug, Deserialize)]
    enum Word {
        Yes,
        No,
    }

    #[derive(Debug, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Nothing,
    }

    #[test]
    fn an_error_is_in_the_terms_of_the_file() {
        for (text, expected) in [
            ("status = '200'", "expected a whole number from 0 to 65535; remove the quotes"),
            ("status = 70000", "expected a whole number from 0 to 65535"),
            ("size = 0", "expected a whole number above zero, up to 65535"),
            ("flag = 'true'", "expected true or false; remove the quotes"),
            ("name = 5", "expected a string; put the value in quotes"),
            ("inner = 5", "expected a table"),
            ("word = 'Maybe'", "unknown value `Maybe`; use `Yes` or `No`"),
            ("word = 5", "expected a string in quotes"),
            ("either = 5", "this value has none of the accepted forms"),
        ] {
            let error = toml::from_str::<Sample>(text).unwrap_err();
            assert_eq!(reword_serde_error(error.message()), expected, "{text}");
        }
        let error = serde_json::from_str::<Sample>("true").unwrap_err().to_string();
        assert_eq!(
            without_type_names(&error),
            "invalid type: boolean `true`, expected a table at line 1 column 4"
        );
    }
}
