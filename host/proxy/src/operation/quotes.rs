//! Keeps query values, header values and bodies out of the reason that is stored with a denial.
//!
//! A handler writes its own reason, and may quote what it has read. So the server remembers what the handlers read
//! until the request is decided, and masks each word of the reason that occurs there.

use memchr::memmem;
use outbound_history::Entry;

/// If handlers read more than this, their reason is not stored.
const MAX_BYTES: usize = 320 * 1024;
const MASK: &str = "[…]";
/// From these lengths, a word counts as quoted even if it is only part of a longer one. A word that has only letters,
/// or only digits, is likelier to occur by chance.
const MIN_PART: usize = 4;
const MIN_PLAIN_PART: usize = 10;

#[derive(Default)]
pub(super) struct ValuesRead {
    bytes: Vec<u8>,
    is_incomplete: bool,
}

impl ValuesRead {
    pub fn add(&mut self, value: &[u8]) {
        if self.is_incomplete || self.bytes.len() + value.len() > MAX_BYTES {
            *self = Self { bytes: Vec::new(), is_incomplete: true };
        } else {
            self.bytes.extend_from_slice(value);
            self.bytes.push(b'\n');
        }
    }

    /// Words that `entry` has anyway are kept. Returns `None` if there is no telling what `reason` quotes.
    pub fn mask(&self, reason: &str, entry: &Entry) -> Option<String> {
        if self.is_incomplete {
            return None;
        } else if self.bytes.is_empty() {
            return Some(reason.to_owned());
        }
        let read = String::from_utf8_lossy(&self.bytes).to_lowercase();
        let Entry { method, host, action, path, query_keys, headers, .. } = entry;
        let stored = [method, host, action, path, query_keys, headers].into_iter().flatten();
        let stored = stored.map(|text| text.to_lowercase()).collect::<Vec<_>>().join(" ");
        let is_quoted = |word: &str| occurs(word, &read) && !occurs(word, &stored);
        let mut masked = String::with_capacity(reason.len());
        for piece in reason.split_inclusive(is_separator) {
            let word = piece.trim_matches(|c: char| !c.is_alphanumeric());
            let lower = word.to_lowercase();
            let mut parts = lower.split(|c: char| !c.is_alphanumeric());
            // A handler may have joined a value to other text, as in `refs/heads/VALUE`.
            match is_quoted(&lower) || parts.any(|part| part.len() >= MIN_PART && is_quoted(part)) {
                true => masked.push_str(&piece.replacen(word, MASK, 1)),
                false => masked.push_str(piece),
            }
        }
        Some(masked)
    }
}

fn occurs(word: &str, text: &str) -> bool {
    let is_plain = word.chars().all(char::is_alphabetic) || word.chars().all(char::is_numeric);
    let may_be_part = word.len() >= if is_plain { MIN_PLAIN_PART } else { MIN_PART };
    let is_whole = |at: usize| {
        let is_part = |beside: &mut dyn Iterator<Item = char>| {
            beside.take(MIN_PART).take_while(|c| !is_separator(*c)).any(char::is_alphanumeric)
        };
        !is_part(&mut text[..at].chars().rev()) && !is_part(&mut text[at + word.len()..].chars())
    };
    !word.is_empty()
        && memmem::find_iter(text.as_bytes(), word).any(|at| may_be_part || is_whole(at))
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || c.is_control() || "\"'`,;:=&?()[]{}<>\\".contains(c)
}

#[cfg(test)]
mod tests {
    use outbound_history::Kind;

    use super::*;

    #[test]
    fn quoted_values_are_masked_and_other_words_are_kept() {
        let entry = Entry {
            host: Some("a.test".into()),
            ..Entry::new("box".into(), "1".into(), Kind::Request)
        };
        for (value, reason, stored) in [
            ("hunter", "the password Hunter is weak", "the password […] is weak"),
            ("Bearer sk-12345678", "bad token \"sk-1234…\"", "bad token \"[…]…\""),
            (r#"{"to":"eve@evil.test","n":7}"#, "eve@evil.test, 7 of 70", "[…], […] of 70"),
            ("topic", "cannot push refs/heads/topic.", "cannot push […]."),
            ("https://a.test/x", "a.test is closed", "a.test is closed"),
            ("application/x-git-request", "this git request", "this git request"),
        ] {
            let mut read = ValuesRead::default();
            read.add(value.as_bytes());
            assert_eq!(read.mask(reason, &entry).as_deref(), Some(stored));
        }
        let mut read = ValuesRead::default();
        read.add(&vec![b'x'; MAX_BYTES + 1]);
        assert_eq!(read.mask("anything", &entry), None);
    }
}
