//! Runs a recorded operation through a policy again. The recorded outcome replaces the origin.

use std::sync::{Arc, OnceLock};

use http::{Method, StatusCode};
use outbound_history::{Entry, Kind, State};
use outbound_message::{Code, Origin, Problem, Request, Response};
use outbound_wasm::RequestPart;
use tokio::sync::SetOnce;

use super::{Operation, actions};
use crate::container::Container;
use crate::operation::OperationRecord;

pub struct Replay {
    recorded: Entry,
    /// The first thing that a handler needed and the record lacks.
    missing: OnceLock<&'static str>,
    pub admitted: SetOnce<()>,
    /// The caller sets this when the replay reaches the recorded outcome.
    pub is_due: SetOnce<()>,
}

impl Replay {
    pub fn new(recorded: Entry) -> Arc<Self> {
        Arc::new(Self {
            recorded,
            missing: OnceLock::new(),
            admitted: SetOnce::new(),
            is_due: SetOnce::new(),
        })
    }

    /// Returns the denial, if the operation was denied.
    pub async fn perform(self: Arc<Self>, container: Arc<Container>) -> Option<Problem> {
        let Some(request) = self.request() else {
            return Some(self.mark_missing("a usable method or path"));
        };
        let id = container.next_request_id();
        let (operation, settle_guard) =
            Operation::begin(container, id, &request, Some(self.clone()));
        operation.record.edit(|entry| {
            (entry.bytes, entry.source) = (self.recorded.bytes, self.recorded.source.clone())
        });
        let record = operation.record.clone();
        let result = operation.run(request.into()).await;
        // Ignores any outcome that a handler derives from the synthetic response.
        if self.admitted.initialized() {
            record.set_verdict(self.outcome());
        }
        settle_guard.release(result).await.err().filter(|_| !self.admitted.initialized())
    }

    pub fn missing(&self) -> Option<&'static str> {
        self.missing.get().copied()
    }

    pub(super) fn mark_missing(&self, what: &'static str) -> Problem {
        let _ = self.missing.set(what);
        Code::HistoryIncomplete.because(format_args!("the record lacks {what}"))
    }

    pub(super) fn looked_at(&self, part: RequestPart<'_>) {
        let Entry { has_query, query_keys, headers, bytes, .. } = &self.recorded;
        let lacks = |names: &Option<String>, wanted: Option<&str>| {
            names.as_ref().is_some_and(|names| {
                !names
                    .split_whitespace()
                    .any(|name| wanted.is_none_or(|wanted| name.eq_ignore_ascii_case(wanted)))
            })
        };
        match part {
            RequestPart::Query(key) if *has_query && (key.is_none() || !lacks(query_keys, key)) => {
                drop(self.mark_missing("the query"))
            }
            RequestPart::Header(name) if !lacks(headers, name) => {
                drop(self.mark_missing("the value of a header"))
            }
            RequestPart::Body if *bytes != Some(0) => drop(self.mark_missing("the body")),
            _ => {}
        }
    }

    pub(super) fn length(&self) -> Result<u64, Problem> {
        self.recorded.bytes.ok_or_else(|| self.mark_missing("the length of the body"))
    }

    pub(super) fn was_approved(&self) -> bool {
        self.recorded.approval.is_some() && self.recorded.state != State::Denied
    }

    pub(super) async fn recorded_response(
        &self,
        record: &OperationRecord,
    ) -> Result<Response, Problem> {
        let _ = self.admitted.set(());
        self.is_due.wait().await;
        let status = self
            .recorded
            .status
            .and_then(|status| StatusCode::from_u16(status).ok())
            .unwrap_or_default();
        record.set_answered(status);
        record.set_verdict(self.outcome());
        let mut response = Response::default();
        *response.status_mut() = status;
        Ok(response)
    }

    /// The outcome is unknown if the original operation was denied or never finished.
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
        Some(Request {
            upgrade: (*kind == Kind::WebSocket).then_some(outbound_message::framing::WEBSOCKET),
            action: action.clone(),
            ..request
        })
    }
}
