//! Low-priority threads, which the kernel schedules after the threads that serve requests.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};

/// Gives a thread about a tenth of a contended core. With less, it would starve on a busy machine.
const NICE: i32 = 10;
/// Since Linux 6.12, a thread with a long time slice is preempted as soon as a thread with the
/// default slice wakes.
const SLICE_NANOS: u64 = 20_000_000;

/// Starts the background runtime on first use. Returns `None` if it could not be started.
pub(crate) fn runtime() -> Option<&'static Handle> {
    static RUNTIME: OnceLock<Option<Runtime>> = OnceLock::new();
    let build = || {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("background").on_thread_start(lower_priority).build().ok()
    };
    RUNTIME.get_or_init(build).as_ref().map(Runtime::handle)
}

/// If the kernel refuses, the thread's scheduling is unchanged.
fn lower_priority() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0) + NICE,
        sched_priority: 0,
        sched_runtime: SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
