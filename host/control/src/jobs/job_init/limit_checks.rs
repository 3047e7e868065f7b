//! Verifies the container's limits from inside. An engine that cannot set a limit only warns, and
//! runs the container anyway.

use rustix::fs::StatVfsMountFlags;

use super::JobCommand;

pub fn check(job: &JobCommand) -> Result<(), String> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let is_zero = |key: &str| {
        value(&status, key).is_some_and(|value| value.bytes().all(|digit| digit == b'0'))
    };
    let is_within = |files, max: u64| {
        read_cgroup_file(files)
            .split_whitespace()
            .next()
            .and_then(|limit| limit.parse::<u64>().ok())
            .is_some_and(|limit| limit <= max)
    };
    let checks = [
        ("a user other than root", !rustix::process::geteuid().is_root()),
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
            is_within(["memory.max", "memory/memory.limit_in_bytes"], job.memory_bytes),
        ),
        ("a limit on processes", is_within(["pids.max", "pids/pids.max"], job.processes)),
        ("a limit on CPU", is_within(["cpu.max", "cpu/cpu.cfs_quota_us"], u64::MAX)),
    ];
    let missing: Vec<_> =
        checks.into_iter().filter(|(_, passed)| !passed).map(|(name, _)| name).collect();
    missing.is_empty().then_some(()).ok_or_else(|| missing.join(", "))
}

/// Returns how many processes were killed for lack of memory, and how many forks were refused.
pub fn limit_hits() -> (u64, u64) {
    let count = |files, key| {
        value(&read_cgroup_file(files), key).and_then(|count| count.parse().ok()).unwrap_or(0)
    };
    (
        count(["memory.events", "memory/memory.oom_control"], "oom_kill"),
        count(["pids.events", "pids/pids.events"], "max"),
    )
}

/// Reads a file of the container's cgroup, given its names in cgroups v2 and v1.
fn read_cgroup_file(files: [&str; 2]) -> String {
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
