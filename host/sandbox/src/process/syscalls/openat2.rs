//! Handles `openat2`, whose flags are in memory, where a seccomp filter cannot read them.
//!
//! Init cannot perform this call for the caller, because the kernel cannot inject an `O_PATH`
//! descriptor, and bubblewrap asks for those. So the kernel is allowed to perform a harmless call,
//! provided that nothing can change its flags after the check: no other task shares the memory, and
//! the calls that write to another task's memory are always denied. Any other `openat2` fails with
//! `ENOSYS`, and programs then fall back to `openat`.

use std::fs;
use std::time::{Duration, Instant};

use super::caller::{Caller, read_memory};
use super::filter::is_intercepted_open;

const KCMP_VM: i32 = 1;
/// If the search took longer, process IDs could wrap around and be reused.
const MAX_SEARCH: Duration = Duration::from_millis(250);

pub fn is_harmless(caller: &Caller, flags_address: usize, checks_reads: bool) -> bool {
    let mut flags = [0; 8];
    has_unshared_memory(caller.thread) == Some(true)
        && is_private(caller, flags_address) == Some(true)
        && read_memory(caller.thread, flags_address, &mut flags).is_ok()
        && i32::try_from(u64::from_ne_bytes(flags))
            .is_ok_and(|flags| !is_intercepted_open(flags, checks_reads))
}

fn has_unshared_memory(thread: i32) -> Option<bool> {
    let has_other_memory = |other: i32| {
        // SAFETY: the call only compares two tasks, and touches no memory.
        let order = unsafe { libc::syscall(libc::SYS_kcmp, thread, other, KCMP_VM, 0, 0) };
        other == thread || order > 0 || order < 0 && super::last_errno() == rustix::io::Errno::SRCH
    };
    let last_id =
        || fs::read_to_string("/proc/loadavg").ok()?.trim().rsplit(' ').next()?.parse::<i32>().ok();
    let (start, mut checked) = (Instant::now(), last_id()?);
    let numbered = |directory: String| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok())
    };
    let mut is_alone = fs::read_link("/proc/self").ok()?.as_os_str() == "1"
        && numbered("/proc".into())
            .flat_map(|process| numbered(format!("/proc/{process}/task")))
            .all(has_other_memory);
    // Also check the tasks that were started during the search.
    while is_alone && start.elapsed() < MAX_SEARCH {
        let last = last_id()?;
        if last == checked {
            return Some(true);
        }
        is_alone = last > checked && (checked + 1..=last).all(has_other_memory);
        checked = last;
    }
    Some(false)
}

/// Whether the flags are in private anonymous memory, which no other process can change.
fn is_private(caller: &Caller, address: usize) -> Option<bool> {
    let holds_flags = |line: &str| {
        let [range, mode, _, _, inode, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let [start, end] =
            [start, end].map(|bound| usize::from_str_radix(bound, 16).unwrap_or_default());
        (start <= address && address.checked_add(8)? <= end)
            .then(|| mode.ends_with('p') && inode == "0")
    };
    String::from_utf8_lossy(&caller.read("maps").ok()?).lines().find_map(holds_flags)
}
