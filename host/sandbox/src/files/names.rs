//! The names in a project that other programs run automatically, and those that hold credentials.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// `docs/reference/files.md` lists them too.
pub(crate) const PROTECTED: [&str; 37] = [
    // Shells
    ".direnv",
    ".envrc",
    ".mise.toml",
    "mise.toml",
    // Git hook managers
    ".githooks",
    ".husky",
    ".lefthook",
    ".lefthook.yml",
    ".pre-commit-config.yaml",
    "lefthook-local.yml",
    "lefthook.yml",
    // Editors
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".exrc",
    ".helix",
    ".idea",
    ".lazy.lua",
    ".nvim.lua",
    ".nvimrc",
    ".vimrc",
    ".vscode",
    ".zed",
    // Agents
    ".aider.conf.yml",
    ".claude",
    ".codex",
    ".continue",
    ".cursor",
    ".gemini",
    ".github/hooks",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".roo",
    ".windsurf",
    "opencode.json",
    "opencode.jsonc",
];
const PROTECTED_EXTENSION: &str = "code-workspace";
/// Claude Code keeps git worktrees and partly written files here. They are not settings.
pub(crate) const WORK_AREAS: [&str; 2] = [".claude/worktrees", ".claude/.cc-writes"];
/// Husky rewrites this at every `npm install`, and fails the install if it cannot.
pub(crate) const REGENERATED: &str = ".husky/_";
/// Published packages often contain their authors' editor settings, and nobody opens them as a project.
const PACKAGE_DIRECTORIES: [&str; 3] = ["node_modules", "site-packages", "vendor"];
const ENV_TEMPLATES: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];

/// Counts the components of a project-relative path that follow its first protected name. Returns
/// `None` if it contains no protected name.
pub fn depth_below_protected(path: &Path, extra_names: &[PathBuf]) -> Option<usize> {
    let parts: Vec<_> = path.iter().collect();
    (0..parts.len()).take_while(|&at| !is_package_directory(parts[at])).find_map(|at| {
        let rest = &parts[at..];
        let length_of = |name: &Path| {
            let mut rest = rest.iter();
            let matches =
                |wanted| rest.next().is_some_and(|part| part.eq_ignore_ascii_case(wanted));
            name.iter().all(matches).then(|| name.iter().count())
        };
        let is_workspace = Path::new(rest[0]).extension() == Some(PROTECTED_EXTENSION.as_ref());
        let first = rest[0].as_encoded_bytes()[0].to_ascii_lowercase();
        let candidates = PROTECTED.iter().filter(|name| name.as_bytes()[0] == first);
        let mut names = candidates.map(Path::new).chain(extra_names.iter().map(PathBuf::as_path));
        let length = names.find_map(length_of).or(is_workspace.then_some(1))?;
        WORK_AREAS
            .iter()
            .all(|area| length_of(Path::new(area)).is_none())
            .then_some(rest.len() - length)
    })
}

/// Whether `name` is a parent directory in a protected name, as `.github` is in `.github/hooks`.
pub(crate) fn is_parent_of_protected(name: &OsStr, extra_names: &[PathBuf]) -> bool {
    let names = PROTECTED.iter().map(Path::new).chain(extra_names.iter().map(PathBuf::as_path));
    names.filter_map(Path::parent).flatten().any(|part| part.eq_ignore_ascii_case(name))
}

pub fn is_package_directory(name: &OsStr) -> bool {
    PACKAGE_DIRECTORIES.iter().any(|directory| name == *directory)
}

pub fn is_env_file(name: &OsStr) -> bool {
    let is_template = |kind: &OsStr| ENV_TEMPLATES.iter().any(|template| kind == *template);
    is_env_file_or_template(name) && !Path::new(name).extension().is_some_and(is_template)
}

pub fn is_env_file_or_template(name: &OsStr) -> bool {
    name == ".env" || name.as_encoded_bytes().starts_with(b".env.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_protected_at_any_depth_except_in_packages() {
        let extra_names = [PathBuf::from("tools/hooks")];
        for (path, depth) in [
            (".envrc", Some(0)),
            ("a/b/.VSCode/tasks.json", Some(1)),
            ("a/my.code-workspace", Some(0)),
            (".github/hooks/a/b", Some(2)),
            ("tree/tools/hooks/pre-push", Some(1)),
            (".claude/worktrees/a/.claude/settings.json", Some(1)),
            (".vscode/node_modules/a", Some(2)),
            (".claude/worktrees/a/main.rs", None),
            (".github/workflows/ci.yml", None),
            ("node_modules/a/.vscode/settings.json", None),
            ("src/hooks/use.ts", None),
            ("", None),
        ] {
            assert_eq!(depth_below_protected(Path::new(path), &extra_names), depth, "{path}");
        }
    }

    #[test]
    fn the_manual_lists_every_name() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/files.md");
        let page = std::fs::read_to_string(page).unwrap();
        for name in PROTECTED.iter().chain(&PACKAGE_DIRECTORIES) {
            assert!(page.contains(&format!("`{name}`")), "{name}");
        }
    }
}
