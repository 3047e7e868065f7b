//! Resolves a path, and records the symlinks that were followed.

use std::path::{Component, Path, PathBuf};

use outbound_sandbox::files::is_within;

/// The same limit as the kernel's.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct ResolvedPath {
    /// The resolved path, which need not exist.
    pub real: PathBuf,
    /// Each symlink's real path and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl ResolvedPath {
    pub fn to(path: impl AsRef<Path>) -> Self {
        let mut resolved = Self { real: PathBuf::new(), links: Vec::new() };
        resolved.follow(&std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned()));
        resolved
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components().filter(|part| *part != Component::CurDir) {
            if part == Component::ParentDir {
                self.real.pop();
                continue;
            }
            self.real.push(part);
            if let Some(target) =
                self.real.read_link().ok().filter(|_| self.links.len() < MAX_LINKS)
            {
                self.links.push((self.real.clone(), target.clone()));
                self.real.pop();
                self.follow(&target);
            }
        }
    }

    /// Every directory entry that could be replaced to make the path resolve differently.
    pub fn steps(&self) -> impl Iterator<Item = &Path> {
        self.links
            .iter()
            .map(|(link, _)| link)
            .chain([&self.real])
            .flat_map(|path| path.ancestors())
    }

    /// Whether the path ends in one of `directories`, or follows a symlink in one.
    pub fn touches(&self, directories: &[PathBuf]) -> bool {
        self.has_link_in(directories) || is_within(&self.real, directories)
    }

    pub fn has_link_in(&self, directories: &[PathBuf]) -> bool {
        self.links.iter().any(|(link, _)| is_within(link, directories))
    }
}
