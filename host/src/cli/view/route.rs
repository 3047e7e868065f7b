//! Where a path leads, and the links that it passes on the way.

use std::path::{Component, Path, PathBuf};

use crate::files::is_within;

/// As in the kernel.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Route {
    /// It need not exist.
    pub real: PathBuf,
    /// Each link's real path, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Route {
    pub fn to(path: impl AsRef<Path>) -> Self {
        let mut route = Self { real: PathBuf::new(), links: Vec::new() };
        route.follow(&std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned()));
        route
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

    /// Every entry that could be replaced to make it lead elsewhere.
    pub fn steps(&self) -> impl Iterator<Item = &Path> {
        self.links
            .iter()
            .map(|(link, _)| link)
            .chain([&self.real])
            .flat_map(|path| path.ancestors())
    }

    /// Whether it leads into one of `directories`, or through a link there.
    pub fn passes(&self, directories: &[PathBuf]) -> bool {
        self.has_link_in(directories) || is_within(&self.real, directories)
    }

    pub fn has_link_in(&self, directories: &[PathBuf]) -> bool {
        self.links.iter().any(|(link, _)| is_within(link, directories))
    }
}
