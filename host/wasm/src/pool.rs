//! The instances of one container, and the driving of their calls.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use outbound_message::{Code, Problem, Request, Response};
use outbound_policy::config::Limits;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::backtrace;
use crate::caller::{Caller, Level, Outcome};
use crate::instance::{self, Instance, Returned, describe_trap};
use crate::meter::{Meter, Signals};
use crate::runtime::Module;

/// Idle instances, which are never shared with another container. An instance serves one request
/// at a time, and comes back only from a call that ended well.
pub struct Pool {
    limits: Limits,
    /// Most recently used last.
    idle: Mutex<Vec<Idle>>,
}

struct Idle {
    module: Module,
    instance: Box<Instance>,
    /// Whether it has been idle since the last sweep.
    swept: bool,
}

type Ended = wasmtime::Result<(Box<Instance>, Returned)>;

/// A call in progress. Dropping it drops the instance.
struct Running {
    call: Pin<Box<dyn Future<Output = Ended> + Send>>,
    meter: Meter,
    module: Module,
    caller: Arc<dyn Caller>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, idle: Mutex::default() })
    }

    /// Runs a handler until it has decided. One that called `respond` goes on in the background.
    pub async fn call(
        self: &Arc<Self>,
        module: &Module,
        request: Box<Request>,
        caller: Arc<dyn Caller>,
    ) -> Result<Outcome, Problem> {
        let mut running = self.start(module, request, caller);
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

    /// Starts `module` under this pool's limits and has it check each of `params`. The error has
    /// the position of the params that were refused, unless the handler itself is at fault.
    pub async fn check(
        &self,
        module: &Module,
        params: &[&str],
    ) -> Result<(), (Option<usize>, String)> {
        let signals = Signals::default();
        let mut meter = Meter::new(self.limits, signals.clone());
        let mut check = pin!(instance::check(module, self.limits, signals, params));
        match poll_fn(|cx| meter.poll(&module.0.ticker, check.as_mut(), cx)).await {
            Ok(Ok(None)) => Ok(()),
            Ok(Ok(Some((index, why)))) => Err((Some(index), why)),
            Ok(Err(trap)) => Err((
                None,
                format!(
                    "{} as it started: {}",
                    describe_trap(&trap, self.limits).message,
                    trap.root_cause()
                ),
            )),
            Err(problem) => Err((None, format!("{} as it started", problem.message))),
        }
    }

    /// Drops the instances that have been idle since the last sweep.
    pub fn sweep(&self) {
        let stale: Vec<Idle> = self
            .idle
            .lock()
            .extract_if(.., |idle| std::mem::replace(&mut idle.swept, true))
            .collect();
        // Unmapping is slow, so it happens outside the lock.
        drop(stale);
    }

    fn start(
        self: &Arc<Self>,
        module: &Module,
        request: Box<Request>,
        caller: Arc<dyn Caller>,
    ) -> Running {
        let instance = {
            let mut idle = self.idle.lock();
            idle.iter()
                .rposition(|idle| Arc::ptr_eq(&idle.module.0, &module.0))
                .map(|at| idle.remove(at).instance)
        };
        let signals =
            instance.as_ref().map_or_else(Signals::default, |instance| instance.signals().clone());
        let instance = instance.ok_or_else(|| {
            let (module, limits, signals) = (module.clone(), self.limits, signals.clone());
            Box::pin(async move { Instance::new(&module, limits, signals).await })
        });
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
            module: module.clone(),
            caller,
            pool: self.clone(),
        }
    }
}

impl Running {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Returned> {
        let (mut problem, cause, frames) =
            match std::task::ready!(self.meter.poll(&self.module.0.ticker, self.call.as_mut(), cx))
            {
                Ok(Ok((instance, returned))) => {
                    if !instance.is_worn() {
                        self.pool.idle.lock().push(Idle {
                            module: self.module.clone(),
                            instance,
                            swept: false,
                        });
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
        problem.message =
            format!("the handler {} {}", self.caller.rule().binding.handler, problem.message);
        Poll::Ready(Err(problem))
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
