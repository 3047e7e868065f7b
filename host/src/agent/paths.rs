//! Resolves a path that the model wrote to the file that a Claude Code tool will open.

use std::path::{Component, Path, PathBuf};

/// The kernel's limit on symlinks in one path.
const MAX_LINKS: u8 = 40;

/// The tool trims the path and removes each `..` lexically. Only then does the kernel follow
/// symlinks.
pub fn opened(cwd: &Path, path: &str) -> PathBuf {
    follow(&follow(&absolute(cwd, path), 0), MAX_LINKS)
}

/// If the file is missing, `Read` also tries the macOS screenshot spelling, which has a narrow
/// space. Another agent's tool may let the kernel resolve `..`.
pub fn read(cwd: &Path, path: &str) -> PathBuf {
    let first = opened(cwd, path);
    let screenshots = ["AM.png", "PM.png"].into_iter().flat_map(|end| {
        let (start, _) = path.rsplit_once(end).unwrap_or_default();
        let start = start.strip_suffix([' ', '\u{202f}']).unwrap_or(path);
        [' ', '\u{202f}'].map(|space| opened(cwd, &format!("{start}{space}{end}")))
    });
    let all = [first.clone()].into_iter().chain(screenshots);
    all.chain([follow(&absolute(cwd, path), MAX_LINKS)]).find(|file| file.exists()).unwrap_or(first)
}

/// Returns the path with its symlinks unresolved, if that differs from the opened path. A rule may
/// name either.
pub fn through_link(cwd: &Path, path: &str) -> Option<PathBuf> {
    let named = follow(&absolute(cwd, path), 0);
    (named != opened(cwd, path)).then(|| with_contents(named))
}

pub fn searched(cwd: &Path, path: &str) -> PathBuf {
    with_contents(opened(cwd, path))
}

/// Appends `**` to a directory, so that it covers everything below it.
fn with_contents(resolved: PathBuf) -> PathBuf {
    if resolved.is_dir() { resolved.join("**") } else { resolved }
}

/// If its pattern is absolute, `Glob` searches the directory that the pattern starts with and
/// ignores `path`.
pub fn start_of_glob(pattern: &str) -> Option<&str> {
    let fixed =
        pattern.split(['*', '?', '[', '{']).next().filter(|start| start.starts_with('/'))?;
    Some(&fixed[..fixed.rfind('/')?.max(1)])
}

fn absolute(cwd: &Path, path: &str) -> PathBuf {
    // Matches JavaScript's `trim`.
    let path = path.trim_matches(|c: char| c.is_whitespace() && c != '\u{85}' || c == '\u{feff}');
    let file = match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => cwd.join(path),
    };
    std::path::absolute(Path::new(".").join(&file)).unwrap_or(file)
}

/// Like `canonicalize`, but the file or a symlink's target need not exist.
fn follow(file: &Path, links_left: u8) -> PathBuf {
    let (mut resolved, mut rest) = (PathBuf::new(), file.components());
    while let Some(component) = rest.next() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if let (Ok(target), 1..) = (resolved.read_link(), links_left) {
            resolved.pop();
            return follow(&resolved.join(target).join(rest), links_left - 1);
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The expected paths are those that Claude Code 2.1.358 opened.
    #[test]
    fn a_path_is_resolved_as_the_tool_resolves_it() {
        let directory = tempfile::tempdir().unwrap();
        let root = &directory.path().canonicalize().unwrap();
        for name in ["customers", "else/deep", "else/customers"] {
            std::fs::create_dir_all(root.join(name)).unwrap();
        }
        std::fs::write(root.join("customers/a"), "").unwrap();
        symlink("else/deep", root.join("link")).unwrap();
        symlink("../../customers", root.join("else/deep/up")).unwrap();
        symlink("customers/a", root.join("shot 1\u{202f}PM.png")).unwrap();

        for path in
            ["customers ", "\u{feff} customers\n", "link/../customers", "link/up", "link/up/"]
        {
            assert_eq!(searched(root, path), root.join("customers/**"), "{path:?}");
        }
        assert_eq!(searched(root, "customers\u{85}"), root.join("customers\u{85}"));
        assert_eq!(searched(root, "  "), root.join("**"));
        assert_eq!(opened(root, "link/../new "), root.join("new"));
        for path in ["customers/a ", "link/../customers/a", "shot 1 PM.png"] {
            assert_eq!(read(root, path), root.join("customers/a"), "{path:?}");
        }
        assert_eq!(read(root, "missing"), root.join("missing"));
    }

    #[test]
    fn an_absolute_pattern_names_the_directory_to_search() {
        let patterns = ["/d/c/*", "/d/c/a.txt", "/d/c*/a", "/d/{c,e}/**", "/*", "c/*", " /d/*"];
        assert_eq!(
            patterns.map(start_of_glob),
            [Some("/d/c"), Some("/d/c"), Some("/d"), Some("/d"), Some("/"), None, None]
        );
    }
}
