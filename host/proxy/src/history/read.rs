//! Reads logs back from the archive.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use outbound_history::{Entry, Moment};
use outbound_store::archive::{Archive, LogPart};

use super::Journal;

const CORRUPT: &str = "an entry of the history is corrupt; restore a backup";

/// The entries of one log, in order.
pub(super) struct Entries(Vec<PartReader>);

/// The entries of one part of a log, a few rows at a time.
struct PartReader {
    archive: Arc<dyn Archive>,
    part: LogPart,
    after: u64,
    ahead: VecDeque<Entry>,
    has_ended: bool,
}

impl Journal {
    /// The entries of `log` after `position`.
    pub(super) fn entries(&self, log: Arc<str>, position: u64) -> Entries {
        let readers = |archive: &Arc<dyn Archive>| {
            [false, true].map(|denials| PartReader {
                archive: archive.clone(),
                part: LogPart { log: log.clone(), denials },
                after: position,
                ahead: VecDeque::new(),
                has_ended: false,
            })
        };
        Entries(self.archive.iter().flat_map(readers).collect())
    }

    /// The denials of `log`, which are stored apart from its other entries.
    pub(super) fn denials(&self, log: Arc<str>) -> Entries {
        let Entries(mut readers) = self.entries(log, 0);
        readers.retain(|reader| reader.part.denials);
        Entries(readers)
    }

    /// The moment up to which a log's denials, or its other entries, have been pruned. `None` if none have been.
    pub(super) async fn pruned(&self, log: &Arc<str>, denials: bool) -> Result<Option<Moment>> {
        let Some(archive) = &self.archive else { return Ok(None) };
        let rows = archive.rows(&LogPart { log: log.clone(), denials }, 0).await?;
        let Some((_, 1.., lines)) = rows.first() else { return Ok(None) };
        Ok(parse(lines).next().transpose()?.map(|first| first.moment()))
    }

    /// Up to `limit` lines of the audit log after `sequence`, and the sequence of the last of them.
    pub async fn audit_lines(&self, mut sequence: u64, limit: usize) -> Result<(Vec<String>, u64)> {
        let mut found = Vec::new();
        while let Some(archive) = self.archive.as_ref().filter(|_| found.len() < limit) {
            let rows = archive.audit(sequence).await?;
            if rows.is_empty() {
                break;
            }
            for (last, lines) in rows {
                let lines = String::from_utf8_lossy(&lines);
                let first = (last + 1).saturating_sub(lines.lines().count() as u64);
                let wanted = (first..)
                    .zip(lines.lines())
                    .skip((sequence + 1).saturating_sub(first) as usize);
                for (number, line) in wanted.take(limit - found.len()) {
                    found.push(line.to_owned());
                    sequence = number;
                }
                // Skips past the row, so that an emptied row is not read forever.
                sequence = if found.len() < limit { last } else { sequence };
            }
        }
        Ok((found, sequence))
    }
}

impl Entries {
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        tokio::task::coop::consume_budget().await;
        for reader in &mut self.0 {
            reader.fill().await?;
        }
        let position = |reader: &&mut PartReader| {
            reader.ahead.front().map_or(u64::MAX, |entry| entry.position)
        };
        Ok(self.0.iter_mut().min_by_key(position).and_then(|reader| reader.ahead.pop_front()))
    }
}

impl PartReader {
    async fn fill(&mut self) -> Result<()> {
        if !self.ahead.is_empty() || self.has_ended {
            return Ok(());
        }
        let rows = self.archive.rows(&self.part, self.after).await?;
        if let Some(&(last, ..)) = rows.last() {
            // Rows can hold megabytes, which would take a request thread milliseconds to parse.
            let parsing =
                move || rows.iter().flat_map(|(_, _, lines)| parse(lines)).collect::<Result<_>>();
            self.ahead = tokio::task::spawn_blocking(parsing).await??;
            self.ahead.retain(|entry| entry.position > self.after);
            self.after = last;
        }
        self.has_ended = self.ahead.is_empty();
        Ok(())
    }
}

fn parse(lines: &[u8]) -> impl Iterator<Item = Result<Entry>> {
    let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| serde_json::from_slice(line).context(CORRUPT))
}
