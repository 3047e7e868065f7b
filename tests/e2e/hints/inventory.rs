//! Finds the hints in the source, so that none is added without a case that follows it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{directory, read};

/// Whether a string names a flag, a command or a setting, or has advice with code in it.
fn is_hint(string: &str) -> bool {
    let is_flag = |rest: &str| rest.starts_with(|c: char| c.is_ascii_lowercase());
    let markers = ["`--", "`outbound ", "sudo ", "raise limits.", " upstream.", "$OUTBOUND_"];
    string.split(" --").skip(1).any(is_flag)
        || markers.iter().any(|marker| string.contains(marker))
        || string.split_once("; ").is_some_and(|(_, advice)| advice.contains('`'))
}

#[test]
fn every_hint_in_the_source_is_followed_or_has_a_reason_not_to_be() {
    let mut strings = Vec::new();
    for file in ["host", "example-handlers"].iter().flat_map(|top| sources(&repository().join(top)))
    {
        let text = fs::read_to_string(&file).unwrap();
        let found = string_literals(text.split("#[cfg(test)]\nmod ").next().unwrap());
        strings.extend(found.into_iter().map(|string| (file.clone(), string)));
    }
    let cases: Vec<_> = fs::read_dir(directory())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "cases"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let followed = cases.iter().flat_map(|text| text.split("hint '").skip(1));
    let hints: BTreeSet<_> =
        strings.iter().map(|(_, string)| string).filter(|string| is_hint(string)).collect();
    // A text that several hints share does not show which of them a case follows.
    let is_unique = |text: &&str| hints.iter().filter(|hint| hint.contains(text)).count() == 1;
    let followed: Vec<_> =
        followed.map(|rest| rest.split('\'').next().unwrap()).filter(is_unique).collect();
    let exempt = read("exempt.txt");
    let exempt: Vec<_> =
        exempt.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();

    let is_known = |string: &str| followed.iter().chain(&exempt).any(|text| string.contains(text));
    let unknown: Vec<_> =
        strings.iter().filter(|(_, string)| is_hint(string) && !is_known(string)).collect();
    assert!(
        unknown.is_empty(),
        "follow each with `hint 'PART OF IT'` in a case of tests/e2e/hints, or add it to exempt.txt: {unknown:#?}"
    );
    let is_in_source = |text: &str| strings.iter().any(|(_, string)| string.contains(text));
    let gone: Vec<_> = exempt.iter().filter(|text| !is_in_source(text)).collect();
    assert!(gone.is_empty(), "remove these from exempt.txt: {gone:#?}");
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Follows no symbolic link, and skips tests.
fn sources(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let path = entry.path();
        if ["tests", "tests.rs", "target"].iter().any(|name| entry.file_name() == *name) {
            continue;
        } else if entry.file_type().unwrap().is_dir() {
            files.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns the strings of Rust source, as written.
fn string_literals(mut rest: &str) -> Vec<String> {
    let mut strings = Vec::new();
    while let Some(first) = rest.chars().next() {
        let length = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(quote) =
            ["'\"'", "'\\\"'"].iter().find(|quote| rest.starts_with(**quote))
        {
            quote.len()
        } else if let Some(raw) = rest.strip_prefix("r#\"") {
            let end = raw.find("\"#").unwrap();
            strings.push(raw[..end].to_owned());
            end + "r#\"\"#".len()
        } else if first == '"' {
            let mut is_escaped = false;
            let end = rest[1..].find(|c| {
                let is_end = c == '"' && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                is_end
            });
            strings.push(rest[1..=end.unwrap()].to_owned());
            end.unwrap() + 2
        } else {
            first.len_utf8()
        };
        rest = &rest[length..];
    }
    strings
}
