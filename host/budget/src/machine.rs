//! The kernel's resource limits for this process.

use std::fs::read_to_string;
use std::path::Path;

const DEFAULT_MAPPINGS: usize = 65_530;
/// Above this, Wasm instances would first exhaust the 128 TiB of address space, at 4 GiB per
/// memory.
const MAX_MAPPINGS: usize = 131_072;

/// The number of memory mappings that the process may have.
pub fn max_mappings() -> usize {
    read_number(Path::new("/proc/sys/vm/max_map_count"))
        .unwrap_or(DEFAULT_MAPPINGS)
        .min(MAX_MAPPINGS)
}

/// The machine's memory in bytes, or the lowest limit of this process's cgroups if that is lower.
pub fn memory_limit() -> usize {
    let machine = read_to_string("/proc/meminfo").ok().and_then(|text| {
        text.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<usize>().ok()
    });
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    machine.map(|kb| kb << 10).into_iter().chain(limits).min().unwrap_or(usize::MAX)
}

/// `groups` is the content of `/proc/self/cgroup`, for cgroup v1 or v2.
fn cgroup_limit(groups: &str, root: &Path) -> Option<usize> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        Path::new(group).ancestors().filter_map(|up| read_number(&root.join(up).join(file))).min()
    };
    groups.lines().filter_map(limit).min()
}

fn read_number(file: &Path) -> Option<usize> {
    read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_lowest_limit_of_the_enclosing_cgroups_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "500\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "300\n"),
        ] {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), limit).unwrap();
        }
        let limit = |groups| super::cgroup_limit(groups, root.path());
        assert_eq!(limit("0::/a/b\n"), Some(500));
        assert_eq!(limit("4:cpu:/a\n3:memory:/docker/id\n"), Some(300));
        assert_eq!(limit("0::/\n"), None);
    }
}
