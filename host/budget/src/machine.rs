//! What the kernel lets this process have.

use std::fs::read_to_string;
use std::path::Path;

const DEFAULT_MAPPINGS: usize = 65_530;
/// With more, instances would use up the 128 TiB of address space first, at 4 GiB for each memory.
const MAX_MAPPINGS: usize = 131_072;

/// How many memory mappings it may have.
pub fn mappings() -> usize {
    number_in(Path::new("/proc/sys/vm/max_map_count")).unwrap_or(DEFAULT_MAPPINGS).min(MAX_MAPPINGS)
}

/// The bytes of the machine's memory, or the lowest limit of this process's cgroups.
pub fn memory() -> usize {
    let machine = read_to_string("/proc/meminfo").ok().and_then(|text| {
        text.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<usize>().ok()
    });
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    machine.map(|kb| kb << 10).into_iter().chain(limits).min().unwrap_or(usize::MAX)
}

/// `groups` is the text of `/proc/self/cgroup`, of version 1 or 2.
fn cgroup_limit(groups: &str, root: &Path) -> Option<usize> {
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
