//! One instance of a handler, and one call of it.

use std::sync::Arc;

use outbound_message::{Code, Problem, Request};
use outbound_policy::config::Limits;
use wasmtime::component::{self, Resource};
use wasmtime::{Result, Store, UpdateDeadline, bail};
use wasmtime_wasi_http::p2::bindings::Proxy;

use crate::bindings::{Handler, http};
use crate::caller::{Caller, Level, Outcome};
use crate::capacity::Reservation;
use crate::memory::{Budget, OutOfMemory};
use crate::meter::{Signals, sat_on_view};
use crate::proxy;
use crate::runtime::{Module, Pre};
use crate::state::{State, clipped};

/// The ticks that a handler may see with a view open. It sees one however long it was not running.
const VIEW_TICKS: u32 = 10;

pub(crate) struct Instance {
    store: Store<State>,
    exports: Exports,
    /// The room that it had in its memory budget when new.
    first_room: usize,
}

enum Exports {
    Handler(Handler),
    Standard(Proxy),
}

/// How a call ended, if it did not trap. There is no outcome if its response has already left.
pub(crate) type Returned = Result<Option<Outcome>, Problem>;

impl Instance {
    pub(crate) async fn new(
        module: &Module,
        limits: Limits,
        signals: Signals,
        reservation: Reservation,
    ) -> Result<Box<Self>> {
        let (store, _, exports) = start(module, limits, signals, Some(reservation)).await?;
        Ok(Box::new(Self { first_room: store.data().budget.room(), store, exports }))
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.store.data().signals
    }

    /// For the next call of one that has been idle.
    pub(crate) fn set_reservation(&mut self, reservation: Reservation) {
        self.store.data_mut().budget.reservation = Some(reservation);
    }

    pub(crate) fn wasm_bytes(&self) -> usize {
        self.store.data().budget.wasm_bytes()
    }

    /// After an error the instance must be dropped.
    pub(crate) async fn handle(
        &mut self,
        request: Box<Request>,
        caller: Arc<dyn Caller>,
    ) -> Result<Returned> {
        self.store.data_mut().begin_call(caller);
        self.store.set_epoch_deadline(1);
        let returned = match &self.exports {
            Exports::Handler(handler) => call(handler, &mut self.store, request).await,
            Exports::Standard(proxy) => {
                Box::pin(proxy::call(proxy, &mut self.store, request)).await
            }
        };
        self.store.data_mut().end_call();
        returned
    }

    /// Whether it should be replaced. One that leaks is retired before some later request, through
    /// no fault of its own, meets the limit. A standard component may count on being used once.
    pub(crate) fn is_worn(&self) -> bool {
        let state = self.store.data();
        matches!(self.exports, Exports::Standard(_))
            || state.handles.is_worn()
            || state.budget.room() < self.first_room / 2
    }
}

/// Starts an instance and has it check each of `params`, if it exports `check-params`. Returns the
/// first that it refuses, and why.
pub(crate) async fn check(
    module: &Module,
    limits: Limits,
    signals: Signals,
    params: &[&str],
) -> Result<Option<(usize, String)>> {
    let (mut store, instance, _) = start(module, limits, signals.clone(), None).await?;
    let Some(check) = instance.get_func(&mut store, "check-params") else {
        return Ok(None);
    };
    let check = check.typed::<(&str,), (Result<(), String>,)>(&store)?;
    for (index, params) in params.iter().enumerate() {
        if let (Err(why),) = check.call_async(&mut store, (params,)).await? {
            return Ok(Some((index, clipped(&why).to_owned())));
        }
        signals.progress();
    }
    Ok(None)
}

/// What the workload is told of a trap. The rest is for the operator.
pub(crate) fn describe_trap(trap: &wasmtime::Error, limits: Limits) -> Problem {
    match trap.is::<OutOfMemory>() {
        true => Code::HandlerMemory.because(format_args!(
            "used up its {} MiB of memory (limits.handlerMemoryMb)",
            limits.handler_memory_mb
        )),
        false => {
            trap.downcast_ref().cloned().unwrap_or_else(|| Code::HandlerTrap.because("crashed"))
        }
    }
}

async fn start(
    module: &Module,
    limits: Limits,
    signals: Signals,
    reservation: Option<Reservation>,
) -> Result<(Store<State>, component::Instance, Exports)> {
    let memory_limit = (limits.handler_memory_mb.get() as usize).saturating_mul(1 << 20);
    let pre = match &module.0.pre {
        Pre::Handler(pre) => pre.instance_pre(),
        Pre::Standard(pre) => pre.instance_pre(),
    };
    let budget = Budget::new(memory_limit, reservation);
    let mut store = Store::new(pre.engine(), State::new(budget, signals));
    store.limiter(|state| &mut state.budget);
    // Bounds what one import's arguments make the host copy.
    store.set_hostcall_fuel(memory_limit);
    // Tokio's own yield lets the thread look at its sockets before the handler goes on.
    store.epoch_deadline_callback(|store| match store.data().signals.tick() {
        None => Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))),
        // The container waits for a view, so its holder does not wait for other tasks.
        Some(..=VIEW_TICKS) => Ok(UpdateDeadline::Continue(1)),
        Some(_) => Err(wasmtime::Error::new(sat_on_view())),
    });
    store.set_epoch_deadline(1);
    let instance = pre.instantiate_async(&mut store).await?;
    let exports = match module.0.pre {
        Pre::Handler(_) => Exports::Handler(Handler::new(&mut store, &instance)?),
        Pre::Standard(_) => Exports::Standard(Proxy::new(&mut store, &instance)?),
    };
    Ok((store, instance, exports))
}

async fn call(
    handler: &Handler,
    store: &mut Store<State>,
    request: Box<Request>,
) -> Result<Returned> {
    let state = store.data_mut();
    let request = state.handles.insert(request)?;
    state.call.original = Some(request.rep());
    let context = state.handles.insert(())?;
    let result = handler.call_handle(&mut *store, request, context).await?;
    interpret(store.data_mut(), result)
}

fn interpret(state: &mut State, result: Result<http::Action, http::Error>) -> Result<Returned> {
    let outcome = match (result, state.call.responded) {
        (Ok(http::Action::Done), true) => {
            return Ok(Ok(state.signals.take_response().map(Outcome::Respond)));
        }
        (Ok(http::Action::Done), false) => bail!("`done` was returned without a call of `respond`"),
        (Ok(_), true) => bail!("after a call of `respond`, only `done` can be returned"),
        (Err(error), true) => {
            state.log(
                Level::Warn,
                &format!("failed after responding: {}: {}", error.code, error.message),
            );
            return Ok(Ok(state.signals.take_response().map(Outcome::Respond)));
        }
        (Err(error), false) => return Ok(Err(state.problem_from(error))),
        (Ok(http::Action::Forward(request)), false) => match state.claim_forward() {
            Ok(()) => Outcome::Forward(state.take_request(request)?),
            Err(problem) => return Ok(Err(problem)),
        },
        (Ok(http::Action::Respond(response)), false) => {
            Outcome::Respond(state.handles.take(response)?)
        }
        (Ok(http::Action::Deny(denial)), false) => {
            let held = state
                .call
                .original
                .and_then(|rep| state.handles.release(Resource::<http::Request>::new_own(rep)));
            let request = held.or(state.call.abandoned.take()).filter(|_| !state.call.forwarded);
            Outcome::Deny(state.handles.take(denial)?, request)
        }
    };
    Ok(Ok(Some(outcome)))
}
