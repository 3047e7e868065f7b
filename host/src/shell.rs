//! Quotes the arguments of the commands and flags that `outbound` suggests.

use std::path::Path;

use outbound_common::log::printable;

/// Returns `text` as one word of a shell command.
pub fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:@,+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else if printable(text) == text {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        escape(text.as_bytes())
    }
}

/// Like [`quote`], and no command mistakes the result for a flag.
pub fn quote_path(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    match path.to_str() {
        _ if bytes.starts_with(b"-") => quote_path(&Path::new(".").join(path)),
        Some(text) => quote(text),
        None => escape(bytes),
    }
}

/// Returns ` NAME PATH`, or nothing if there is no path.
pub fn path_flag(name: &str, path: Option<&Path>) -> String {
    path.map(|path| format!(" {name} {}", quote_path(path))).unwrap_or_default()
}

/// Uses the `$'...'` form, so that no control character reaches the terminal.
fn escape(bytes: &[u8]) -> String {
    format!("$'{}'", bytes.escape_ascii())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_back_the_same_bytes() {
        for path in [&b"a/b"[..], b"a b", b"it's", b"$x`y`*", b"~", b"a\n'\x1b\\f", b"\xffa", b""] {
            let word = quote_path(Path::new(OsStr::from_bytes(path)));
            assert_eq!(printable(&word), word);
            let shell = Command::new("bash").args(["-c", &format!("printf %s {word}")]).output();
            assert_eq!(shell.unwrap().stdout, path, "{word}");
        }
        assert_eq!(quote_path(Path::new("-rf")), "./-rf");
    }
}
