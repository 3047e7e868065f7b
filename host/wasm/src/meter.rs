//! Holds a running handler to its limits on CPU time and on waiting.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use outbound_lanes::thread_time;
use outbound_message::{Code, Problem, Response};
use outbound_policy::config::Limits;
use parking_lot::Mutex;
use tokio::time::Sleep;

use crate::ticker::Ticker;

/// A call that is waiting this long after its first wait began is in a long one.
const LONG_WAIT: Duration = Duration::from_millis(100);

/// How the imports of an instance tell its driver what is going on.
#[derive(Clone, Default)]
pub(crate) struct Signals(Arc<Mutex<Flags>>);

#[derive(Default)]
struct Flags {
    /// A chunk of a stream has passed since the meter last looked.
    progressed: bool,
    /// It was interrupted as it computed, since the meter last looked.
    interrupted: bool,
    /// Waits that are up to a peer.
    network_waits: usize,
    /// The ticks that a view has been open for, if one is.
    viewing: Option<u32>,
    /// What `respond` was given.
    response: Option<Response>,
}

impl Signals {
    /// Tells this instance from every other that is alive.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Starts the limits anew, so that a stream has no total deadline.
    pub(crate) fn progress(&self) {
        self.0.lock().progressed = true;
    }

    /// Stops the clock for as long as the guard lives.
    pub(crate) fn network_wait(&self) -> NetworkWait {
        self.0.lock().network_waits += 1;
        NetworkWait(self.clone())
    }

    pub(crate) fn set_viewing(&self, is_viewing: bool) {
        self.0.lock().viewing = is_viewing.then_some(0);
    }

    /// Notes an interruption. If a view is open, returns how many that has had.
    pub(crate) fn tick(&self) -> Option<u32> {
        let Flags { viewing, interrupted, .. } = &mut *self.0.lock();
        *interrupted = true;
        *viewing = viewing.map(|ticks| ticks + 1);
        *viewing
    }

    pub(crate) fn respond(&self, response: Response) {
        self.0.lock().response = Some(response);
    }

    pub(crate) fn take_response(&self) -> Option<Response> {
        self.0.lock().response.take()
    }
}

pub(crate) struct NetworkWait(Signals);

impl Drop for NetworkWait {
    fn drop(&mut self) {
        self.0.0.lock().network_waits -= 1;
    }
}

/// The account of one call.
pub(crate) struct Meter {
    limits: Limits,
    pub(crate) signals: Signals,
    /// None until the first poll has returned.
    cpu_used: Option<Duration>,
    wait_ends: Option<Pin<Box<Sleep>>>,
    /// Whether the last poll ended in a wait, as against an interruption.
    is_waiting: bool,
    long_wait: Option<Pin<Box<Sleep>>>,
    /// The client is reading a response that the handler writes, and can hang up if it tires.
    pub(crate) streaming: bool,
}

impl Meter {
    pub(crate) fn new(limits: Limits, signals: Signals) -> Self {
        Self {
            limits,
            signals,
            cpu_used: None,
            wait_ends: None,
            is_waiting: false,
            long_wait: None,
            streaming: false,
        }
    }

    /// After a poll that was pending: whether the call is in a long wait.
    pub(crate) fn poll_long_wait(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_waiting {
            return Poll::Pending;
        }
        self.long_wait
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(LONG_WAIT)))
            .as_mut()
            .poll(cx)
    }

    pub(crate) fn wait_limit(&self) -> Duration {
        Duration::from_secs(self.limits.handler_wait_seconds.get().into())
    }

    /// Polls a call of the handler. After an error the call must be dropped, and its instance too.
    ///
    /// The handler yields on every tick, so each poll is short. Most calls end within their first,
    /// which therefore goes unmeasured: reading a thread's clock is a system call.
    pub(crate) fn poll<F: Future + ?Sized>(
        &mut self,
        ticker: &Ticker,
        call: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, Problem>> {
        ticker.wake();
        let started = self.cpu_used.map(|_| thread_time());
        if let Poll::Ready(output) = call.poll(cx) {
            return Poll::Ready(Ok(output));
        }
        let cpu_used = self.cpu_used.get_or_insert_default();
        *cpu_used +=
            started.map_or(Duration::ZERO, |started| thread_time().saturating_sub(started));

        let (progressed, on_network) = {
            let mut flags = self.signals.0.lock();
            if flags.viewing.is_some() {
                return Poll::Ready(Err(sat_on_view()));
            }
            self.is_waiting = !std::mem::take(&mut flags.interrupted);
            (std::mem::take(&mut flags.progressed), flags.network_waits > 0)
        };
        let cpu_limit = self.limits.handler_cpu_ms;
        if progressed {
            (*cpu_used, self.wait_ends) = (Duration::ZERO, None);
        } else if cpu_used.as_millis() >= cpu_limit.get().into() {
            let message = format!("used up its {cpu_limit} ms of CPU time (limits.handlerCpuMs)");
            return Poll::Ready(Err(Code::HandlerCpu.because(message)));
        }
        if on_network || self.streaming {
            self.wait_ends = None;
            return Poll::Pending;
        }
        let limit = self.wait_limit();
        self.wait_ends
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)))
            .as_mut()
            .poll(cx)
            .map(|()| {
                let message = format!(
                    "made no progress for {} s (limits.handlerWaitSeconds)",
                    limit.as_secs()
                );
                Err(Code::HandlerTimeout.because(message))
            })
    }
}

pub(crate) fn sat_on_view() -> Problem {
    Code::HandlerTrap.because("kept a view of the history open for too long")
}
