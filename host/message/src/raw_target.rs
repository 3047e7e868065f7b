//! Request targets that clients send and origins accept, but that `http::Uri` cannot hold, such as `/?q=stars:>100`.

use bytes::Bytes;
use http::Extensions;
use http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, percent_encode};

const NOT_IN_URI: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// Stored in the extensions of such a request. The policy and the handlers see the percent-encoded target, and the
/// origin gets the original bytes, unless the target has been changed.
#[derive(Clone)]
pub struct RawTarget {
    pub encoded: PathAndQuery,
    bytes: Bytes,
}

impl RawTarget {
    /// Returns `None` if `target` is not a path, has a space or a control character, or is too long.
    pub fn new(target: &[u8]) -> Option<Self> {
        let bytes =
            target.split(|&byte| byte == b'#').next().filter(|_| target.starts_with(b"/"))?;
        Some(Self {
            encoded: Self::encode(bytes).parse().ok()?,
            bytes: Bytes::copy_from_slice(bytes),
        })
    }

    pub fn encode(target: &[u8]) -> String {
        percent_encode(target, NOT_IN_URI).to_string()
    }

    /// The bytes to send in place of `target`, if there are any.
    pub fn of<'a>(extensions: &'a Extensions, target: &PathAndQuery) -> Option<&'a [u8]> {
        extensions.get::<Self>().filter(|raw| raw.encoded == *target).map(|raw| &*raw.bytes)
    }
}
