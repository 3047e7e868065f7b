//! Writes the log on a thread of its own, so that no request waits for whoever reads it.

use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::queue::{Queue, REPORT_EVERY};

/// How soon a standard error that another process made non-blocking is tried again.
const RETRY: Duration = Duration::from_millis(10);

/// None while lines are written directly.
static STATE: Mutex<Option<State>> = Mutex::new(None);
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct State {
    queue: Queue,
    is_ending: bool,
}

/// While this lives, lines are queued and limited. Dropping it waits until they are written.
pub struct Background {
    timeout: Option<Duration>,
}

impl Background {
    /// With a `timeout`, the drop gives up once no line has been taken for that long.
    pub fn start(timeout: Option<Duration>) -> Self {
        let mut state = STATE.lock();
        if std::thread::Builder::new().name("log".into()).spawn(write_queued).is_ok() {
            *state = Some(State { queue: Queue::new(Instant::now()), is_ending: false });
        }
        Self { timeout }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.iter_mut().for_each(|state| state.is_ending = true);
        QUEUED.notify_one();
        while state.is_some() {
            match self.timeout {
                Some(timeout) if WRITTEN.wait_for(&mut state, timeout).timed_out() => return,
                Some(_) => {}
                None => WRITTEN.wait(&mut state),
            }
        }
    }
}

/// Returns the line if the caller is to write it.
pub(super) fn enqueue(container: Option<&str>, line: String) -> Option<String> {
    let mut state = STATE.lock();
    let Some(State { queue, .. }) = &mut *state else { return Some(line) };
    queue.push(container, line, Instant::now());
    QUEUED.notify_one();
    None
}

fn write_queued() {
    let mut state = STATE.lock();
    while let Some(State { queue, is_ending }) = &mut *state {
        queue.report_if_due(Instant::now());
        if *is_ending && queue.is_empty() {
            queue.report(Instant::now());
        }
        match queue.pop() {
            Some(line) => MutexGuard::unlocked(&mut state, || write_all(line.as_bytes())),
            None if *is_ending => *state = None,
            None => drop(QUEUED.wait_for(&mut state, REPORT_EVERY)),
        }
        WRITTEN.notify_all();
    }
}

/// Nobody may be reading, which is no error.
fn write_all(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match std::io::stderr().write(bytes).map_err(|error| error.kind()) {
            Ok(count @ 1..) => bytes = &bytes[count..],
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock) => std::thread::sleep(RETRY),
            _ => return,
        }
    }
}
