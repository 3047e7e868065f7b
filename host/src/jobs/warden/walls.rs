//! Looks at the container from inside. An engine that cannot set a limit only warns, and runs it all the same.

use rustix::fs::StatVfsMountFlags;

use super::Order;

pub fn check(order: &Order) -> Result<(), String> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let is_zero = |key: &str| {
        value(&status, key).is_some_and(|value| value.bytes().all(|digit| digit == b'0'))
    };
    let is_within = |files, most: u64| {
        control(files)
            .split_whitespace()
            .next()
            .and_then(|limit| limit.parse::<u64>().ok())
            .is_some_and(|limit| limit <= most)
    };
    let walls = [
        ("a user other than root", !nix::unistd::geteuid().is_root()),
        (
            "no capabilities",
            is_zero("CapBnd:") && is_zero("CapEff:") && value(&status, "NoNewPrivs:") == Some("1"),
        ),
        (
            "a read-only root",
            rustix::fs::statvfs("/")
                .is_ok_and(|root| root.f_flag.contains(StatVfsMountFlags::RDONLY)),
        ),
        (
            "a limit on memory",
            is_within(["memory.max", "memory/memory.limit_in_bytes"], order.memory_bytes),
        ),
        ("a limit on processes", is_within(["pids.max", "pids/pids.max"], order.processes)),
        ("a limit on CPU", is_within(["cpu.max", "cpu/cpu.cfs_quota_us"], u64::MAX)),
    ];
    let missing: Vec<_> =
        walls.into_iter().filter(|(_, stands)| !stands).map(|(wall, _)| wall).collect();
    missing.is_empty().then_some(()).ok_or_else(|| missing.join(", "))
}

/// How often a process has been killed for want of memory, and how often one was refused.
pub fn breaches() -> (u64, u64) {
    let count =
        |files, key| value(&control(files), key).and_then(|count| count.parse().ok()).unwrap_or(0);
    (
        count(["memory.events", "memory/memory.oom_control"], "oom_kill"),
        count(["pids.events", "pids/pids.events"], "max"),
    )
}

/// A file of the container's control group, by its names in version 2 and version 1.
fn control(files: [&str; 2]) -> String {
    files
        .iter()
        .find_map(|file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok())
        .unwrap_or_default()
}

fn value<'a>(lines: &'a str, key: &str) -> Option<&'a str> {
    lines
        .lines()
        .find_map(|line| line.split_once(char::is_whitespace).filter(|(found, _)| *found == key))
        .map(|(_, value)| value.trim())
}
