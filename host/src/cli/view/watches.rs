//! Checks that the paths which guards name can be watched.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use outbound_policy::{FileAccess, WatchedPath};

use super::layout::Layout;
use super::{Plan, Route};
use crate::attach::Admission;
use crate::files::watch::{Alias, Watches};
use crate::log::{self, Level};

impl Plan {
    /// `mounts` are a container's bind mounts, each by its path on this machine and its path inside.
    pub fn watch(
        &mut self,
        admission: &Admission,
        mounts: Option<&[Alias]>,
        is_joined: bool,
    ) -> Result<()> {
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
            if !route.links.is_empty() {
                aliases.push(Alias { real: route.real, name: named });
            }
        }
        self.rules.watches = Watches { paths: admission.watched.clone(), aliases };
        Ok(())
    }
}

fn overlaps_from_above(mounts: Option<&[Alias]>, named: &Path) -> bool {
    mounts.unwrap_or_default().iter().any(|mount| mount.name.starts_with(named))
}

/// The start of each pattern for reads, and each mount below that.
pub(super) fn not_executable(watches: &Watches, layout: Option<&Layout>) -> Vec<PathBuf> {
    let reads = watches.paths.iter().filter(|watched| watched.access == FileAccess::Read);
    let starts: Vec<_> =
        reads.map(|watched| Route::to(watched.pattern.fixed_start()).real).collect();
    let Some(layout) = layout else { return starts };
    let below = layout.given().into_iter().filter(|given| crate::files::is_within(given, &starts));
    below.chain(starts.iter().filter(|start| layout.shows(start)).cloned()).collect()
}
