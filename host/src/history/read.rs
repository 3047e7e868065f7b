//! Reads logs back from the archive. It all blocks.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use outbound_history::{Entry, Moment};

use super::Journal;
use crate::store::archive::{Archive, Lane};

const DAMAGED: &str = "an entry of the history is damaged; restore a backup";

/// The entries of one lane, a few rows at a time.
struct Reader<'a> {
    archive: &'a dyn Archive,
    lane: Lane<'a>,
    after: u64,
    ahead: VecDeque<Entry>,
    has_ended: bool,
}

impl Journal {
    /// Those of `log` after `position`, in order.
    pub(super) fn entries<'a>(
        &'a self,
        log: &'a str,
        position: u64,
    ) -> impl Iterator<Item = Result<Entry>> + 'a {
        let reader = |archive, denials| Reader {
            archive,
            lane: Lane { log, denials },
            after: position,
            ahead: VecDeque::new(),
            has_ended: false,
        };
        let mut lanes =
            self.archive.as_deref().map(|archive| [reader(archive, false), reader(archive, true)]);
        std::iter::from_fn(move || {
            let lanes = lanes.as_mut()?;
            if let Err(error) = lanes.iter_mut().try_for_each(Reader::fill) {
                return Some(Err(error));
            }
            let first = lanes
                .iter_mut()
                .min_by_key(|lane| lane.ahead.front().map_or(u64::MAX, |entry| entry.position));
            first?.ahead.pop_front().map(Ok)
        })
    }

    /// Up to when entries have been pruned from a lane, if any have.
    pub(super) fn pruned(&self, lane: Lane<'_>) -> Result<Option<Moment>> {
        let rows = self
            .archive
            .as_ref()
            .map(|archive| archive.rows(lane, 0))
            .transpose()?
            .unwrap_or_default();
        let Some((_, 1.., lines)) = rows.first() else { return Ok(None) };
        Ok(parse(lines).next().transpose()?.map(|first| first.moment()))
    }

    /// Up to `limit` lines of the audit log after `sequence`, and the sequence of the last of them.
    pub fn audit_lines(&self, mut sequence: u64, limit: usize) -> Result<(Vec<String>, u64)> {
        let mut found = Vec::new();
        while let Some(archive) = self.archive.as_ref().filter(|_| found.len() < limit) {
            let rows = archive.audit(sequence)?;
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
                // A row that has been emptied must not be read for ever.
                sequence = if found.len() < limit { last } else { sequence };
            }
        }
        Ok((found, sequence))
    }
}

impl Reader<'_> {
    fn fill(&mut self) -> Result<()> {
        if self.ahead.is_empty() && !self.has_ended {
            for (position, _, lines) in self.archive.rows(self.lane, self.after)? {
                for entry in parse(&lines) {
                    self.ahead.extend(Some(entry?).filter(|entry| entry.position > self.after));
                }
                self.after = position;
            }
            self.has_ended = self.ahead.is_empty();
        }
        Ok(())
    }
}

fn parse(lines: &[u8]) -> impl Iterator<Item = Result<Entry>> {
    let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| serde_json::from_slice(line).context(DAMAGED))
}
