//! The threads that the kernel puts behind those which serve requests.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};

/// A tenth of a core that is wanted by another. With less, they would starve on a busy machine.
const NICE: i32 = 10;
/// From Linux 6.12 on, a thread with a long slice gives way at once to one that wakes with the usual one.
const SLICE_NANOS: u64 = 20_000_000;

/// Started when first needed. None if that failed.
pub(crate) fn runtime() -> Option<&'static Handle> {
    static RUNTIME: OnceLock<Option<Runtime>> = OnceLock::new();
    let build = || {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("behind").on_thread_start(|| schedule(NICE)).build().ok()
    };
    RUNTIME.get_or_init(build).as_ref().map(Runtime::handle)
}

/// Has this thread keep its share of the processor, but never keep a request waiting.
pub fn yield_to_requests() {
    schedule(0);
}

/// Where the kernel refuses, the thread stays as it was.
fn schedule(nicer_by: i32) {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0) + nicer_by,
        sched_priority: 0,
        sched_runtime: SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
