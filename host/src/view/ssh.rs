//! Finds the configuration files that `ssh` would refuse in the sandbox.
//!
//! `ssh` stops at an included file that belongs to neither root nor the user. In a user namespace,
//! root's files appear to belong to `nobody`, so the command gets its own read-only copies of them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 128;
const MAX_BYTES: u64 = 1 << 20;

/// Returns the real path and the content of each such file.
pub fn files_of_root(home: Option<&Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    if rustix::process::geteuid().is_root() {
        return found;
    }
    let system = (PathBuf::from("/etc/ssh"), "ssh_config");
    for (directory, name) in
        [system].into_iter().chain(home.map(|home| (home.join(".ssh"), "config")))
    {
        let mut waiting = vec![directory.join(name)];
        for _ in 0..MAX_FILES {
            let Some(path) = waiting.pop() else { break };
            let Some((real, status, content)) = read(&path) else { continue };
            for pattern in includes(&String::from_utf8_lossy(&content)) {
                let pattern = match pattern.strip_prefix("~/").zip(home) {
                    Some((rest, home)) => home.join(rest),
                    None => directory.join(pattern),
                };
                let matches =
                    glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
                waiting.extend(matches.take(MAX_FILES.saturating_sub(waiting.len())));
            }
            // `ssh` does not check the system's main file. It refuses a file that others can write
            // outside the sandbox too.
            if path != Path::new("/etc/ssh/ssh_config")
                && status.uid() == 0
                && status.mode() & 0o022 == 0
                && found.len() < MAX_FILES
            {
                found.insert(real, content);
            }
        }
    }
    found
}

fn read(path: &Path) -> Option<(PathBuf, fs::Metadata, Vec<u8>)> {
    let real = path.canonicalize().ok()?;
    let status =
        real.metadata().ok().filter(|status| status.is_file() && status.len() <= MAX_BYTES)?;
    let content = fs::read(&real).ok()?;
    Some((real, status, content))
}

/// The arguments of the `Include` lines.
fn includes(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    lines.filter(|(keyword, _)| keyword.eq_ignore_ascii_case("include")).flat_map(|(_, rest)| {
        let parts = rest.trim_start_matches([' ', '\t', '=']).split('"').enumerate();
        // Every second part is in quotes.
        let words = parts.flat_map(|(index, part)| {
            part.split(move |c: char| index % 2 == 0 && c.is_whitespace())
        });
        words.filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_include_is_read() {
        let text = "Include a/*.conf b # c\n  include = \"d e\" ~/f\n# Include g\nHost Include\n";
        assert!(super::includes(text).eq(["a/*.conf", "b", "d e", "~/f"]));
    }
}
