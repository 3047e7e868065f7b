//! Sends the audit log to a collector, over OTLP.
//!
//! It reads what has been stored, at its own pace. So no request waits for it, and a collector that is
//! away costs no memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use outbound_history::{Entry, Kind, State};
use outbound_message::Request;
use outbound_policy::config::{OtlpConfig, Signal};
use outbound_policy::{Invalid, Place};
use percent_encoding::percent_decode_str;
use prost::Message;
use tokio::time::{sleep, timeout};

use super::otlp::{Export, OfResource, OfScope, Resource, Scope, text};
use super::spans::{Ids, record, spans};
use crate::gateway::Gateway;
use crate::history::Source;
use crate::log::{self, Level};

const BATCH: usize = 512;
const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Entries that wait for a collector. Older ones are given up.
const MOST_BEHIND: u64 = 100_000;
/// How long the host's exit waits for the last batch.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Exporter {
    config: OtlpConfig,
    headers: HeaderMap,
    /// The last line of the audit log that has been dealt with.
    cursor: tokio::sync::Mutex<u64>,
    /// In a fleet: whether this host has been the one that exports.
    has_turn: AtomicBool,
    pub(super) sent: AtomicU64,
    pub(super) dropped: AtomicU64,
}

enum Failure {
    ForNow(String),
    ForGood(String),
}

impl Exporter {
    /// It starts after the line `cursor`.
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
            has_turn: false.into(),
            sent: 0.into(),
            dropped: 0.into(),
        })
    }

    /// For as long as it is polled.
    pub async fn run(gateway: Arc<Gateway>) {
        let Some(exporter) = &gateway.exporter else { return };
        let mut pause = INTERVAL;
        loop {
            sleep(pause).await;
            pause = match exporter.catch_up(&gateway).await {
                Ok(()) => INTERVAL,
                Err(why) => {
                    if pause == INTERVAL {
                        log::line(
                            Level::Warn,
                            format_args!(
                                "cannot export to otlp.endpoint, and will try again: {why}"
                            ),
                        );
                    }
                    LONGEST_PAUSE.min(2 * pause)
                }
            };
        }
    }

    /// For after the journal has been closed.
    pub async fn finish(gateway: &Arc<Gateway>) {
        if let Some(exporter) = &gateway.exporter {
            // In a fleet, the second round stores how far the first has come.
            let rounds = async {
                exporter.catch_up(gateway).await?;
                exporter.catch_up(gateway).await
            };
            let _ = timeout(FAREWELL, rounds).await;
        }
    }

    async fn catch_up(&self, gateway: &Arc<Gateway>) -> Result<(), String> {
        let (source, mut cursor) =
            (Source::Audit(gateway.journal.clone()), self.cursor.lock().await);
        if let Some(fleet) = &gateway.fleet {
            let turn = fleet
                .database
                .export_from(Some(*cursor).filter(|_| self.has_turn.load(Relaxed)), *cursor)
                .await;
            let Some(reached) = turn.map_err(|error| error.to_string())? else { return Ok(()) };
            *cursor = reached;
            self.has_turn.store(true, Relaxed);
        }
        let end = source.end().await.map_err(|error| error.to_string())?;
        let start = end.saturating_sub(MOST_BEHIND).max(*cursor);
        self.dropped.fetch_add(start - *cursor, Relaxed);
        *cursor = start;
        loop {
            let is_news = |entry: &Entry| {
                entry.state != State::Pending
                    && (entry.kind != Kind::Policy || entry.change.is_some())
            };
            let page = source
                .page(*cursor, end, BATCH, is_news)
                .await
                .map_err(|error| error.to_string())?;
            let (config, count) = (self.config.clone(), page.entries.len() as u64);
            let encoding = tokio::task::spawn_blocking(move || encode(&config, &page.entries));
            let mut outcome = &self.sent;
            for (path, body) in encoding.await.map_err(|error| error.to_string())? {
                match self.post(gateway, path, body).await {
                    Ok(()) => {}
                    Err(Failure::ForNow(why)) => return Err(why),
                    Err(Failure::ForGood(why)) => {
                        if self.dropped.load(Relaxed) == 0 {
                            log::line(
                                Level::Warn,
                                format_args!(
                                    "otlp.endpoint refuses {path}, so they are dropped: {why}"
                                ),
                            );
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

    async fn post(&self, gateway: &Gateway, path: &str, body: Vec<u8>) -> Result<(), Failure> {
        let url = format!("{}/v1/{path}", self.config.endpoint.trim_end_matches('/'));
        let posting = async {
            let mut request = Request::post(&url, "application/x-protobuf", body.into())?;
            request.headers.extend(self.headers.clone());
            gateway.upstream.send_unguarded(request).await
        };
        match timeout(TIMEOUT, posting).await.map(|sent| sent.map(|response| response.status())) {
            Ok(Ok(status)) if status.is_success() => Ok(()),
            Ok(Ok(status)) if matches!(status.as_u16(), 429 | 502..=504) => {
                Err(Failure::ForNow(format!("it answered {status}")))
            }
            Ok(Ok(status)) => Err(Failure::ForGood(format!("it answered {status}"))),
            Ok(Err(problem)) => Err(Failure::ForNow(problem.message.clone())),
            Err(_) => Err(Failure::ForNow("it did not answer in time".to_owned())),
        }
    }
}

/// The body for each signal that has something to say, with the last segment of its path.
fn encode(config: &OtlpConfig, entries: &[(u64, Entry)]) -> Vec<(&'static str, Vec<u8>)> {
    let (mut traces, mut logs) = (Vec::new(), Vec::new());
    for (_, entry) in entries {
        let ids = Ids::of(entry);
        if entry.state == State::Succeeded
            && entry.kind.is_operation()
            && !ids.is_within(config.sample_percent)
        {
            continue;
        }
        let ids = Some(&ids)
            .filter(|_| entry.kind.is_operation() && config.signals.contains(&Signal::Traces));
        traces
            .extend(ids.iter().flat_map(|ids| spans(entry, ids)).map(|span| span.encode_to_vec()));
        logs.extend(
            config.signals.contains(&Signal::Logs).then(|| record(entry, ids).encode_to_vec()),
        );
    }
    let (version, host) = (env!("CARGO_PKG_VERSION"), rustix::system::uname());
    let export = |items| {
        let attributes = [
            text("service.name", Some(&config.service_name)),
            text("service.version", Some(version)),
            text("host.name", host.nodename().to_str().ok()),
        ];
        let resource = Resource { attributes: attributes.into_iter().flatten().collect() };
        let scope = Scope { name: "outbound".to_owned(), version: version.to_owned() };
        Export { of_resource: OfResource { resource, of_scope: OfScope { scope, items } } }
            .encode_to_vec()
    };
    let all =
        [("traces", traces), ("logs", logs)].into_iter().filter(|(_, items)| !items.is_empty());
    all.map(|(path, items)| (path, export(items))).collect()
}

/// Its value is never shown, and neither is a name that may be a value which was pasted in its place.
fn headers(variable: &str) -> Result<HeaderMap, &'static str> {
    let list = std::env::var(variable)
        .map_err(|_| "the variable that it names is not set; export it first")?;
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers: Option<_> =
        list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect();
    headers.ok_or("the variable that it names must hold NAME=VALUE, with commas between")
}
