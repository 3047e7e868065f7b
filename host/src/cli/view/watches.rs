//! Checks that the paths which guards name can be watched.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use outbound_policy::{FileAccess, WatchedPath};

use super::git::Git;
use super::layout::Layout;
use super::{Plan, Route};
use crate::attach::Admission;
use crate::files::watch::{Alias, Watches};
use crate::log::{self, Level};

/// With more loose objects than this to watch, all are watched, as every open is compared with each.
const MAX_COPIES: usize = 100;

impl Plan {
    /// `mounts` are a container's bind mounts, each by its path on this machine and its path inside.
    pub fn watch(
        &mut self,
        admission: &Admission,
        mounts: Option<&[Alias]>,
        is_joined: bool,
    ) -> Result<()> {
        self.rules.watches.paths = admission.watched.clone();
        let mut aliases = mounts.unwrap_or_default().to_vec();
        for WatchedPath { access, pattern } in &admission.watched {
            let named = PathBuf::from(pattern.fixed_start());
            let in_container = mounts
                .unwrap_or_default()
                .iter()
                .filter(|mount| named.starts_with(&mount.name))
                .max_by_key(|mount| &mount.name);
            let route = Route::to(in_container.map_or(named.clone(), |mount| {
                mount.real.iter().chain(named.iter().skip(mount.name.iter().count())).collect()
            }));
            let overlaps = |mount: &Alias| {
                route.real.starts_with(&mount.real)
                    || mount.real.starts_with(&route.real)
                    || mount.name.starts_with(&named)
            };
            let problem = match (mounts, &self.layout) {
                (Some(mounts), _) if !mounts.iter().any(overlaps) => {
                    Some("it is in no bind mount of the container; mount it with -v")
                }
                (None, _) if route.real.starts_with("/proc") => Some("it is in /proc"),
                (None, Some(layout)) if !layout.shows_part_of(&route.real) => {
                    Some("the command does not have it; add it with --read")
                }
                _ => None,
            };
            let (action, shown) = (access.action(), named.display());
            match problem {
                // An orchestrator may report events about it.
                Some(why) if is_joined => log::line(
                    Level::Warn,
                    format_args!("{shown} is not watched for {action}, as {why}"),
                ),
                Some(why) => bail!(
                    "a guard names {shown} for {action}, which cannot be watched: {why}, or correct the rule"
                ),
                None if !route.real.exists()
                    && *access == FileAccess::Read
                    && !overlaps_from_above(mounts, &named) =>
                {
                    log::line(
                        Level::Warn,
                        format_args!("{shown} is watched for {action}, but does not exist yet"),
                    );
                }
                None => {}
            }
            self.pinned.extend(route.steps().map(Path::to_owned));
            for (link, target) in links_out_of(&route.real) {
                self.pinned.extend(target.steps().map(Path::to_owned));
                aliases.push(Alias { real: target.real, name: named.join(link) });
            }
            if *access == FileAccess::Read {
                self.watch_copies_in_git(&route.real, &named);
            }
            if !route.links.is_empty() {
                aliases.push(Alias { real: route.real, name: named });
            }
        }
        self.rules.watches.aliases = aliases;
        Ok(())
    }

    /// `git show` reads a file without opening it. So each object that holds a version of it is watched, and so are
    /// the packs, as any of them may.
    fn watch_copies_in_git(&mut self, real: &Path, named: &Path) {
        let Some((objects, versions)) = Git::outside(&self.rules.projects).versions(real) else {
            return;
        };
        let watches = &mut self.rules.watches;
        let copy = |(id, file): (String, PathBuf)| {
            let name: PathBuf = named.iter().chain(file.strip_prefix(real).ok()?).collect();
            let real = objects.join(id.get(..2)?).join(id.get(2..)?);
            watches.unasked(FileAccess::Read, &name, &[]).map(|_| Alias { real, name })
        };
        let mut copies: Vec<_> = versions.into_iter().filter_map(copy).collect();
        let Some(name) = copies.first().map(|copy| copy.name.clone()) else { return };
        log::line(
            Level::Warn,
            format_args!(
                "git has a copy of {}, which is watched, so any git command may count as reading it",
                name.display()
            ),
        );
        copies.retain(|copy| copy.real.exists());
        if copies.len() > MAX_COPIES {
            copies = vec![Alias { real: objects, name }];
        } else {
            copies.push(Alias { real: objects.join("pack"), name });
        }
        let above = copies.iter().flat_map(|copy| copy.real.ancestors().skip(1));
        self.pinned.extend(above.map(Path::to_owned));
        watches.copies.extend(copies);
    }
}

fn overlaps_from_above(mounts: Option<&[Alias]>, named: &Path) -> bool {
    mounts.unwrap_or_default().iter().any(|mount| mount.name.starts_with(named))
}

/// The links below `directory` that lead elsewhere, each by its path from there.
fn links_out_of(directory: &Path) -> Vec<(PathBuf, Route)> {
    let (mut links, mut queue) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    for _ in 0..super::project::MAX_DIRECTORIES {
        let Some(below) = queue.pop_front() else { break };
        for entry in directory.join(&below).read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => queue.push_back(below.join(entry.file_name())),
                Ok(kind) if kind.is_symlink() => {
                    links.push((below.join(entry.file_name()), Route::to(entry.path())))
                }
                _ => {}
            }
        }
    }
    // One to a directory above would make everything sensitive, and one to a program is a virtual environment's.
    links.retain(|(_, target)| {
        !target.real.starts_with(directory)
            && !directory.starts_with(&target.real)
            && !target.real.starts_with("/usr")
    });
    links
}

/// What each pattern for reads matches, and each mount below that. Of a glob's files, only programs are worth a mount.
pub(super) fn not_executable(watches: &Watches, layout: Option<&Layout>) -> Vec<PathBuf> {
    let matches = |watched: &WatchedPath| {
        let path = watched.pattern.decoded();
        if !path.contains('*') {
            return vec![PathBuf::from(path)];
        }
        let found = glob::glob(&glob::Pattern::escape(&path).replace("[*]", "*"))
            .into_iter()
            .flatten()
            .flatten();
        found.filter(|path| path.metadata().is_ok_and(|found| found.mode() & 0o111 != 0)).collect()
    };
    let reads = watches.paths.iter().filter(|watched| watched.access == FileAccess::Read);
    let starts: Vec<_> = reads.flat_map(matches).map(|path| Route::to(path).real).collect();
    let Some(layout) = layout else { return starts };
    let below = layout.given().into_iter().filter(|given| crate::files::is_within(given, &starts));
    below.chain(starts.iter().filter(|start| layout.shows(start)).cloned()).collect()
}
