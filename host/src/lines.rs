//! Streams the lines of a text file, such as an audit export, which may not fit in memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use outbound_policy::config::decode_text;

/// Calls `take` with the number and the trimmed text of each line that is not blank. The file `-`
/// is standard input.
pub fn for_each(file: &Path, mut take: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
    let name = file.display();
    let unreadable = || format!("{name} cannot be read");
    let input: Box<dyn Read> = match file == "-" {
        true => Box::new(io::stdin().lock()),
        false => Box::new(File::open(file).with_context(unreadable)?),
    };
    // UTF-16 is transcoded. All other bytes pass through, for `decode_text` to check line by line.
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (mut reader, mut bytes, mut number) = (BufReader::new(decoded), Vec::new(), 0);
    while reader.read_until(b'\n', &mut bytes).with_context(unreadable)? > 0 {
        let text = decode_text(&bytes).map_err(|error| {
            anyhow!("{name}:{}: this {error}; save the file as UTF-8", number + error.line)
        })?;
        for line in text.lines().map(str::trim) {
            number += 1;
            if !line.is_empty() {
                take(number, line)?;
            }
        }
        bytes.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<String>> {
        let (file, mut lines) = (tempfile::NamedTempFile::new()?, Vec::new());
        std::fs::write(&file, bytes)?;
        for_each(file.path(), |number, line| {
            lines.push(format!("{number} {line}"));
            Ok(())
        })?;
        Ok(lines)
    }

    #[test]
    fn every_encoding_and_line_end_gives_the_same_lines() {
        let text = "\u{feff}a\r\n\n é \rb";
        let little: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &text.as_bytes()[3..], &little, &big] {
            assert_eq!(read(bytes).unwrap(), ["1 a", "3 é", "4 b"]);
        }
    }

    #[test]
    fn a_file_that_is_not_text_is_reported_with_the_line() {
        for (bytes, expected) in [
            (&b"a\n\nb\xff\n"[..], ":3: this is not UTF-8 text"),
            (b"\xef\xbb\xbfa\nb\xff\n", ":2: this is not UTF-8 text"),
            (b"a\nb\0\n", ":2: this has a NUL character"),
        ] {
            let message = read(bytes).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
