//! Sends the audit log to a collector, over OTLP.
//!
//! The exporter reads stored entries at its own pace, so no request waits for it and an unreachable
//! collector costs no memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::{ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use outbound_history::{Entry, Kind, State};
use outbound_message::Request;
use outbound_policy::config::{OtlpConfig, OtlpSignal};
use outbound_policy::{Invalid, Place};
use outbound_proxy::history::LogSource;
use outbound_proxy::services::Services;
use percent_encoding::percent_decode_str;
use prost::Message;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::spans::{SpanIds, record, spans, text};

const BATCH: usize = 512;
const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How many entries may wait for the collector. Older entries are dropped.
const MAX_BACKLOG: u64 = 100_000;
/// How long a stopping server waits for the last batch.
const FINAL_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Exporter {
    config: OtlpConfig,
    headers: HeaderMap,
    /// The last line of the audit log that was sent or dropped.
    cursor: tokio::sync::Mutex<u64>,
    /// Whether this server has been the fleet's exporter.
    is_exporter: AtomicBool,
    pub sent: AtomicU64,
    pub dropped: AtomicU64,
}

enum ExportError {
    Temporary(String),
    Permanent(String),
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
            cursor: cursor.into(),
            is_exporter: false.into(),
            sent: 0.into(),
            dropped: 0.into(),
        })
    }

    /// Runs until the future is dropped.
    pub async fn run(&self, services: &Services) {
        let mut pause = INTERVAL;
        loop {
            sleep(pause).await;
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
        let (source, mut cursor) =
            (LogSource::Audit(services.journal.clone()), self.cursor.lock().await);
        if let Some(database) = services.fleet_database() {
            let claimed = database
                .claim_audit_export(
                    Some(*cursor).filter(|_| self.is_exporter.load(Relaxed)),
                    *cursor,
                )
                .await;
            let Some(reached) = claimed.map_err(|error| error.to_string())? else { return Ok(()) };
            *cursor = reached;
            self.is_exporter.store(true, Relaxed);
        }
        let end = source.end().await.map_err(|error| error.to_string())?;
        let start = end.saturating_sub(MAX_BACKLOG).max(*cursor);
        self.dropped.fetch_add(start - *cursor, Relaxed);
        *cursor = start;
        loop {
            let is_exported = |entry: &Entry| {
                entry.state != State::Pending
                    && (entry.kind != Kind::Policy || entry.change.is_some())
            };
            let page = source
                .page(*cursor, end, BATCH, is_exported)
                .await
                .map_err(|error| error.to_string())?;
            let (config, count) = (self.config.clone(), page.entries.len() as u64);
            let encoding = tokio::task::spawn_blocking(move || encode(&config, &page.entries));
            let mut outcome = &self.sent;
            for (path, body) in encoding.await.map_err(|error| error.to_string())? {
                match self.post(services, path, body).await {
                    Ok(()) => {}
                    Err(ExportError::Temporary(why)) => return Err(why),
                    Err(ExportError::Permanent(why)) => {
                        if self.dropped.load(Relaxed) == 0 {
                            warn!("otlp.endpoint refuses {path}, so they are dropped: {why}");
                        }
                        outcome = &self.dropped;
                    }
                }
            }
            outcome.fetch_add(count, Relaxed);
            *cursor = page.cursor;
            if !page.has_more {
                return Ok(());
            }
        }
    }

    async fn post(
        &self,
        services: &Services,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(), ExportError> {
        let url = format!("{}/v1/{path}", self.config.endpoint.trim_end_matches('/'));
        let posting = async {
            let mut request = Request::post(&url, "application/x-protobuf", body.into())?;
            request.headers.extend(self.headers.clone());
            services.upstream.send_unguarded(request).await
        };
        match timeout(TIMEOUT, posting).await.map(|sent| sent.map(|response| response.status())) {
            Ok(Ok(status)) if status.is_success() => Ok(()),
            Ok(Ok(status)) if matches!(status.as_u16(), 429 | 502..=504) => {
                Err(ExportError::Temporary(format!("it answered {status}")))
            }
            Ok(Ok(status)) => Err(ExportError::Permanent(format!("it answered {status}"))),
            Ok(Err(problem)) => Err(ExportError::Temporary(problem.message.clone())),
            Err(_) => Err(ExportError::Temporary("it did not answer in time".to_owned())),
        }
    }
}

/// Returns the last segment of the URL path, and the body, for each signal that has data.
fn encode(config: &OtlpConfig, entries: &[(u64, Entry)]) -> Vec<(&'static str, Vec<u8>)> {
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
    let mut bodies = Vec::new();
    if !traces.is_empty() {
        let (resource, scope) = (resource.clone(), scope.clone());
        let scope_spans = vec![ScopeSpans { scope, spans: traces, ..Default::default() }];
        let resource_spans = vec![ResourceSpans { resource, scope_spans, ..Default::default() }];
        bodies.push(("traces", ExportTraceServiceRequest { resource_spans }.encode_to_vec()));
    }
    if !logs.is_empty() {
        let scope_logs = vec![ScopeLogs { scope, log_records: logs, ..Default::default() }];
        let resource_logs = vec![ResourceLogs { resource, scope_logs, ..Default::default() }];
        bodies.push(("logs", ExportLogsServiceRequest { resource_logs }.encode_to_vec()));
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
