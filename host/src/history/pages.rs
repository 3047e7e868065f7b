//! Reads a container's log, or the entries of all containers, a page at a time.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use outbound_history::{Entry, State};

use super::{History, Journal};

/// Entries that one page looks at, however few of them it is after.
const SCANNED: usize = 50_000;
/// Lines of the audit log that are read at once.
const LINES: usize = 1000;

pub trait Wanted: Fn(&Entry) -> bool + Clone + Send + 'static {}

impl<F: Fn(&Entry) -> bool + Clone + Send + 'static> Wanted for F {}

/// What is read. An entry's place is its position in the first, and its line's sequence in the second.
#[derive(Clone)]
pub enum Source {
    Log(History),
    Audit(Arc<Journal>),
}

#[derive(Default)]
pub struct Page {
    /// With their places.
    pub entries: Vec<(u64, Entry)>,
    /// The last place that was looked at.
    pub cursor: u64,
    pub has_more: bool,
}

impl Source {
    /// The place of the newest entry.
    pub async fn end(&self) -> Result<u64> {
        match self {
            Self::Log(history) => Ok(history.lock().await.last_position),
            Self::Audit(journal) => Ok(journal.audit_head().await?.sequence),
        }
    }

    /// Whether any entry of a log that is no denial has been pruned.
    pub async fn is_pruned(&self) -> Result<bool> {
        let Self::Log(history) = self else { return Ok(false) };
        let log = history.lock().await;
        let (journal, Some(key)) = (log.journal.clone(), log.key.clone()) else { return Ok(false) };
        drop(log);
        let lane =
            move || journal.pruned(crate::store::archive::Lane { log: &key, denials: false });
        Ok(tokio::task::spawn_blocking(lane).await??.is_some())
    }

    /// The entries after one place and up to another. Of an operation that has been settled, a log has
    /// only its outcome.
    pub async fn page(
        &self,
        after: u64,
        until: u64,
        limit: usize,
        wanted: impl Wanted,
    ) -> Result<Page> {
        let until = until.min(self.end().await?);
        let nothing = Page { cursor: after, ..Page::default() };
        if until <= after {
            return Ok(nothing);
        }
        let reading = match self.clone() {
            Self::Log(history) => {
                let log = history.lock().await;
                anyhow::ensure!(!log.is_sealed, "the container has moved to another host");
                let (journal, Some(key)) = (log.journal.clone(), log.key.clone()) else {
                    return Ok(nothing);
                };
                let pending: HashSet<_> = log.book.admitted().map(|entry| entry.position).collect();
                drop(log);
                // While nothing can be written, what has been can still be read.
                let _ = journal.flush().await;
                tokio::task::spawn_blocking(move || {
                    let all = journal
                        .entries(&key, after)
                        .map(|entry| entry.map(|entry| (entry.position, entry)));
                    nothing.fill(all, until, limit, |entry| {
                        (entry.state != State::Pending || pending.contains(&entry.position))
                            && wanted(entry)
                    })
                })
            }
            Self::Audit(journal) => tokio::task::spawn_blocking(move || {
                nothing.fill(audited(&journal, after), until, limit, wanted)
            }),
        };
        reading.await?
    }

    /// The last `count` up to a place, as far back as a page looks.
    pub async fn newest(&self, until: u64, count: usize, wanted: impl Wanted) -> Result<Page> {
        // An operation takes up to four positions.
        let spread = if matches!(self, Self::Log(_)) { 4 } else { 1 };
        let until = until.min(self.end().await?);
        let floor = until.saturating_sub(spread * SCANNED as u64);
        let (mut entries, mut end, mut step) = (Vec::new(), until, spread * count as u64);
        while end > floor && entries.len() < count {
            let start = end.saturating_sub(step).max(floor);
            entries.splice(..0, self.page(start, end, usize::MAX, wanted.clone()).await?.entries);
            (end, step) = (start, (4 * step).min(SCANNED as u64));
        }
        entries.drain(..entries.len().saturating_sub(count));
        Ok(Page { entries, cursor: until, has_more: false })
    }
}

impl Page {
    fn fill(
        mut self,
        all: impl Iterator<Item = Result<(u64, Entry)>>,
        until: u64,
        limit: usize,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Self> {
        for (scanned, found) in all.enumerate() {
            let (place, entry) = found?;
            self.has_more = place <= until && (self.entries.len() == limit || scanned == SCANNED);
            if self.has_more || place > until {
                break;
            }
            self.cursor = place;
            if wanted(&entry) {
                self.entries.push((place, entry));
            }
        }
        Ok(self)
    }
}

fn audited(journal: &Journal, mut after: u64) -> impl Iterator<Item = Result<(u64, Entry)>> {
    #[derive(serde::Deserialize)]
    struct Line {
        sequence: u64,
        entry: Entry,
    }
    let mut ahead = Vec::new().into_iter();
    std::iter::from_fn(move || {
        if ahead.len() == 0 {
            match journal.audit_lines(after, LINES) {
                Ok((lines, last)) => (ahead, after) = (lines.into_iter(), last),
                Err(error) => return Some(Err(error)),
            }
        }
        let line =
            serde_json::from_str(&ahead.next()?).context("a line of the audit log is damaged");
        Some(line.map(|Line { sequence, entry }| (sequence, entry)))
    })
}
