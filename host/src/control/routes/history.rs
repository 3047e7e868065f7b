use outbound_history::{Entry, Kind, State};
use outbound_policy::{Pattern, is_action_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::control::call::{Answer, Call, Reply};
use crate::control::error::ApiError;
use crate::control::route::Route;
use crate::gateway::Rejection;
use crate::history::audit::Link;
use crate::history::{Notes, Source, Wanted};

pub fn routes() -> Vec<Route> {
    let filters =
        ["state", "kind", "host", "method", "action", "since", "before"].map(|key| (key, "string"));
    let filtered = |route: Route| {
        route
            .paged()
            .with_query(&filters)
            .with_query(&[("last", "integer")])
            .following(|call| Box::pin(super::follow::follow(call)))
    };
    vec![
        filtered(Route::new(
            "GET /v1/containers/{id}/history",
            "getHistory",
            "Reads a container's history, oldest first",
            list,
        )),
        filtered(Route::new(
            "GET /v1/activity",
            "getActivity",
            "Reads the entries of all containers, oldest first",
            list,
        ))
        .with_query(&[("container", "string")]),
        Route::new(
            "GET /v1/containers/{id}/notes/{operationId}",
            "getNotes",
            "Says why a recent request was refused, and what its handlers logged",
            notes,
        ),
        Route::new("GET /v1/audit", "getAudit", "Reads the audit log, oldest first", audit).paged(),
    ]
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct HistoryPage {
    pub items: Vec<Entry>,
    /// The `after` of the next page, if there is one. This one may be empty all the same.
    pub next: Option<String>,
    /// The `after` from which to get what comes later.
    pub cursor: String,
}

#[derive(Serialize, JsonSchema)]
struct AuditPage {
    /// The lines, as text, since their hashes are of their bytes.
    items: Vec<String>,
    next: Option<String>,
    /// The newest line of all.
    head: Link,
}

async fn list(call: Call, (): ()) -> Answer<HistoryPage> {
    let (source, wanted) = (source(&call)?, filter(&call)?);
    let until = call
        .parsed::<u64>("before", "a whole number")?
        .map_or(u64::MAX, |place| place.saturating_sub(1));
    let _ = call.gateway().journal.flush().await;
    let page = match call.count("last")? {
        Some(_) if after(&call)? > 0 => {
            return Err(ApiError::invalid("give `last` or `after`, and not both"));
        }
        Some(count) => source.newest(until, count, wanted).await,
        None => source.page(after(&call)?, until, call.limit()?, wanted).await,
    };
    let page = page.map_err(ApiError::internal)?;
    let cursor = page.cursor.to_string();
    let items = page.entries.into_iter().map(|(_, entry)| entry).collect();
    Reply::ok(HistoryPage { items, next: page.has_more.then(|| cursor.clone()), cursor })
}

pub(super) fn source(call: &Call) -> Result<Source, ApiError> {
    Ok(match call.is_of_container {
        true => Source::Log(call.container()?.history.clone()),
        false => Source::Audit(call.gateway().journal.clone()),
    })
}

async fn notes(call: Call, (): ()) -> Answer<Notes> {
    let notes = call.container()?.notes.of(&call.name);
    Reply::ok(notes.ok_or_else(|| Rejection::missing("recent request with notes", &call.name))?)
}

async fn audit(call: Call, (): ()) -> Answer<AuditPage> {
    let (journal, after, limit) = (call.gateway().journal.clone(), after(&call)?, call.limit()?);
    let _ = journal.flush().await;
    let head = journal.audit_head().await.map_err(Rejection::unavailable)?;
    let read = tokio::task::spawn_blocking(move || journal.audit_lines(after, limit)).await;
    let (items, last) = read.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
    let next = (items.len() == limit && last < head.sequence).then(|| last.to_string());
    Reply::ok(AuditPage { items, next, head })
}

pub(super) fn after(call: &Call) -> Result<u64, ApiError> {
    match call.all_of("after").last() {
        None | Some("") => Ok(0),
        Some(text) => text.parse().map_err(|_| ApiError::invalid("after: expected a whole number")),
    }
}

pub(super) fn filter(call: &Call) -> Result<impl Wanted + use<>, ApiError> {
    let (states, kinds) = (call.words::<State>("state")?, call.words::<Kind>("kind")?);
    let (methods, actions) = (call.words::<String>("method")?, call.words::<String>("action")?);
    if let Some(name) = actions.iter().find(|name| !is_action_name(name)) {
        return Err(ApiError::invalid(format_args!(
            "action: {name:?} is no name; list whole names, as in fs:read,fs:write"
        )));
    }
    let containers = call.words::<String>("container")?;
    let host: Option<Pattern> = call.parsed("host", "a pattern such as *.example.com")?;
    let since =
        call.all_of("since").last().map(|text| OffsetDateTime::parse(text, &Rfc3339)).transpose();
    let since = since
        .map_err(|_| ApiError::invalid("since: expected a time such as 2026-01-31T12:00:00Z"))?;
    let is_among = |words: &[String], word: &Option<String>| {
        words.is_empty()
            || words
                .iter()
                .any(|wanted| word.as_ref().is_some_and(|word| word.eq_ignore_ascii_case(wanted)))
    };
    Ok(move |entry: &Entry| {
        (states.is_empty() || states.contains(&entry.state))
            && (kinds.is_empty() || kinds.contains(&entry.kind))
            && (containers.is_empty() || containers.iter().any(|id| **id == *entry.container))
            && is_among(&methods, &entry.method)
            && is_among(&actions, &entry.action)
            && since.is_none_or(|since| entry.time >= since)
            && host.as_ref().is_none_or(|host| {
                entry.destination().is_some_and(|destination| host.matches(&destination))
            })
    })
}
