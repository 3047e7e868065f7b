//! Takes a recorded operation through policy again, with its record in place of its origin.

use std::sync::{Arc, OnceLock};

use http::{Method, StatusCode};
use outbound_history::{Entry, Kind, State};
use outbound_message::{Code, Origin, Problem, Request, Response};
use outbound_wasm::Part;
use tokio::sync::SetOnce;

use super::{Operation, actions};
use crate::container::Container;
use crate::history::Trace;

pub struct Rehearsal {
    recorded: Entry,
    /// What a handler wanted and the record lacks, if anything.
    missing: OnceLock<&'static str>,
    pub admitted: SetOnce<()>,
    /// To be set when the recorded outcome is due.
    pub is_due: SetOnce<()>,
}

impl Rehearsal {
    pub fn new(recorded: Entry) -> Arc<Self> {
        Arc::new(Self {
            recorded,
            missing: OnceLock::new(),
            admitted: SetOnce::new(),
            is_due: SetOnce::new(),
        })
    }

    /// Ends with the problem that denied it, if one did.
    pub async fn perform(self: Arc<Self>, container: Arc<Container>) -> Option<Problem> {
        let Some(request) = self.request() else {
            return Some(self.miss("a usable method or path"));
        };
        let id = container.next_request_id();
        let (operation, hold) = Operation::begin(container, id, &request, Some(self.clone()));
        operation.trace.edit(|entry| {
            (entry.bytes, entry.source) = (self.recorded.bytes, self.recorded.source.clone())
        });
        let trace = operation.trace.clone();
        let result = operation.run(request.into()).await;
        // What a handler now makes of a response that is not the real one does not count.
        if self.admitted.initialized() {
            trace.set_verdict(self.outcome());
        }
        hold.release(result).await.err().filter(|_| !self.admitted.initialized())
    }

    pub fn missing(&self) -> Option<&'static str> {
        self.missing.get().copied()
    }

    pub(super) fn miss(&self, what: &'static str) -> Problem {
        let _ = self.missing.set(what);
        Code::Incomplete.because(format_args!("the record lacks {what}"))
    }

    pub(super) fn looked_at(&self, part: Part<'_>) {
        let Entry { has_query, query_keys, headers, bytes, .. } = &self.recorded;
        let lacks = |names: &Option<String>, wanted: Option<&str>| {
            names.as_ref().is_some_and(|names| {
                !names
                    .split_whitespace()
                    .any(|name| wanted.is_none_or(|wanted| name.eq_ignore_ascii_case(wanted)))
            })
        };
        match part {
            Part::Query(key) if *has_query && (key.is_none() || !lacks(query_keys, key)) => {
                drop(self.miss("the query"))
            }
            Part::Header(name) if !lacks(headers, name) => drop(self.miss("the value of a header")),
            Part::Body if *bytes != Some(0) => drop(self.miss("the body")),
            _ => {}
        }
    }

    pub(super) fn length(&self) -> Result<u64, Problem> {
        self.recorded.bytes.ok_or_else(|| self.miss("the length of the body"))
    }

    pub(super) fn was_approved(&self) -> bool {
        self.recorded.approval.is_some() && self.recorded.state != State::Denied
    }

    pub(super) async fn stand_in(&self, trace: &Trace) -> Result<Response, Problem> {
        let _ = self.admitted.set(());
        self.is_due.wait().await;
        let status = self
            .recorded
            .status
            .and_then(|status| StatusCode::from_u16(status).ok())
            .unwrap_or_default();
        trace.set_answered(status);
        trace.set_verdict(self.outcome());
        let mut response = Response::default();
        *response.status_mut() = status;
        Ok(response)
    }

    /// What would have come of one that was denied is not known.
    fn outcome(&self) -> State {
        match self.recorded.state {
            State::Denied | State::Pending => State::Unknown,
            state => state,
        }
    }

    fn request(&self) -> Option<Request> {
        let Entry { method, scheme, path, action, kind, .. } = &self.recorded;
        let origin = match action {
            Some(_) => actions::origin(),
            None => Origin {
                tls: scheme.as_deref() == Some("https"),
                destination: self.recorded.destination()?,
            },
        };
        let request = Request::to(
            method.as_ref()?.parse::<Method>().ok()?,
            origin,
            path.as_ref()?.parse().ok()?,
        );
        Some(Request { websocket: *kind == Kind::WebSocket, action: action.clone(), ..request })
    }
}
