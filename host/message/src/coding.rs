//! The supported values of `content-encoding`.

use std::io;

use http::HeaderValue;

/// A content coding that the server can decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// Parses the values of `content-encoding`. Returns `None` if the body is not encoded.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> io::Result<Option<Self>> {
        /// Values that origins and object stores send by mistake, and that clients ignore.
        const NO_CODING: [&str; 7] =
            ["", "identity", "none", "binary", "utf8", "utf-8", "aws-chunked"];
        let mut names = values
            .into_iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|name| {
                !NO_CODING.iter().any(|none| name.eq_ignore_ascii_case(none.as_bytes()))
            });
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            (Some(_), Some(_)) => {
                Err(io::Error::other("one encoding inside another is not supported"))
            }
            (Some(name), None) => Self::named(name).map(Some).ok_or_else(|| {
                io::Error::other(format!(
                    "the encoding \"{}\" is not supported",
                    name.escape_ascii()
                ))
            }),
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        match &*name.to_ascii_lowercase() {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            b"br" => Some(Self::Brotli),
            b"zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}
