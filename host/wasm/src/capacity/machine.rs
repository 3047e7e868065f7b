//! What the kernel lets this process have.

use std::fs::read_to_string;
use std::path::Path;

const DEFAULT_MAPPINGS: usize = 65_530;
/// With more, instances would use up the 128 TiB of address space first, at 4 GiB for each memory.
const MAX_MAPPINGS: usize = 131_072;

pub(super) fn mappings() -> usize {
    number_in(Path::new("/proc/sys/vm/max_map_count")).unwrap_or(DEFAULT_MAPPINGS).min(MAX_MAPPINGS)
}

/// The bytes of the machine's memory, or the lowest limit of this process's cgroups.
pub(super) fn memory() -> usize {
    let machine = read_to_string("/proc/meminfo").ok().and_then(|text| {
        text.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<usize>().ok()
    });
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    machine.map(|kb| kb << 10).into_iter().chain(limits).min().unwrap_or(usize::MAX)
}

/// `groups` is the text of `/proc/self/cgroup`, of version 1 or 2.
pub(super) fn cgroup_limit(groups: &str, root: &Path) -> Option<usize> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        Path::new(group).ancestors().filter_map(|up| number_in(&root.join(up).join(file))).min()
    };
    groups.lines().filter_map(limit).min()
}

fn number_in(file: &Path) -> Option<usize> {
    read_to_string(file).ok()?.trim().parse().ok()
}
