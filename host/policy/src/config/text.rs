//! Decodes text files in the encodings that editors use.

/// Why [`decode_text`] failed. The message follows a subject, as in "the file is not UTF-8 text".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct TextDecodeError {
    pub line: usize,
    cause: &'static str,
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Removes the mark and converts line endings to
/// `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, TextDecodeError> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let error_at = |character: char, cause| {
        let before = text.split(character).next().unwrap_or_default();
        Err(TextDecodeError { line: before.matches('\n').count() + 1, cause })
    };
    if is_malformed && encoding == encoding_rs::UTF_8 {
        error_at(char::REPLACEMENT_CHARACTER, "is not UTF-8 text")
    } else if is_malformed {
        error_at(char::REPLACEMENT_CHARACTER, "is not valid UTF-16, despite the byte order mark")
    } else if text.contains('\0') {
        error_at('\0', "has a NUL character (binary data, or UTF-16 without a byte order mark)")
    } else {
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }
}

/// Finds the first character that a word processor or a web page puts in place of a plain one.
/// Returns its offset, and a message with the fix.
pub fn pasted_character(text: &str) -> Option<(usize, String)> {
    text.char_indices().find_map(|(offset, character)| {
        let (what, fix) = match character {
            '“' | '”' | '‘' | '’' | '„' => ("a curly quote", "use straight quotes"),
            '\u{a0}' | '\u{202f}' => ("a no-break space", "type an ordinary space"),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            '\u{80}'.. if character.is_whitespace() => {
                ("a non-ASCII space", "type an ordinary space")
            }
            _ => return None,
        };
        Some((offset, format!("there is {what} (U+{:04X}); {fix}", u32::from(character))))
    })
}
