//! Operations other than HTTP: actions, which guards decide in advance, and events, which are only recorded.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use outbound_common::Rejection;
use outbound_history::{Entry, Kind, State, Tag};
use outbound_message::{Origin, Problem, Request, Response};
use outbound_policy::{Destination, Invalid, Place, escape_resource, is_action_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tracing::debug;

use super::Operation;
use crate::container::pending_outcomes::{OutcomeReport, check_id};
use crate::container::{Container, RequestId};
use crate::operation::{OperationRecord, SettleGuard};

pub(super) const DEFAULT_TIMEOUT_SECONDS: u32 = 3600;
const MAX_ATTRIBUTES: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with `name`")]
pub struct Action {
    /// The kind of action, such as `fs:read`, `shell:exec` or `mcp:call`.
    pub name: String,
    /// The target of the action, as a path. It is logged.
    #[serde(default)]
    pub resource: String,
    /// The action's arguments. Guards see them as the body, and an approval is bound to them. They are not logged.
    #[schemars(with = "Option<Value>")]
    pub input: Option<Box<RawValue>>,
    /// Whether the action only reads. By default, true if its name ends in `:read`.
    pub reads: Option<bool>,
    /// The ID to report the outcome with. By default, the server generates one.
    pub id: Option<String>,
    /// If no outcome is reported within this time, the outcome becomes `unknown`. The default is one hour.
    pub timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with `name`")]
pub struct Event {
    /// The event is added to the series `event:NAME`. Filters match this name as they match an action's.
    pub name: String,
    #[serde(default)]
    pub resource: String,
    #[serde(default)]
    pub key: String,
    /// 1 by default.
    pub amount: Option<u64>,
    pub attributes: Option<Map<String, Value>>,
    /// `succeeded` by default. Use `pending` to report the outcome later.
    pub state: Option<State>,
    pub id: Option<String>,
    pub timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `state`")]
#[schemars(rename = "Outcome")]
pub struct ReportedOutcome {
    /// `succeeded`, `failed`, `not-sent` or `unknown`.
    pub state: State,
}

#[derive(Serialize, JsonSchema)]
pub struct ActionVerdict {
    pub id: String,
    pub allowed: bool,
    /// The error code, if the action was denied.
    pub code: Option<String>,
    pub message: Option<String>,
}

/// Marks the response that is produced when every guard has allowed an action.
#[derive(Clone)]
struct ActionAllowed;

pub(super) fn allowed_response() -> Response {
    let mut response = Response::default();
    response.extensions_mut().insert(ActionAllowed);
    response
}

/// A dummy origin for actions. No host pattern is ever matched against it.
pub(super) fn origin() -> Origin {
    static DESTINATION: LazyLock<Destination> =
        LazyLock::new(|| Destination::parse("action.invalid", 80).expect("it is a name"));
    Origin { tls: false, destination: DESTINATION.clone() }
}

impl Container {
    /// Runs an action through the guards. An allowed action stays pending until its outcome is reported.
    pub async fn authorize_action(
        self: &Arc<Self>,
        action: Action,
        source: &str,
    ) -> Result<ActionVerdict, Rejection> {
        let mut request = as_request(&action.name, &self.redact(&action.resource), action.reads)?;
        if let Some(input) = action.input {
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.body = Bytes::from(self.redact_json(&input, "input")?).into();
        }
        let own_id = self.next_request_id();
        let id = action.id.unwrap_or_else(|| own_id.to_string());
        let report = self.pending_outcomes.expect(source, &id)?;
        Ok(match self.decide(own_id, request, source).await {
            Ok((record, settle_guard)) => {
                await_outcome(record, settle_guard, report, action.timeout_seconds);
                ActionVerdict { id, allowed: true, code: None, message: None }
            }
            Err(refusal) => {
                debug!(container = %self.id, requestId = %own_id, "{own_id} {} {refusal}", action.name);
                self.refusals.refused(&origin().destination, &refusal);
                ActionVerdict {
                    id,
                    allowed: false,
                    code: Some(refusal.code.to_string()),
                    message: Some(refusal.message.clone()),
                }
            }
        })
    }

    /// Runs the guards. A denial is recorded before this returns, and an allowed operation is left pending.
    pub(super) async fn decide(
        self: &Arc<Self>,
        id: RequestId,
        request: Request,
        source: &str,
    ) -> Result<(Arc<OperationRecord>, SettleGuard), Problem> {
        let (operation, settle_guard) = Operation::begin(self.clone(), id, &request, None);
        let record = operation.record.clone();
        record.edit(|entry| entry.source = Some(source.to_owned()));
        let refusal = match operation.clone().run(request.into()).await {
            Ok(response)
                if response.extensions().get::<ActionAllowed>().is_some()
                    && response.status().is_success() =>
            {
                return Ok((record, settle_guard));
            }
            Ok(response) => outbound_message::Code::Denied.because(format_args!(
                "a guard answered with its own {} response",
                response.status().as_str()
            )),
            Err(problem) => problem,
        };
        let refusal = operation.with_context(refusal);
        let _ = settle_guard.release(Err(refusal.clone())).await;
        Err(refusal)
    }

    /// Records an event, and returns its ID once it is stored.
    pub async fn record_event(
        self: &Arc<Self>,
        event: Event,
        source: &str,
    ) -> Result<String, Rejection> {
        let (request, series) = (
            as_request(&event.name, &self.redact(&event.resource), None)?,
            format!("event:{}", event.name),
        );
        let state = event.state.unwrap_or(State::Succeeded);
        if state != State::Pending {
            check_outcome(state)?;
        }
        if event.key.len() > 256 {
            return Err(Place::at("key").invalid("a key has at most 256 bytes").into());
        }
        let attributes = event.attributes.and_then(|attributes| to_raw_value(&attributes).ok());
        let attributes =
            attributes.map(|json| self.redact_json(&json, "attributes")).transpose()?;
        if attributes.as_ref().is_some_and(|text| text.len() > MAX_ATTRIBUTES) {
            return Err(Place::at("attributes")
                .invalid("the attributes must be at most 4 KiB as JSON")
                .into());
        }
        self.history
            .lock()
            .await
            .index
            .check_room_for(&series)
            .map_err(|why| Place::at("name").invalid(why))?;
        let own_id = self.next_request_id().to_string();
        let id = event.id.unwrap_or_else(|| own_id.clone());
        check_id(&id)?;
        let report = (state == State::Pending)
            .then(|| self.pending_outcomes.expect(source, &id))
            .transpose()?;
        let (record, settle_guard) = OperationRecord::begin(self, own_id, &request, false);
        record.edit(|entry| {
            (entry.kind, entry.source, entry.headers) =
                (Kind::Event, Some(source.to_owned()), None);
            entry.attributes = attributes.and_then(|text| serde_json::from_str(&text).ok());
            entry.tags.push(Tag {
                series: series.into(),
                key: self.redact(&event.key),
                amount: event.amount.unwrap_or(1),
            });
        });
        let Some(report) = report else {
            return finish(&record, settle_guard, state).await.map(|()| id).map_err(unwritable);
        };
        record.admit(None).await.map_err(unwritable)?;
        await_outcome(record, settle_guard, report, event.timeout_seconds);
        Ok(id)
    }

    /// Settles a pending action or event.
    pub async fn report_outcome(
        &self,
        id: &str,
        outcome: ReportedOutcome,
        source: &str,
    ) -> Result<(), Rejection> {
        check_outcome(outcome.state)?;
        let (done, settled) = oneshot::channel();
        let report = self.pending_outcomes.take(source, id);
        let missing = || Rejection::missing("pending action or event", id);
        report.and_then(|report| report.send((outcome.state, done)).ok()).ok_or_else(missing)?;
        settled.await.map_err(|_| missing())?.map_err(unwritable)
    }

    /// Redacts each string separately, because a JSON-escaped secret would not be found.
    fn redact_json(&self, json: &RawValue, key: &str) -> Result<String, Invalid> {
        crate::json::canonical(json, |text| self.redact(text))
            .map_err(|why| Place::at(key).invalid(why))
    }

    /// Adds a recorded event during a replay. Finishing the returned guard settles it.
    pub fn replay_event(self: &Arc<Self>, recorded: &Entry) -> (Arc<OperationRecord>, SettleGuard) {
        let entry = Entry { opened: Default::default(), state: State::Pending, ..recorded.clone() };
        OperationRecord::of(self, entry)
    }
}

fn await_outcome(
    record: Arc<OperationRecord>,
    settle_guard: SettleGuard,
    report: oneshot::Receiver<OutcomeReport>,
    seconds: Option<u32>,
) {
    record.set_sending();
    let timeout = Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
    tokio::spawn(async move {
        if let Ok(Ok((state, done))) = tokio::time::timeout(timeout, report).await {
            let _ = done.send(finish(&record, settle_guard, state).await);
        }
    });
}

/// Settles an operation with the outcome that its performer reported.
pub async fn finish(
    record: &OperationRecord,
    settle_guard: SettleGuard,
    state: State,
) -> Result<(), Problem> {
    record.set_answered(StatusCode::OK);
    record.set_verdict(state);
    settle_guard.finish().await
}

pub(super) fn as_request(
    name: &str,
    resource: &str,
    reads: Option<bool>,
) -> Result<Request, Invalid> {
    if !is_action_name(name) {
        return Err(Place::at("name").invalid(
            "a name is 1 to 64 letters, digits, `:`, `.`, `_` and `-`, as in \"fs:read\"",
        ));
    }
    // Keeps a URL's query as a query, so that it stays out of the log.
    let url = resource.split_once("://").map(|(_, rest)| rest);
    if url.is_some_and(|rest| {
        rest.split(['/', '?']).next().is_some_and(|authority| authority.contains('@'))
    }) {
        return Err(
            Place::at("resource").invalid("it is logged, so leave the URL's user and password out")
        );
    }
    let parts = resource
        .strip_prefix('/')
        .unwrap_or(resource)
        .splitn(if url.is_some() { 2 } else { 1 }, '?');
    let parts: Vec<_> = parts.map(escape_resource).collect();
    let path = format!("/{}", parts.join("?"));
    let target = path.parse().map_err(|_| Place::at("resource").invalid("it is too long"))?;
    let method = if reads.unwrap_or(name.ends_with(":read")) { Method::GET } else { Method::POST };
    Ok(Request { action: Some(name.to_owned()), ..Request::to(method, origin(), target) })
}

fn check_outcome(state: State) -> Result<(), Invalid> {
    match state {
        State::Denied | State::Pending => {
            Err(Place::at("state").invalid("an outcome is succeeded, failed, not-sent or unknown"))
        }
        _ => Ok(()),
    }
}

fn unwritable(problem: Problem) -> Rejection {
    Rejection::Unwritable(problem.message.clone())
}
