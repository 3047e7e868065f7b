//! The instances of one container, and the driving of their calls.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use outbound_message::{Code, Problem, Request, Response};
use outbound_policy::config::Limits;
use tokio::sync::{Mutex, oneshot};

use crate::backtrace;
use crate::caller::{Caller, Level, Outcome};
use crate::capacity::{Account, Admitted, Capacity, Purpose, no_room};
use crate::instance::{self, Instance, Returned, describe_trap};
use crate::memory::with_headroom;
use crate::meter::{Meter, Signals};
use crate::runtime::Module;

/// Instances are never shared with another container. An instance serves one request at a time,
/// and is used again only after a call that ended well.
pub struct Pool {
    limits: Limits,
    account: Account,
    /// Requests that wait for memory queue here, so that only one of them is woken when some is freed.
    queue: Mutex<()>,
}

type Ended = wasmtime::Result<(Box<Instance>, Returned)>;

/// A call in progress. Dropping it drops the instance.
struct Running {
    call: Pin<Box<dyn Future<Output = Ended> + Send>>,
    meter: Meter,
    stopped: oneshot::Receiver<()>,
    module: Module,
    caller: Arc<dyn Caller>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(limits: Limits, capacity: &Arc<Capacity>) -> Arc<Self> {
        Arc::new(Self { limits, account: capacity.account(), queue: Mutex::default() })
    }

    /// Runs a handler until it has decided. One that called `respond` goes on in the background.
    pub async fn call(
        self: &Arc<Self>,
        module: &Module,
        request: Box<Request>,
        caller: Arc<dyn Caller>,
    ) -> Result<Outcome, Problem> {
        // If a nested call waited, the calls that wait for it could hold all the memory.
        let purpose = if caller.is_nested() { Purpose::Continue } else { Purpose::Begin };
        let cost = self.cost(module, module.0.first_bytes);
        let admitted = self.admit(Some(module.0.id), cost, purpose).await;
        let admitted = admitted.ok_or_else(|| of_handler(&*caller, no_room()))?;
        let mut running = self.start(module, admitted, request, caller);
        let decided = poll_fn(|cx| match running.poll(cx) {
            Poll::Ready(ended) => Poll::Ready(Ok(ended)),
            // The handler runs only inside that poll, so its response needs no wake-up.
            Poll::Pending => running
                .meter
                .signals
                .take_response()
                .map_or(Poll::Pending, |early| Poll::Ready(Err(early))),
        });
        match decided.await {
            Ok(ended) => {
                ended?.ok_or_else(|| Code::HandlerError.because("the handler gave no response"))
            }
            Err(early) => Ok(Outcome::Respond(running.detach(early))),
        }
    }

    /// Whether more calls that only wait would soon leave no memory for the container's other requests.
    pub fn is_crowded(&self) -> bool {
        self.account.is_crowded()
    }

    /// Drops the instances that have been idle since the last sweep.
    pub fn sweep(&self) {
        self.account.sweep();
    }

    fn cost(&self, module: &Module, wasm_bytes: usize) -> usize {
        self.account.cost(with_headroom(wasm_bytes), module.0.mappings)
    }

    async fn admit(&self, module: Option<u64>, bytes: usize, purpose: Purpose) -> Option<Admitted> {
        let attempt = || self.account.admit(module, bytes, purpose);
        match (attempt(), purpose) {
            (None, Purpose::Begin) => {}
            (admitted, _) => return admitted,
        }
        let waiting = async {
            let _first = self.queue.lock().await;
            loop {
                let freed = self.account.freed();
                match attempt() {
                    Some(admitted) => return admitted,
                    None => freed.await,
                }
            }
        };
        let limit = Duration::from_secs(self.limits.handler_wait_seconds.get().into());
        Box::pin(tokio::time::timeout(limit, waiting)).await.ok()
    }

    fn start(
        self: &Arc<Self>,
        module: &Module,
        Admitted { reservation, stopped, idle }: Admitted,
        request: Box<Request>,
        caller: Arc<dyn Caller>,
    ) -> Running {
        let idle = idle.and_then(|idle| idle.downcast::<Instance>().ok());
        let signals = idle.as_ref().map_or_else(Signals::default, |idle| idle.signals().clone());
        let instance = match idle {
            Some(mut instance) => {
                instance.set_reservation(reservation);
                Ok(instance)
            }
            None => {
                let (module, limits, signals) = (module.clone(), self.limits, signals.clone());
                Err(Box::pin(
                    async move { Instance::new(&module, limits, signals, reservation).await },
                ))
            }
        };
        let for_call = caller.clone();
        let call = Box::pin(async move {
            let mut instance = match instance {
                Ok(instance) => instance,
                Err(starting) => starting.await?,
            };
            let returned = instance.handle(request, for_call).await?;
            Ok((instance, returned))
        });
        Running {
            call,
            meter: Meter::new(self.limits, signals),
            stopped,
            module: module.clone(),
            caller,
            pool: self.clone(),
        }
    }
}

impl Drop for Pool {
    /// The second sweep drops all that the first has left.
    fn drop(&mut self) {
        self.sweep();
        self.sweep();
    }
}

/// Starts `module` and has it check each of `params`. The error has the position of the params that
/// were refused, unless the handler itself is at fault.
pub async fn check(
    module: &Module,
    limits: Limits,
    params: &[&str],
) -> Result<(), (Option<usize>, String)> {
    let signals = Signals::default();
    let mut meter = Meter::new(limits, signals.clone());
    let mut check = pin!(instance::check(module, limits, signals, params));
    match poll_fn(|cx| meter.poll(&module.0.ticker, check.as_mut(), cx)).await {
        Ok(Ok(None)) => Ok(()),
        Ok(Ok(Some((index, why)))) => Err((Some(index), why)),
        Ok(Err(trap)) => Err((
            None,
            format!(
                "{} as it started: {}",
                describe_trap(&trap, limits).message,
                trap.root_cause()
            ),
        )),
        Err(problem) => Err((None, format!("{} as it started", problem.message))),
    }
}

fn of_handler(caller: &dyn Caller, mut problem: Problem) -> Problem {
    problem.message = format!("the handler {} {}", caller.rule().binding.handler, problem.message);
    problem
}

impl Running {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Returned> {
        let (problem, cause, frames) = match std::task::ready!(self.poll_call(cx)) {
            Ok(Ok((instance, returned))) => {
                if !instance.is_worn() {
                    let cost = self.pool.cost(&self.module, instance.wasm_bytes());
                    self.pool.account.keep_idle(self.module.0.id, cost, instance);
                }
                return Poll::Ready(returned);
            }
            Ok(Err(trap)) => (
                describe_trap(&trap, self.pool.limits),
                format!(": {}", trap.root_cause()),
                backtrace::frames(&trap),
            ),
            Err(problem) => (problem, String::new(), Vec::new()),
        };
        self.caller.log(Level::Error, &format!("{}{cause}", problem.message));
        frames.iter().for_each(|frame| self.caller.log(Level::Error, frame));
        Poll::Ready(Err(of_handler(&*self.caller, problem)))
    }

    fn poll_call(&mut self, cx: &mut Context<'_>) -> Poll<Result<Ended, Problem>> {
        let polled = self.meter.poll(&self.module.0.ticker, self.call.as_mut(), cx);
        if polled.is_pending() {
            if Pin::new(&mut self.stopped).poll(cx).is_ready() {
                return Poll::Ready(Err(no_room()));
            } else if self.meter.poll_long_wait(cx).is_ready() {
                self.caller.release_slot();
            }
        }
        polled
    }

    /// Lets the call go on for as long as `response` is being read, and a while after.
    fn detach(mut self, response: Response) -> Response {
        let (reading, finished) = oneshot::channel::<()>();
        self.meter.streaming = true;
        let grace = self.meter.wait_limit();
        outbound_lanes::spawn(async move {
            let deadline = async {
                let _ = finished.await;
                tokio::time::sleep(grace).await;
            };
            tokio::select! {
                _ = poll_fn(|cx| self.poll(cx)) => {}
                () = deadline => self.caller.log(Level::Warn, "was stopped, as it ran on long after its response"),
            }
        })
        .detach();
        response.map(|body| body.holding(reading))
    }
}
