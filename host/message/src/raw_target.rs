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
        let encoded: PathAndQuery = Self::encode(bytes).parse().ok()?;
        // Some origins strip these as Latin-1 white space, and would serve a path that no rule has seen.
        let is_ambiguous = encoded.query().is_none() && matches!(bytes, [.., 0x85 | 0xa0]);
        let bytes = if is_ambiguous { encoded.as_str().as_bytes() } else { bytes };
        Some(Self { bytes: Bytes::copy_from_slice(bytes), encoded })
    }

    pub fn encode(target: &[u8]) -> String {
        percent_encode(target, NOT_IN_URI).to_string()
    }

    /// The bytes to send in place of `target`, if there are any.
    pub fn of<'a>(extensions: &'a Extensions, target: &PathAndQuery) -> Option<&'a [u8]> {
        extensions.get::<Self>().filter(|raw| raw.encoded == *target).map(|raw| &*raw.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_origin_gets_the_original_bytes_unless_it_could_read_another_path_in_them() {
        let sent = |target: &[u8]| Some(RawTarget::new(target)?.bytes.escape_ascii().to_string());
        assert_eq!(sent(b"/<?q=\xa0#a").unwrap(), "/<?q=\\xa0");
        assert_eq!(sent(b"/admin\xa0").unwrap(), "/admin%A0");
        assert_eq!([sent(b"/a b"), sent(b"/a\t"), sent(b"a")], [None, None, None]);
    }
}
