//! Lists the requests in a job's history that a caller must reconcile before it retries the job.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbound_history::{Entry, Kind, State};
use outbound_proxy::container::Container;
use outbound_proxy::history::LogSource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

const MAX_LISTED: usize = 1000;
/// How long to wait for the outcomes of requests that were open when the job ended.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const SETTLE_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobRequests")]
pub struct Requests {
    /// The requests that may have been sent, but got no response.
    pub unknown: Vec<Request>,
    /// The requests that got a response and may have changed something: all except GET, HEAD and
    /// OPTIONS. WebSockets are included.
    pub written: Vec<Request>,
    /// If false, either list may be missing requests.
    pub complete: bool,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobRequest")]
pub struct Request {
    /// The request's ID in the audit log.
    pub id: String,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    pub time: OffsetDateTime,
    pub method: String,
    /// The URL without its query. For a tunnel, the host and port.
    pub url: String,
    pub status: Option<u16>,
}

/// Stops the container's traffic first, so that the lists are final.
pub async fn list(container: &Container) -> Result<Requests> {
    container.finish().await;
    let start = Instant::now();
    while container.history.lock().await.index.admitted().next().is_some()
        && start.elapsed() < SETTLE_TIMEOUT
    {
        tokio::time::sleep(SETTLE_POLL_INTERVAL).await;
    }
    // Flush first, because a page contains only stored entries.
    let is_stored = container.services.journal.flush().await.is_ok();
    let source = LogSource::Log(container.history.clone());
    let mut requests =
        Requests { complete: is_stored && !source.is_pruned().await?, ..Requests::default() };
    let mut after = 0;
    loop {
        let page = source
            .page(after, u64::MAX, MAX_LISTED, |entry: &Entry| {
                is_unknown(entry) || is_written(entry)
            })
            .await?;
        for (_, entry) in page.entries {
            let list =
                if is_unknown(&entry) { &mut requests.unknown } else { &mut requests.written };
            match entry.kind == Kind::Gap || list.len() == MAX_LISTED {
                true => requests.complete = false,
                false => list.push(Request::of(entry)),
            }
        }
        if !page.has_more {
            return Ok(requests);
        }
        after = page.cursor;
    }
}

fn is_unknown(entry: &Entry) -> bool {
    matches!(entry.state, State::Unknown | State::Pending)
        && (entry.host.is_some() || entry.kind == Kind::Gap)
}

fn is_written(entry: &Entry) -> bool {
    let only_reads = entry.kind != Kind::WebSocket
        && entry
            .method
            .as_deref()
            .is_some_and(|method| ["GET", "HEAD", "OPTIONS"].contains(&method));
    matches!(entry.state, State::Succeeded | State::Failed) && entry.host.is_some() && !only_reads
}

impl Request {
    fn of(entry: Entry) -> Self {
        let (host, port) = (entry.host.unwrap_or_default(), entry.port.unwrap_or_default());
        let path = entry.path.unwrap_or_default();
        let url = match (entry.scheme.as_deref(), port) {
            (None, _) => format!("{host}:{port}"),
            (Some(scheme @ "http"), 80) | (Some(scheme @ "https"), 443) => {
                format!("{scheme}://{host}{path}")
            }
            (Some(scheme), _) => format!("{scheme}://{host}:{port}{path}"),
        };
        Self {
            id: entry.id,
            time: entry.time,
            method: entry.method.unwrap_or_default(),
            url,
            status: entry.status,
        }
    }
}
