//! Writes the log on its own thread, so that a slow log reader never delays a request.

use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::queue::{Queue, REPORT_EVERY};

/// The delay before retrying a write, if another process has made standard error non-blocking.
const RETRY: Duration = Duration::from_millis(10);

/// `None` when there is no background thread, and lines are written directly.
static STATE: Mutex<Option<WriterState>> = Mutex::new(None);
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct WriterState {
    queue: Queue,
    is_stopping: bool,
}

/// While this value exists, lines are queued and rate-limited. Dropping it waits until they are written.
pub struct Background {
    timeout: Option<Duration>,
}

impl Background {
    /// With a `timeout`, dropping stops waiting once no line has been written for that long.
    pub fn start(timeout: Option<Duration>) -> Self {
        let mut state = STATE.lock();
        if std::thread::Builder::new().name("log".into()).spawn(write_queued).is_ok() {
            *state = Some(WriterState { queue: Queue::new(Instant::now()), is_stopping: false });
        }
        Self { timeout }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.iter_mut().for_each(|state| state.is_stopping = true);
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

/// Returns the line if there is no background thread, in which case the caller must write it.
pub(super) fn enqueue(container: Option<&str>, line: String) -> Option<String> {
    let mut state = STATE.lock();
    let Some(WriterState { queue, .. }) = &mut *state else { return Some(line) };
    queue.push(container, line, Instant::now());
    QUEUED.notify_one();
    None
}

fn write_queued() {
    let mut state = STATE.lock();
    while let Some(WriterState { queue, is_stopping }) = &mut *state {
        queue.report_if_due(Instant::now());
        if *is_stopping && queue.is_empty() {
            queue.report(Instant::now());
        }
        match queue.pop() {
            Some(line) => MutexGuard::unlocked(&mut state, || write_all(line.as_bytes())),
            None if *is_stopping => *state = None,
            None => drop(QUEUED.wait_for(&mut state, REPORT_EVERY)),
        }
        WRITTEN.notify_all();
    }
}

/// Ignores write errors, because standard error may have no reader.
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
