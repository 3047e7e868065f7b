//! Lists, from a job's history, what a caller must reconcile before it tries again.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbound_history::{Entry, Kind, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::container::Container;
use crate::history::Source;

const MOST: usize = 1000;
/// How long the requests that were open at the end get for their outcomes.
const SETTLING: Duration = Duration::from_secs(1);
const SETTLING_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobRequests")]
pub struct Requests {
    /// They may have been sent, and no answer was seen.
    pub unknown: Vec<Request>,
    /// They were answered, and are of a kind that changes something.
    pub written: Vec<Request>,
    /// If not, there may have been more of either.
    pub complete: bool,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobRequest")]
pub struct Request {
    /// As in the audit log.
    pub id: String,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    pub time: OffsetDateTime,
    pub method: String,
    /// Without its query. Of a tunnel, the host and the port.
    pub url: String,
    pub status: Option<u16>,
}

/// Shuts the container first, so that the lists stay true.
pub async fn list(container: &Container) -> Result<Requests> {
    container.finish().await;
    let start = Instant::now();
    while container.history.lock().await.book.admitted().next().is_some()
        && start.elapsed() < SETTLING
    {
        tokio::time::sleep(SETTLING_INTERVAL).await;
    }
    // Or a page would have only what has been stored so far.
    let is_stored = container.gateway.journal.flush().await.is_ok();
    let source = Source::Log(container.history.clone());
    let mut requests =
        Requests { complete: is_stored && !source.is_pruned().await?, ..Requests::default() };
    let mut after = 0;
    loop {
        let page = source
            .page(after, u64::MAX, MOST, |entry: &Entry| is_unknown(entry) || is_written(entry))
            .await?;
        for (_, entry) in page.entries {
            let list =
                if is_unknown(&entry) { &mut requests.unknown } else { &mut requests.written };
            match entry.kind == Kind::Gap || list.len() == MOST {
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
