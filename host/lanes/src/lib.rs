//! Shares the host's threads among containers, however many tasks each of them has.
//!
//! A container's tasks wait in its [`Lane`], and tokio sees only the few tasks that drain it. Those give
//! way after each short slice, so a quiet container waits for one slice of a busy one, and not for all
//! of its connections. A lane whose tasks do not give way themselves, as when a handler spins, is
//! drained by threads that the kernel puts behind the others.

mod background;
mod company;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_task::{Builder, Runnable};
use outbound_budget::Memory;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::task::coop::has_budget_remaining;

pub use self::background::yield_to_requests;
use self::company::Company;

/// How long a lane runs before its thread looks at the sockets again: beside others, and alone.
const SHARED_SLICE: Duration = Duration::from_micros(50);
const SLICE: Duration = Duration::from_micros(500);
/// A poll that takes more CPU time than this makes its lane heavy, for so long. No request's does
/// that only passes a handler, and no TLS handshake.
const LONG_POLL: Duration = Duration::from_millis(1);
const HEAVY_FOR: Duration = Duration::from_secs(1);
/// A poll that seems long may only have lost its core, so this many after it are timed by the
/// thread's own clock. That takes system calls.
const TIMED_POLLS: u8 = 16;

// A handler's stack can move between threads, so no function on it may keep the address of these. Tasks read
// them only through functions that are never inlined.
thread_local! {
    static CURRENT: RefCell<Option<Lane>> = const { RefCell::new(None) };
    /// Whether the lane had more tasks ready when the running one began.
    static OTHERS_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// Dropping it cancels it, unless it was detached. Its output is None if it was lost with its runtime.
pub type Task<T> = async_task::FallibleTask<T>;

/// What the lanes of one host share.
pub struct Lanes {
    runtime: Handle,
    threads: usize,
    company: Company,
}

#[derive(Clone)]
pub struct Lane(Arc<Inner>);

struct Inner {
    lanes: Arc<Lanes>,
    queue: Mutex<Queue>,
    memory: Memory,
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<Runnable>,
    drains: usize,
    timed_polls: u8,
    heavy_until: Option<Instant>,
}

impl Lanes {
    /// On the current runtime.
    pub fn new() -> Arc<Self> {
        let runtime = Handle::current();
        let threads = runtime.metrics().num_workers();
        Arc::new(Self { runtime, threads, company: Company::new() })
    }

    /// `memory` is the [current](Memory::current) one of its tasks.
    pub fn lane(self: &Arc<Self>, memory: Memory) -> Lane {
        Lane(Arc::new(Inner { lanes: self.clone(), queue: Mutex::default(), memory }))
    }
}

/// Starts a task in the lane of the current one, or on the runtime itself if that is in none.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Task<F::Output> {
    match current() {
        Some(lane) => lane.spawn(future),
        None => {
            let runtime = Handle::current();
            start(future, move |task| drop(runtime.spawn(async { task.run() })))
        }
    }
}

#[inline(never)]
fn current() -> Option<Lane> {
    CURRENT.with_borrow(Clone::clone)
}

#[inline(never)]
fn others_wait() -> bool {
    OTHERS_WAIT.get()
}

fn start<F: Future<Output: Send> + Send + 'static>(
    future: F,
    schedule: impl Fn(Runnable) + Send + Sync + 'static,
) -> Task<F::Output> {
    // A panic is for whoever awaits the task, and must not end the lane's drain.
    let (runnable, task) = Builder::new().propagate_panic(true).spawn(|()| future, schedule);
    runnable.schedule();
    task.fallible()
}

impl Lane {
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, future: F) -> Task<F::Output> {
        let lane = self.clone();
        start(future, move |task| lane.push(task))
    }

    /// Whether the task that asks is in this lane.
    pub fn is_current(&self) -> bool {
        current().is_some_and(|current| Arc::ptr_eq(&current.0, &self.0))
    }

    /// Whether two lanes have had work in the last second.
    pub fn has_company(&self) -> bool {
        self.0.lanes.company.is_there()
    }

    /// Whether it has lately held a thread for long.
    pub fn is_heavy(&self) -> bool {
        self.0.queue.lock().heavy_until.is_some_and(|end| Instant::now() < end)
    }

    fn push(&self, task: Runnable) {
        let mut queue = self.0.queue.lock();
        queue.ready.push_back(task);
        if queue.drains < queue.ready.len().min(self.0.lanes.threads) {
            queue.drains += 1;
            drop(queue);
            self.0.lanes.runtime.spawn(self.clone().drain(false));
        }
    }

    #[expect(clippy::manual_async_fn, reason = "it spawns itself, so Send cannot be inferred")]
    fn drain(self, is_behind: bool) -> impl Future<Output = ()> + Send {
        async move {
            let Lanes { runtime, company, .. } = &*self.0.lanes;
            loop {
                let start = Instant::now();
                let has_company = company.note(Arc::as_ptr(&self.0).addr(), start);
                let behind = (has_company && self.is_heavy()).then(background::runtime).flatten();
                if behind.is_some() != is_behind {
                    behind.unwrap_or(runtime).spawn(self.clone().drain(!is_behind));
                    return;
                }
                // Sockets and timers belong to the host's runtime, wherever they are made.
                let entered = is_behind.then(|| runtime.enter());
                let outer = CURRENT.replace(Some(self.clone()));
                let outer_memory = Memory::set_current(Some(self.0.memory.clone()));
                let has_more = self.run(start, if has_company { SHARED_SLICE } else { SLICE });
                CURRENT.set(outer);
                Memory::set_current(outer_memory);
                OTHERS_WAIT.set(false);
                drop(entered);
                if !has_more {
                    return;
                }
                // Tokio's own yield lets the thread look at its sockets first.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Says whether there is more. If not, this drain no longer counts.
    fn run(&self, start: Instant, slice: Duration) -> bool {
        let mut now = start;
        loop {
            let mut queue = self.0.queue.lock();
            if !queue.ready.is_empty() && (now - start >= slice || !has_budget_remaining()) {
                return true;
            }
            let Some(task) = queue.ready.pop_front() else {
                queue.drains -= 1;
                queue.ready.shrink_to(64);
                return false;
            };
            OTHERS_WAIT.set(!queue.ready.is_empty());
            let is_timed = queue.timed_polls > 0;
            queue.timed_polls -= u8::from(is_timed);
            drop(queue);

            let used = is_timed.then(thread_time);
            task.run();
            let before = std::mem::replace(&mut now, Instant::now());
            if now - before > LONG_POLL {
                let is_long = used.is_some_and(|used| thread_time() - used > LONG_POLL);
                let mut queue = self.0.queue.lock();
                queue.timed_polls = TIMED_POLLS;
                queue.heavy_until = is_long.then(|| now + HEAVY_FOR).or(queue.heavy_until);
            }
        }
    }
}

/// The CPU time that this thread has had.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Lets the other tasks of this lane that are ready go first, and returns at once if there are none.
///
/// Requests then pass each stage together. The kernel's code and the host's each stay in the processor's
/// cache for many requests, and a peer is woken once for many writes.
pub fn keep_in_step() -> impl Future<Output = ()> {
    let mut has_waited = false;
    std::future::poll_fn(move |cx| {
        if std::mem::replace(&mut has_waited, true) || !others_wait() {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
