//! Summarizes a container's history. Taints and budgets are read from the same series that the
//! `taint` and `rateLimit` handlers query.

use outbound_history::{Entry, Query, Selector, State};
use outbound_policy::{Binding, Filter, Rule};
use outbound_proxy::container::Container;
use outbound_wasm::NamedSelector;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::traffic::Traffic;
use crate::api::call::{ApiResult, Call, Reply};
use crate::api::error::ApiError;
use crate::api::route::Route;

/// The maximum number of `taint` rules, and of `rateLimit` rules, in an overview.
const MAX_RULES: usize = 32;
const MAYBE_SENT: [State; 4] = [State::Pending, State::Succeeded, State::Failed, State::Unknown];

pub fn routes() -> Vec<Route> {
    vec![Route::new(
        "GET /v1/containers/{id}/overview",
        "getOverview",
        "Summarizes a container's history: milestones, taint, budgets and traffic",
        overview,
    )]
}

#[derive(Serialize, JsonSchema)]
struct Overview {
    /// The most recent policy changes, approval decisions and gaps, oldest first.
    milestones: Vec<Entry>,
    taints: Vec<Taint>,
    budgets: Vec<Budget>,
    traffic: Traffic,
}

#[derive(Serialize, JsonSchema)]
struct Taint {
    rule: String,
    /// The first read of one of the rule's sources.
    cause: Option<Entry>,
    /// Whether the record of such a read may have been lost. That also taints the container.
    incomplete: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Budget {
    rule: String,
    limit: u64,
    /// How much of the limit is used. Null if part of the window's history has been lost.
    spent: Option<u64>,
    window_seconds: Option<u64>,
    /// The quantity that is summed. Null if the rule counts requests.
    sum: Option<String>,
    /// The rule's binding, whose params, filters and mode say what it counts and whether it denies.
    binding: Binding,
}

async fn overview(call: Call, (): ()) -> ApiResult<Overview> {
    let container = call.container()?;
    let policy = container.current().policy.clone();
    let rules = policy.effective_rules();
    let of = |name: &str| {
        let all = rules.iter().map(|(_, rule)| &***rule);
        all.filter(|rule| rule.binding.handler == name).take(MAX_RULES).collect::<Vec<_>>()
    };
    let (mut taints, mut budgets) = (Vec::new(), Vec::new());
    for rule in of("taint") {
        taints.extend(taint(&container, rule).await);
    }
    for rule in of("rateLimit") {
        budgets.extend(budget(&container, rule).await);
    }
    let milestones =
        container.history.lock().await.index.milestones().map(|entry| (**entry).clone()).collect();
    let traffic = Traffic::of(&container).await.map_err(ApiError::internal)?;
    Reply::ok(Overview { milestones, taints, budgets, traffic })
}

async fn series(
    container: &Container,
    filters: Option<Value>,
    rule: Option<&Rule>,
) -> Option<String> {
    let filters = filters.map(|json| Filter::parse_all(&json.to_string())).transpose().ok()?;
    let selection = NamedSelector::new(Selector::new(filters.as_deref(), rule));
    container.history.select(&selection).await.ok().map(|()| selection.name.to_string())
}

async fn taint(container: &Container, rule: &Rule) -> Option<Taint> {
    let series = series(container, rule.binding.params.get("sources").cloned(), None).await?;
    let query = Query { series, states: MAYBE_SENT.into(), ..Query::default() };
    let log = container.history.lock().await;
    let last = log.index.last(&query, 0);
    let pending = || {
        let opened = last.as_ref().ok()?.as_ref()?.opened;
        log.index.admitted().find(|entry| entry.opened == opened).map(|entry| &**entry)
    };
    let cause = log.index.first(&query.series).or_else(pending).cloned();
    Some(Taint { rule: rule.label.to_string(), cause, incomplete: last.is_err() })
}

async fn budget(container: &Container, rule: &Rule) -> Option<Budget> {
    let param = |key: &str| rule.binding.params.get(key).filter(|value| !value.is_null());
    let text = |key: &str| Some(param(key)?.as_str()?.to_owned());
    let (sum, window_seconds) = (text("sum"), param("windowSeconds").and_then(Value::as_u64));
    let (series, key) = match sum.clone().filter(|sum| sum != "bytes") {
        Some(field) => (rule.binding.handler.clone(), Some(text("name").unwrap_or(field))),
        None => {
            let methods = param("methods").map(|methods| json!({"methods": methods}));
            (series(container, methods, Some(rule)).await?, None)
        }
    };
    let states = match text("count").as_deref() {
        Some("successes") => vec![State::Pending, State::Succeeded, State::Unknown],
        _ => [&MAYBE_SENT[..], &[State::NotSent]].concat(),
    };
    let within_ms = window_seconds.map(|seconds| seconds * 1000);
    let query = Query { series, states, key, within_ms, after: None };
    let mut log = container.history.lock().await;
    log.tick();
    let spent = if sum.is_some() { log.index.sum(&query, 0) } else { log.index.count(&query, 0) };
    let limit = param("limit")?.as_u64()?;
    Some(Budget {
        rule: rule.label.to_string(),
        limit,
        spent: spent.ok(),
        window_seconds,
        sum,
        binding: rule.binding.clone(),
    })
}
