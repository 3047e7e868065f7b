//! Sets up watching of the paths that guards name, and checks that each can be watched.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use outbound_control::attach::JoinResponse;
use outbound_policy::{FileAccess, WatchedPath};
use outbound_sandbox::files::watch::{Alias, Watches};
use tracing::warn;

use super::git::Git;
use super::layout::Layout;
use super::{ResolvedPath, ViewPlan};

/// With more loose objects than this, the whole object directory is watched, because every open is
/// compared with each watched object.
const MAX_COPIES: usize = 100;

impl ViewPlan {
    /// `mounts` are a container's bind mounts, each with its path on this machine and its path in
    /// the container.
    pub fn watch(
        &mut self,
        admission: &JoinResponse,
        mounts: Option<&[Alias]>,
        is_joined: bool,
    ) -> Result<()> {
        self.rules.watches.paths = admission.watched.clone();
        let mut aliases = mounts.unwrap_or_default().to_vec();
        for WatchedPath { access, pattern } in &admission.watched {
            let named = PathBuf::from(pattern.literal_prefix());
            let in_container = mounts
                .unwrap_or_default()
                .iter()
                .filter(|mount| named.starts_with(&mount.name))
                .max_by_key(|mount| &mount.name);
            let resolved = ResolvedPath::to(in_container.map_or(named.clone(), |mount| {
                mount.real.iter().chain(named.iter().skip(mount.name.iter().count())).collect()
            }));
            let overlaps = |mount: &Alias| {
                resolved.real.starts_with(&mount.real)
                    || mount.real.starts_with(&resolved.real)
                    || mount.name.starts_with(&named)
            };
            let problem = match (mounts, &self.layout) {
                (Some(mounts), _) if !mounts.iter().any(overlaps) => {
                    Some("it is in no bind mount of the container; mount it with -v")
                }
                (None, _) if resolved.real.starts_with("/proc") => Some("it is in /proc"),
                (None, Some(layout)) if !layout.shows_part_of(&resolved.real) => {
                    Some("it is not visible to the command; add it with --read")
                }
                _ => None,
            };
            let (action, shown) = (access.action(), named.display());
            match problem {
                // Only a warning, because an orchestrator may report events for this path.
                Some(why) if is_joined => warn!("{shown} is not watched for {action}, as {why}"),
                Some(why) => bail!(
                    "a guard names {shown} for {action}, which cannot be watched: {why}, or correct the rule"
                ),
                None if !resolved.real.exists()
                    && *access == FileAccess::Read
                    && !contains_mount(mounts, &named) =>
                {
                    warn!("{shown} is watched for {action}, but does not exist yet");
                }
                None => {}
            }
            self.pinned.extend(resolved.steps().map(Path::to_owned));
            for (link, target) in links_out_of(&resolved.real) {
                self.pinned.extend(target.steps().map(Path::to_owned));
                aliases.push(Alias { real: target.real, name: named.join(link) });
            }
            if *access == FileAccess::Read {
                self.watch_copies_in_git(&resolved.real, &named);
            }
            if !resolved.links.is_empty() {
                aliases.push(Alias { real: resolved.real, name: named });
            }
        }
        self.rules.watches.aliases = aliases;
        Ok(())
    }

    /// `git show` reads a file's content without opening the file. So watch each object that holds
    /// a version of it, and the packs, any of which may hold one.
    fn watch_copies_in_git(&mut self, real: &Path, named: &Path) {
        let Some((objects, versions)) = Git::outside(&self.rules.projects).versions(real) else {
            return;
        };
        let watches = &mut self.rules.watches;
        let copy = |(id, file): (String, PathBuf)| {
            let name: PathBuf = named.iter().chain(file.strip_prefix(real).ok()?).collect();
            let real = objects.join(id.get(..2)?).join(id.get(2..)?);
            watches.required_action(FileAccess::Read, &name, &[]).map(|_| Alias { real, name })
        };
        let mut copies: Vec<_> = versions.into_iter().filter_map(copy).collect();
        let Some(name) = copies.first().map(|copy| copy.name.clone()) else { return };
        warn!(
            "git has a copy of {}, which is watched, so any git command may count as reading it",
            name.display()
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

fn contains_mount(mounts: Option<&[Alias]>, named: &Path) -> bool {
    mounts.unwrap_or_default().iter().any(|mount| mount.name.starts_with(named))
}

/// The symlinks below `directory` that point outside it, each with its path relative to
/// `directory`.
fn links_out_of(directory: &Path) -> Vec<(PathBuf, ResolvedPath)> {
    let (mut links, mut queue) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    for _ in 0..super::project::MAX_DIRECTORIES {
        let Some(below) = queue.pop_front() else { break };
        for entry in directory.join(&below).read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => queue.push_back(below.join(entry.file_name())),
                Ok(kind) if kind.is_symlink() => {
                    links.push((below.join(entry.file_name()), ResolvedPath::to(entry.path())))
                }
                _ => {}
            }
        }
    }
    // Skip symlinks to an ancestor, which would make everything sensitive, and into `/usr`, as in a
    // virtual environment.
    links.retain(|(_, target)| {
        !target.real.starts_with(directory)
            && !directory.starts_with(&target.real)
            && !target.real.starts_with("/usr")
    });
    links
}

/// The paths to mount non-executable: each match of a read pattern, and each mount below it. For a
/// glob, only executable matches need a mount.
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
    let starts: Vec<_> = reads.flat_map(matches).map(|path| ResolvedPath::to(path).real).collect();
    let Some(layout) = layout else { return starts };
    let below = layout
        .machine_paths()
        .into_iter()
        .filter(|given| outbound_sandbox::files::is_within(given, &starts));
    below.chain(starts.iter().filter(|start| layout.shows(start)).cloned()).collect()
}
