//! Interrupts running handlers at short intervals, and sleeps while there are none.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// The longest time for which a busy handler can block other work on its thread.
const TICK: Duration = Duration::from_millis(2);
/// The epoch advances even while idle, so a lost wake-up can only delay an interruption.
const SLOW_TICK: Duration = Duration::from_secs(1);
/// After this many ticks without a running handler, the thread switches to the slow tick.
const IDLE_TICKS: u8 = 50;

pub(crate) struct Ticker {
    /// Ticks since a handler last ran.
    idle: Arc<AtomicU8>,
    thread: Thread,
}

impl Ticker {
    /// The thread ends after the engine is dropped.
    pub(crate) fn start(engine: &Engine) -> io::Result<Self> {
        let idle = Arc::new(AtomicU8::new(IDLE_TICKS));
        let (engine, ticks) = (engine.weak(), idle.clone());
        let thread = thread::Builder::new().name("ticker".into()).spawn(move || {
            while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                let counted = ticks
                    .fetch_update(Relaxed, Relaxed, |idle| (idle < IDLE_TICKS).then_some(idle + 1));
                thread::park_timeout(if counted.is_ok() { TICK } else { SLOW_TICK });
            }
        })?;
        Ok(Self { idle, thread: thread.thread().clone() })
    }

    /// Called before a handler runs or resumes.
    pub(crate) fn wake(&self) {
        if self.idle.load(Relaxed) != 0 && self.idle.swap(0, Relaxed) == IDLE_TICKS {
            self.thread.unpark();
        }
    }
}
