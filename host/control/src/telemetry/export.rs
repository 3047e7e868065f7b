//! Sends the audit log to a collector, over OTLP.
//!
//! The exporter reads stored entries at its own pace, so no request waits for it and an unreachable
//! collector costs no memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::{ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use outbound_common::random;
use outbound_history::{Entry, Kind, State};
use outbound_message::{Decoder, Request};
use outbound_policy::config::{OtlpConfig, OtlpSignal};
use outbound_policy::{Invalid, Place};
use outbound_proxy::history::LogSource;
use outbound_proxy::services::Services;
use percent_encoding::percent_decode_str;
use prost::Message;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use super::response::Outcome;
use super::spans::{SpanIds, record, spans, text};

const PROTOBUF: &str = "application/x-protobuf";
const BATCH: usize = 512;
const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 64 * 1024;
/// How many entries may wait for the collector. Older entries are dropped.
const MAX_BACKLOG: u64 = 100_000;
/// How long a stopping server waits for the last batch.
const FINAL_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Exporter {
    config: OtlpConfig,
    headers: HeaderMap,
    progress: tokio::sync::Mutex<Progress>,
    /// Whether this server has been the fleet's exporter.
    is_exporter: AtomicBool,
    pub sent: AtomicU64,
    pub dropped: AtomicU64,
}

#[derive(Default)]
struct Progress {
    /// The last line of the audit log that was sent or dropped.
    cursor: u64,
    /// Kept between attempts, so that a signal that the collector has answered is not sent again.
    batch: Option<Batch>,
    /// The time that the collector's `Retry-After` gave.
    not_before: Option<Instant>,
    last_warning: Option<Instant>,
}

struct Batch {
    /// The cursor before and after the batch.
    lines: Range<u64>,
    unsent: VecDeque<(&'static str, Bytes)>,
    entries: u64,
    rejected: u64,
}

impl Exporter {
    /// The export starts after the line `cursor`.
    pub fn new(config: &OtlpConfig, cursor: u64) -> Result<Self, Invalid> {
        let place = Place::at("otlp");
        let url = Request::new(Method::POST, &config.endpoint);
        let url = url.map_err(|problem| place.key("endpoint").invalid(&problem.message))?;
        if url.target.query().is_some() || url.target.path().ends_with("/v1/traces") {
            return Err(place
                .key("endpoint")
                .invalid("give the collector's base URL, such as http://localhost:4318"));
        } else if config.sample_percent > 100 {
            return Err(place.key("samplePercent").invalid("give a number from 0 to 100"));
        }
        let headers = config.headers_from_env.as_deref().map(headers).transpose();
        Ok(Self {
            config: config.clone(),
            headers: headers
                .map_err(|why| place.key("headersFromEnv").invalid(why))?
                .unwrap_or_default(),
            progress: Progress { cursor, ..Progress::default() }.into(),
            is_exporter: false.into(),
            sent: 0.into(),
            dropped: 0.into(),
        })
    }

    /// Runs until the future is dropped.
    pub async fn run(&self, services: &Services) {
        let mut pause = INTERVAL;
        loop {
            // The jitter keeps the servers that lost one collector from retrying together.
            let jitter = pause.mul_f64(f64::from(random::bytes::<1>()[0]) / 1024.0);
            let not_before = self.progress.lock().await.not_before;
            sleep_until(
                not_before.unwrap_or_else(Instant::now).max(Instant::now() + pause - jitter),
            )
            .await;
            pause = match self.catch_up(services).await {
                Ok(()) => INTERVAL,
                Err(why) => {
                    if pause == INTERVAL {
                        warn!("cannot export to otlp.endpoint, and will try again: {why}");
                    }
                    MAX_BACKOFF.min(2 * pause)
                }
            };
        }
    }

    /// Exports the remaining entries. Call it after the journal has been closed.
    pub async fn finish(&self, services: &Services) {
        // In a fleet, the second round stores the cursor that the first reached.
        let rounds = async {
            self.catch_up(services).await?;
            self.catch_up(services).await
        };
        let _ = timeout(FINAL_EXPORT_TIMEOUT, rounds).await;
    }

    async fn catch_up(&self, services: &Services) -> Result<(), String> {
        let source = LogSource::Audit(services.journal.clone());
        let progress = &mut *self.progress.lock().await;
        if progress.not_before.is_some_and(|time| time > Instant::now()) {
            return Err("it asked for a pause".to_owned());
        }
        if let Some(database) = services.fleet_database() {
            let own = Some(progress.cursor).filter(|_| self.is_exporter.load(Relaxed));
            let claimed = database.claim_audit_export(own, progress.cursor).await;
            let Some(reached) = claimed.map_err(|error| error.to_string())? else { return Ok(()) };
            progress.cursor = reached;
            self.is_exporter.store(true, Relaxed);
        }
        let end = source.end().await.map_err(|error| error.to_string())?;
        let start = end.saturating_sub(MAX_BACKLOG).max(progress.cursor);
        self.dropped.fetch_add(start - progress.cursor, Relaxed);
        progress.cursor = start;
        progress.batch.take_if(|batch| batch.lines.start != start);
        self.send_batch(services, progress).await?;
        loop {
            let is_exported = |entry: &Entry| {
                entry.state != State::Pending
                    && (entry.kind != Kind::Policy || entry.change.is_some())
            };
            let page = source.page(progress.cursor, end, BATCH, is_exported).await;
            let page = page.map_err(|error| error.to_string())?;
            let (config, entries) = (self.config.clone(), page.entries.len() as u64);
            let encoding = tokio::task::spawn_blocking(move || encode(&config, &page.entries));
            let unsent = encoding.await.map_err(|error| error.to_string())?;
            progress.batch =
                Some(Batch { lines: progress.cursor..page.cursor, unsent, entries, rejected: 0 });
            self.send_batch(services, progress).await?;
            if !page.has_more {
                return Ok(());
            }
        }
    }

    /// Sends what is left of the current batch, if there is one.
    async fn send_batch(&self, services: &Services, progress: &mut Progress) -> Result<(), String> {
        let Some(batch) = &mut progress.batch else { return Ok(()) };
        while let Some((signal, body)) = batch.unsent.front().cloned() {
            let (rejected, message) = match self.post(services, signal, body).await {
                Outcome::Done { rejected, message } => (rejected, message),
                Outcome::Retry { after, why } => {
                    progress.not_before = after.map(|wait| Instant::now() + wait);
                    return Err(why);
                }
            };
            batch.unsent.pop_front();
            // The collector counts spans or log records, and does not say which entries they are of.
            batch.rejected = batch.rejected.max(rejected.min(batch.entries));
            let is_due = progress.last_warning.is_none_or(|time| time.elapsed() > WARNING_INTERVAL);
            if is_due && (rejected > 0 || !message.is_empty()) {
                progress.last_warning = Some(Instant::now());
                match rejected {
                    0 => warn!("otlp.endpoint accepts {signal}, with a warning: {message}"),
                    u64::MAX => {
                        warn!("otlp.endpoint refuses {signal}, so they are dropped: {message}")
                    }
                    _ => warn!("otlp.endpoint rejected {rejected} items of {signal}: {message}"),
                }
            }
        }
        self.sent.fetch_add(batch.entries - batch.rejected, Relaxed);
        self.dropped.fetch_add(batch.rejected, Relaxed);
        progress.cursor = batch.lines.end;
        progress.batch = None;
        Ok(())
    }

    async fn post(&self, services: &Services, signal: &str, body: Bytes) -> Outcome {
        let url = format!("{}/v1/{signal}", self.config.endpoint.trim_end_matches('/'));
        let posting = async {
            let mut request = Request::post(&url, PROTOBUF, body)?;
            request.headers.insert(ACCEPT, HeaderValue::from_static(PROTOBUF));
            request.headers.extend(self.headers.clone());
            services.upstream.send_unguarded(request).await
        };
        let retry = |why: &str| Outcome::Retry { after: None, why: why.to_owned() };
        let (head, mut body) = match timeout(TIMEOUT, posting).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(problem)) => return retry(&problem.message),
            Err(_) => return retry("it did not answer in time"),
        };
        // If the body is lost, the status still holds.
        let body = timeout(TIMEOUT, body.peek(MAX_RESPONSE_BYTES, Decoder::default())).await;
        let body = body.ok().and_then(Result::ok).map(|body| body.bytes).unwrap_or_default();
        Outcome::of(head.status, &head.headers, &body).masked(&self.headers)
    }
}

/// Returns the last segment of the URL path, and the body, for each signal that has data.
fn encode(config: &OtlpConfig, entries: &[(u64, Entry)]) -> VecDeque<(&'static str, Bytes)> {
    let (mut traces, mut logs) = (Vec::new(), Vec::new());
    for (_, entry) in entries {
        let ids = SpanIds::of(entry);
        if entry.state == State::Succeeded
            && entry.kind.is_operation()
            && !ids.is_sampled(config.sample_percent)
        {
            continue;
        }
        let ids = Some(&ids)
            .filter(|_| entry.kind.is_operation() && config.signals.contains(&OtlpSignal::Traces));
        traces.extend(ids.iter().flat_map(|ids| spans(entry, ids)));
        logs.extend(config.signals.contains(&OtlpSignal::Logs).then(|| record(entry, ids)));
    }
    let (version, machine) = (env!("CARGO_PKG_VERSION"), rustix::system::uname());
    let attributes = [
        text("service.name", Some(&config.service_name)),
        text("service.version", Some(version)),
        text("host.name", machine.nodename().to_str().ok()),
    ];
    let attributes = attributes.into_iter().flatten().collect();
    let resource = Some(Resource { attributes, ..Default::default() });
    let (name, version) = ("outbound".to_owned(), version.to_owned());
    let scope = Some(InstrumentationScope { name, version, ..Default::default() });
    let mut bodies = VecDeque::new();
    if !traces.is_empty() {
        let (resource, scope) = (resource.clone(), scope.clone());
        let scope_spans = vec![ScopeSpans { scope, spans: traces, ..Default::default() }];
        let resource_spans = vec![ResourceSpans { resource, scope_spans, ..Default::default() }];
        bodies.push_back((
            "traces",
            ExportTraceServiceRequest { resource_spans }.encode_to_vec().into(),
        ));
    }
    if !logs.is_empty() {
        let scope_logs = vec![ScopeLogs { scope, log_records: logs, ..Default::default() }];
        let resource_logs = vec![ResourceLogs { resource, scope_logs, ..Default::default() }];
        bodies
            .push_back(("logs", ExportLogsServiceRequest { resource_logs }.encode_to_vec().into()));
    }
    bodies
}

/// Parses the headers in an environment variable. Errors show neither the value nor the variable's
/// name, in case the user pasted the value in place of the name.
fn headers(variable: &str) -> Result<HeaderMap, &'static str> {
    let list = std::env::var(variable)
        .map_err(|_| "this environment variable is not set; export it first")?;
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers: Option<_> =
        list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect();
    headers.ok_or("this environment variable must hold comma-separated NAME=VALUE pairs")
}
