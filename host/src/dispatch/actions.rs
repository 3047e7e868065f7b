//! What happens outside HTTP: actions, which are asked about first, and events, which are facts.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use outbound_history::{Entry, Kind, State, Tag};
use outbound_message::{Origin, Problem, Request, Response};
use outbound_policy::{Destination, Invalid, Place, escape_resource, is_action_name};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::Operation;
use crate::container::{Container, RequestId};
use crate::gateway::Rejection;
use crate::history::{Hold, Trace};

/// The source of what the workload says of itself.
pub const WORKLOAD: &str = "workload";
/// With a handler's name after it, the source of the outcomes that it has deferred.
pub(super) const HANDLER: &str = "handler:";
/// Of one container: from the workload, from handlers and from trusted sources each.
const MAX_AWAITED: usize = 1024;
pub(super) const DEFAULT_TIMEOUT_SECONDS: u32 = 3600;
const MAX_ATTRIBUTES: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with `name`")]
pub struct Action {
    /// Such as `fs:read`, `shell:exec` or `mcp:call`.
    pub name: String,
    /// What it is done to, as a path. It is logged.
    #[serde(default)]
    pub resource: String,
    /// Guards see it as the body, and an approval is bound to it. It is not logged.
    #[schemars(with = "Option<Value>")]
    pub input: Option<Box<RawValue>>,
    /// Whether it only reads. By default, whether its name ends in `:read`.
    pub reads: Option<bool>,
    /// To report its outcome by, in place of the one that the host makes.
    pub id: Option<String>,
    /// Without an outcome by then, it is unknown. An hour by default.
    pub timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with `name`")]
pub struct Event {
    /// It is in the series `event:NAME`, and filters match it as they do an action.
    pub name: String,
    #[serde(default)]
    pub resource: String,
    #[serde(default)]
    pub key: String,
    /// 1 by default.
    pub amount: Option<u64>,
    pub attributes: Option<Map<String, Value>>,
    /// `succeeded` by default. One that is `pending` has its outcome reported later.
    pub state: Option<State>,
    pub id: Option<String>,
    pub timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `state`")]
pub struct Outcome {
    /// `succeeded`, `failed`, `not-sent` or `unknown`.
    pub state: State,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ActionVerdict")]
pub struct Verdict {
    pub id: String,
    pub allowed: bool,
    /// Of the denial.
    pub code: Option<String>,
    pub message: Option<String>,
}

/// The operations whose outcome is to be reported, by their source and their ID.
#[derive(Default)]
pub struct Awaited(Mutex<HashMap<(String, String), oneshot::Sender<Report>>>);

/// An outcome, and the way to say that it is stored.
type Report = (State, oneshot::Sender<Result<(), Problem>>);

/// Marks the response that says that every guard has let an action pass.
#[derive(Clone)]
struct GoAhead;

pub(super) fn go_ahead() -> Response {
    let mut response = Response::default();
    response.extensions_mut().insert(GoAhead);
    response
}

/// No pattern is ever tried on it.
pub(super) fn origin() -> Origin {
    static DESTINATION: LazyLock<Destination> =
        LazyLock::new(|| Destination::parse("action.invalid", 80).expect("it is a name"));
    Origin { tls: false, destination: DESTINATION.clone() }
}

impl Container {
    /// Takes an action through the guards. One that is allowed is pending until its outcome is reported.
    pub async fn ask(self: &Arc<Self>, action: Action, source: &str) -> Result<Verdict, Rejection> {
        let mut request = as_request(&action.name, &self.redact(&action.resource), action.reads)?;
        if let Some(input) = action.input {
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.body = Bytes::from(self.redact_json(&input, "input")?).into();
        }
        let own_id = self.next_request_id();
        let id = action.id.unwrap_or_else(|| own_id.to_string());
        let report = self.awaited.expect(source, &id)?;
        Ok(match self.decide(own_id, request, source).await {
            Ok((trace, hold)) => {
                await_outcome(trace, hold, report, action.timeout_seconds);
                Verdict { id, allowed: true, code: None, message: None }
            }
            Err(refusal) => Verdict {
                id,
                allowed: false,
                code: Some(refusal.code.to_string()),
                message: Some(refusal.message.clone()),
            },
        })
    }

    /// A denial has been recorded. What is allowed is pending.
    pub(super) async fn decide(
        self: &Arc<Self>,
        id: RequestId,
        request: Request,
        source: &str,
    ) -> Result<(Arc<Trace>, Hold), Problem> {
        let (operation, hold) = Operation::begin(self.clone(), id, &request, None);
        let trace = operation.trace.clone();
        trace.edit(|entry| entry.source = Some(source.to_owned()));
        let refusal = match operation.run(request.into()).await {
            Ok(response)
                if response.extensions().get::<GoAhead>().is_some()
                    && response.status().is_success() =>
            {
                return Ok((trace, hold));
            }
            Ok(response) => outbound_message::Code::Denied.because(format_args!(
                "a guard answered with a {} of its own",
                response.status().as_str()
            )),
            Err(problem) => problem,
        };
        let _ = hold.release(Err(refusal.clone())).await;
        Err(refusal)
    }

    /// It is stored by the time this returns its ID.
    pub async fn record(self: &Arc<Self>, event: Event, source: &str) -> Result<String, Rejection> {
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
            return Err(Place::at("attributes").invalid("they have at most 4 KiB as JSON").into());
        }
        self.history
            .lock()
            .await
            .book
            .check_room_for(&series)
            .map_err(|why| Place::at("name").invalid(why))?;
        let own_id = self.next_request_id().to_string();
        let id = event.id.unwrap_or_else(|| own_id.clone());
        check_id(&id)?;
        let report =
            (state == State::Pending).then(|| self.awaited.expect(source, &id)).transpose()?;
        let (trace, hold) = Trace::begin(self, own_id, &request, false);
        trace.edit(|entry| {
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
            return finish(&trace, hold, state).await.map(|()| id).map_err(unwritable);
        };
        trace.admit(None).await.map_err(unwritable)?;
        await_outcome(trace, hold, report, event.timeout_seconds);
        Ok(id)
    }

    /// Settles an action or an event that is pending.
    pub async fn report(&self, id: &str, outcome: Outcome, source: &str) -> Result<(), Rejection> {
        check_outcome(outcome.state)?;
        let (done, settled) = oneshot::channel();
        let report = self.awaited.0.lock().remove(&(source.to_owned(), id.to_owned()));
        let missing = || Rejection::missing("pending action or event", id);
        report.and_then(|report| report.send((outcome.state, done)).ok()).ok_or_else(missing)?;
        settled.await.map_err(|_| missing())?.map_err(unwritable)
    }

    /// Each text by itself, as a secret is not found once it has been escaped.
    fn redact_json(&self, json: &RawValue, key: &str) -> Result<String, Invalid> {
        crate::json::canonical(json, |text| self.redact(text))
            .map_err(|why| Place::at(key).invalid(why))
    }

    /// For a replay: adds a recorded event, whose hold settles it.
    pub fn repeat(self: &Arc<Self>, recorded: &Entry) -> (Arc<Trace>, Hold) {
        let entry = Entry { opened: Default::default(), state: State::Pending, ..recorded.clone() };
        Trace::of(self, entry)
    }
}

impl Awaited {
    /// Their outcomes become unknown.
    pub fn abandon(&self) {
        self.0.lock().clear();
    }

    pub(super) fn expect(
        &self,
        source: &str,
        id: &str,
    ) -> Result<oneshot::Receiver<Report>, Rejection> {
        check_id(id)?;
        let mut awaited = self.0.lock();
        let share = |source: &str| (source == WORKLOAD, source.starts_with(HANDLER));
        awaited.retain(|_, report| !report.is_closed());
        if awaited.contains_key(&(source.to_owned(), id.to_owned())) {
            return Err(Rejection::Conflict(format!(
                "{id} is still pending; report its outcome, or choose another ID"
            )));
        } else if awaited.keys().filter(|key| share(&key.0) == share(source)).count() >= MAX_AWAITED
        {
            return Err(Rejection::Conflict(format!(
                "{MAX_AWAITED} actions and events are pending; report their outcomes"
            )));
        }
        let (report, reported) = oneshot::channel();
        awaited.insert((source.to_owned(), id.to_owned()), report);
        Ok(reported)
    }
}

fn await_outcome(
    trace: Arc<Trace>,
    hold: Hold,
    report: oneshot::Receiver<Report>,
    seconds: Option<u32>,
) {
    trace.set_sending();
    let patience = Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
    tokio::spawn(async move {
        if let Ok(Ok((state, done))) = tokio::time::timeout(patience, report).await {
            let _ = done.send(finish(&trace, hold, state).await);
        }
    });
}

/// Settles an operation as whoever carried it out says.
pub async fn finish(trace: &Trace, hold: Hold, state: State) -> Result<(), Problem> {
    trace.set_answered(StatusCode::OK);
    trace.set_verdict(state);
    hold.finish().await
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
    // A URL's query stays one, and so out of the log.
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

fn check_id(id: &str) -> Result<(), Invalid> {
    crate::container::check_id(id).map_err(|why| Place::at("id").invalid(why))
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
