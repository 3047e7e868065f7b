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
    // Omit the value that was found, because it may be a secret.
    let found_expected =
        message.strip_prefix("invalid ").and_then(|rest| rest.rsplit_once(", expected "));
    found_expected
        .map_or_else(|| message.to_owned(), |(_, expected)| format!("expected {expected}"))
        .replace("expected a sequence", "expected a list in [brackets]")
        .replace("expected a map", "expected a table")
        .replace("expected a nonzero u32", "expected a whole number above zero")
        .replace("expected u32", "expected a whole number")
}
