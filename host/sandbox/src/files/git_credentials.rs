//! Blanks the credentials in a repository's configuration: those in URLs, and `extraheader` values.
//!
//! Each line keeps its length, so the file's reported size stays correct.

/// Returns `text` as the command should see it.
pub fn blanked(text: &[u8]) -> Vec<u8> {
    lines(text).flat_map(blank_line).collect()
}

/// Puts the credentials of `old` back into `new`, which the command derived from the blanked text.
pub fn restored(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut hidden: Vec<_> = lines(old)
        .map(|line| (blank_line(line), line))
        .filter(|(blank, line)| blank != line)
        .collect();
    let restore = |line| match hidden.iter().position(|(blank, _)| blank == line) {
        Some(at) => hidden.remove(at).1,
        None => line,
    };
    lines(new).flat_map(restore).copied().collect()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn blank_line(line: &[u8]) -> Vec<u8> {
    let (mut blank, end) = (line.trim_ascii_end().to_vec(), line.trim_ascii_end().len());
    let lower = blank.to_ascii_lowercase();
    let after = |words: &[u8]| memchr::memmem::find(&lower, words).map(|at| at + words.len());
    if lower.trim_ascii_start().starts_with(b"extraheader") {
        blank.truncate(after(b"=").unwrap_or(end));
    } else if let Some(start) = after(b"https://").or(after(b"http://")) {
        let authority = blank[start..].split(|&byte| byte == b'/').next().unwrap_or_default();
        // Blank the user name too, because it may be a token.
        blank.drain(start..start + memchr::memrchr(b'@', authority).map_or(0, |at| at + 1));
    }
    blank.resize(end, b' ');
    [&blank, &line[end..]].concat()
}
