//! Summarizes a container's history. Taints and budgets are read from the same series that the
//! `taint` and `rateLimit` handlers query.

use std::collections::HashMap;

use outbound_history::{Entry, Query, Selector, State};
use outbound_policy::{Filter, Rule};
use outbound_proxy::container::Container;
use outbound_proxy::history::LogSource;
use outbound_wasm::NamedSelector;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use crate::api::call::{ApiResult, Call, Reply};
use crate::api::error::ApiError;
use crate::api::route::Route;

/// The traffic figures cover at most this many recent operations.
const MAX_COUNTED_OPERATIONS: usize = 10_000;
const BUCKETS: i64 = 60;
const BUCKET_SECONDS: [i64; 9] = [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 24 * 3600];
const MAX_HOSTS: usize = 20;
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
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Traffic {
    #[serde(with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    since: Option<OffsetDateTime>,
    bucket_seconds: i64,
    buckets: Vec<TrafficBucket>,
    /// The busiest hosts, in descending order.
    hosts: Vec<HostTraffic>,
}

#[derive(Serialize, JsonSchema)]
struct TrafficBucket {
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    time: OffsetDateTime,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize, JsonSchema)]
struct HostTraffic {
    host: String,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
struct Counts {
    allowed: u64,
    denied: u64,
    /// The number of operations that were allowed but did not succeed.
    failed: u64,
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
    let has_host = |entry: &Entry| entry.host.is_some();
    let recent = LogSource::Log(container.history.clone())
        .newest(u64::MAX, MAX_COUNTED_OPERATIONS, has_host)
        .await;
    let traffic = traffic(&recent.map_err(ApiError::internal)?.entries);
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
    Some(Budget { rule: rule.label.to_string(), limit, spent: spent.ok(), window_seconds, sum })
}

fn traffic(entries: &[(u64, Entry)]) -> Traffic {
    let times = || entries.iter().map(|(_, entry)| entry.time);
    let [first, last] =
        [times().min(), times().max()].map(|time| time.map_or(0, OffsetDateTime::unix_timestamp));
    let fits = |size: &i64| last / size - first / size < BUCKETS;
    let size = BUCKET_SECONDS.into_iter().find(fits).unwrap_or((last - first) / (BUCKETS - 2));
    let count = if entries.is_empty() { 0 } else { last / size - first / size + 1 };
    let (mut buckets, mut hosts) = (vec![Counts::default(); count as usize], HashMap::new());
    for (_, entry) in entries {
        let bucket = &mut buckets[(entry.time.unix_timestamp() / size - first / size) as usize];
        for counts in [bucket, hosts.entry(entry.host.as_deref().unwrap_or_default()).or_default()]
        {
            *match entry.state {
                State::Denied => &mut counts.denied,
                State::Pending | State::Succeeded => &mut counts.allowed,
                _ => &mut counts.failed,
            } += 1;
        }
    }
    let mut hosts: Vec<_> = hosts.into_iter().collect();
    hosts.sort_by_key(|(host, all)| {
        (std::cmp::Reverse(all.allowed + all.denied + all.failed), *host)
    });
    let time = |at: i64| OffsetDateTime::UNIX_EPOCH + Duration::seconds(at * size);
    Traffic {
        since: times().min(),
        bucket_seconds: size,
        buckets: (first / size..)
            .zip(buckets)
            .map(|(at, counts)| TrafficBucket { time: time(at), counts })
            .collect(),
        hosts: hosts
            .into_iter()
            .take(MAX_HOSTS)
            .map(|(host, counts)| HostTraffic { host: host.into(), counts })
            .collect(),
    }
}
