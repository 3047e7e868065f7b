//! What the imports of one instance work on.

use std::collections::HashMap;
use std::sync::Arc;

use outbound_message::{Code, Problem, Request};
use wasmtime::component::{Resource, ResourceTable};
use wasmtime::{Result, format_err};

use crate::bindings::http;
use crate::caller::{Caller, Level, Part, Selection, View};
use crate::handles::Handles;
use crate::memory::Budget;
use crate::meter::Signals;
use crate::wasi::Wasi;

/// Lines that one call may log.
const LOG_LINES: u32 = 256;
/// Bytes of one line.
const LOG_LINE_LENGTH: usize = 4096;

pub(crate) struct State {
    pub(crate) handles: Handles,
    /// Objects that outlast a call.
    pub(crate) lasting: ResourceTable,
    /// By the IDs of the filter and of the rule, where there are such.
    pub(crate) selections: HashMap<(u64, u64), Arc<Selection>>,
    pub(crate) budget: Budget,
    pub(crate) signals: Signals,
    pub(crate) wasi: Wasi,
    pub(crate) call: Call,
}

/// What lasts for one call.
#[derive(Default)]
pub(crate) struct Call {
    /// None while the instance starts, and while it checks params.
    pub(crate) caller: Option<Arc<dyn Caller>>,
    pub(crate) forwarded: bool,
    pub(crate) responded: bool,
    /// Whether a peer may be reading one of the handler's pipes.
    pub(crate) has_audience: bool,
    /// The handle that the request came in under, while it is held and has its body.
    pub(crate) original: Option<u32>,
    /// The request, if the handler dropped it.
    pub(crate) abandoned: Option<Box<Request>>,
    /// The view that is open, and how many have been.
    pub(crate) view: Option<Box<dyn View>>,
    pub(crate) views: u32,
    /// The last error that the handler was given, in case it returns it.
    last_problem: Option<Problem>,
    lines_logged: u32,
}

impl State {
    pub(crate) fn new(budget: Budget, signals: Signals) -> Self {
        Self {
            handles: Handles::default(),
            lasting: ResourceTable::new(),
            selections: HashMap::new(),
            budget,
            wasi: Wasi::new(signals.clone()),
            signals,
            call: Call::default(),
        }
    }

    pub(crate) fn begin_call(&mut self, caller: Arc<dyn Caller>) {
        self.wasi.set_caller(Some(caller.clone()));
        self.call.caller = Some(caller);
    }

    pub(crate) fn end_call(&mut self) {
        self.close_view();
        self.log_output();
        self.wasi.set_caller(None);
        self.call = Call::default();
        self.handles.end_call();
        self.budget.end_call();
    }

    pub(crate) fn caller(&self) -> Result<&Arc<dyn Caller>> {
        self.call
            .caller
            .as_ref()
            .ok_or_else(|| format_err!("this import can only be used inside `handle`"))
    }

    pub(crate) fn close_view(&mut self) {
        if self.call.view.take().is_some() {
            self.signals.set_viewing(false);
        }
    }

    /// For the imports that wait.
    pub(crate) fn check_no_view(&self) -> Result<(), Problem> {
        match self.call.view {
            Some(_) => Err(Code::InvalidArgument
                .because("nothing can wait while a view is open; commit it first")),
            None => Ok(()),
        }
    }

    pub(crate) fn look_at(&self, part: Part<'_>) {
        self.call.caller.iter().for_each(|caller| caller.looked_at(part));
    }

    /// Takes a request out of the handler's hands.
    pub(crate) fn take_request(&mut self, handle: Resource<http::Request>) -> Result<Box<Request>> {
        self.call.original.take_if(|original| *original == handle.rep());
        self.handles.take(handle)
    }

    /// Claims the call's one forward.
    pub(crate) fn claim_forward(&mut self) -> Result<(), Problem> {
        match std::mem::replace(&mut self.call.forwarded, true) {
            true => {
                Err(Code::InvalidArgument
                    .because("a handler can forward only once for each request"))
            }
            false => Ok(()),
        }
    }

    /// An import's result as the guest gets it.
    pub(crate) fn reply<T>(
        &mut self,
        result: Result<T, Problem>,
    ) -> Result<Result<T, http::Error>> {
        Ok(result.map_err(|problem| {
            let error =
                http::Error { code: problem.code.to_string(), message: problem.message.clone() };
            self.call.last_problem = Some(problem);
            error
        }))
    }

    /// The problem behind an error that the handler returned.
    pub(crate) fn problem_from(&mut self, error: http::Error) -> Problem {
        let passed_on = self
            .call
            .last_problem
            .take_if(|last| last.code == error.code && last.message == error.message);
        passed_on.unwrap_or_else(|| {
            let name =
                self.call.caller.as_ref().map_or("", |caller| &caller.rule().binding.handler);
            Code::HandlerError.because(format_args!(
                "the handler {name} failed: {}: {}",
                clipped(&error.code),
                clipped(&error.message)
            ))
        })
    }

    pub(crate) fn log(&mut self, level: Level, message: &str) {
        let Some(caller) = &self.call.caller else { return };
        match self.call.lines_logged {
            ..LOG_LINES => caller.log(level, clipped(message)),
            LOG_LINES => caller.log(Level::Warn, "further log lines for this request are dropped"),
            _ => return,
        }
        self.call.lines_logged += 1;
    }

    /// Logs what the handler wrote to its standard output and error.
    pub(crate) fn log_output(&mut self) {
        for line in String::from_utf8_lossy(&self.wasi.take_output()).lines() {
            self.log(Level::Info, line);
        }
    }
}

/// As much of a handler's text as is shown to anyone.
pub(crate) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(LOG_LINE_LENGTH)]
}
