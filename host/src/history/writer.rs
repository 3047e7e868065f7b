//! Turns what the journal has gathered into one commit.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use outbound_history::Moment;
use outbound_policy::config::{AuditConfig, HistoryConfig};
use serde::{Deserialize, Serialize};

use super::audit::{Link, ROW, add_to_rows};
use super::clock::{Clock, SavedClock};
use super::journal::{Gathered, Item};
use crate::store::archive::{Archive, Batch, Committed, Lane, Row};

const PRUNE_AUDIT_AFTER_MS: u64 = 1000;

/// What the next host goes on from.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    pub clock: SavedClock,
    pub audit: Link,
    pub audit_bytes: u64,
    pub is_closed: bool,
}

pub(super) struct Writer {
    archive: Arc<dyn Archive>,
    head: Head,
    history: HistoryConfig,
    /// None where the archive has no audit log.
    audit: Option<AuditConfig>,
    file: Option<File>,
    pruned_audit_ms: u64,
    /// Of the last batch that was stored.
    serial: u64,
}

impl Writer {
    pub fn new(
        archive: Arc<dyn Archive>,
        head: Head,
        history: HistoryConfig,
        audit: Option<AuditConfig>,
        file: Option<File>,
    ) -> Self {
        let head = Head { is_closed: false, ..head };
        Self { archive, head, history, audit, file, pruned_audit_ms: 0, serial: 0 }
    }

    /// Returns the audit log's last line.
    pub fn commit<'a>(&mut self, taken: &'a Gathered, clock: &Clock) -> Result<(Link, Committed)> {
        let is_shared = self.archive.is_shared();
        let (mut head, mut batch) =
            (Head { clock: clock.save(), ..self.head.clone() }, Batch::default());
        let (mut open_rows, is_audited) =
            (HashMap::new(), self.audit.is_some() || self.file.is_some());
        for item in &taken.items {
            let mut add = |log: &'a Option<Arc<str>>, denials, at: Moment, json: &[u8]| {
                if let Some(log) = log {
                    add_to_log(&mut batch.rows, &mut open_rows, Lane { log, denials }, at, json);
                }
                if is_shared {
                    batch.unchained.extend_from_slice(json);
                    batch.unchained.push(b'\n');
                } else if is_audited {
                    add_to_rows(
                        &mut batch.audit,
                        (&mut head.audit, &mut head.audit_bytes),
                        at.clock_ms,
                        json,
                    );
                }
            };
            match item {
                Item::Pending(log, entry) => {
                    add(log, false, entry.moment(), &serde_json::to_vec(entry)?)
                }
                Item::Settled(line, json) => {
                    add(&line.log, line.is_denial, line.at, &taken.json[json.clone()])
                }
                Item::Checkpoint(log, book) => {
                    batch.checkpoints.push((log, serde_json::to_vec(book)?));
                    let keeping = [
                        (false, self.history.keep_entries.get()),
                        (true, self.history.keep_denials),
                    ];
                    batch.pruned.extend(
                        keeping.map(|(denials, keep)| {
                            (Lane { log, denials }, book.now().position, keep)
                        }),
                    );
                }
                Item::Erase(log) => batch.erased.push(log),
                Item::Head => {}
                Item::Close => head.is_closed = true,
            }
        }
        let for_file =
            if self.audit.is_none() { std::mem::take(&mut batch.audit) } else { Vec::new() };
        let now = clock.now_ms();
        if let Some(audit) =
            self.audit.filter(|_| now >= self.pruned_audit_ms + PRUNE_AUDIT_AFTER_MS)
        {
            let (age, bytes) = (
                u64::from(audit.keep_days.get()) * 86_400_000,
                u64::from(audit.keep_mb.get()) << 20,
            );
            batch.audit_kept = Some((now.saturating_sub(age), bytes));
            self.pruned_audit_ms = now;
        }
        batch.head = serde_json::to_vec(&head)?;
        (batch.serial, batch.clock_ms) = (self.serial + 1, now);
        let committed = self.archive.commit(&batch)?;
        self.serial += 1;
        if let Some(file) = &mut self.file
            && let Err(error) =
                for_file.iter().chain(&batch.audit).try_for_each(|row| file.write_all(&row.lines))
        {
            crate::log::line(
                crate::log::Level::Error,
                format_args!("--record: the rest is not written: {error}"),
            );
            self.file = None;
        }
        self.head = head;
        Ok((self.head.audit.clone(), committed))
    }
}

/// `open` has the place in `rows` of each lane's last one.
fn add_to_log<'a>(
    rows: &mut Vec<Row<'a>>,
    open: &mut HashMap<Lane<'a>, usize>,
    lane: Lane<'a>,
    moment: Moment,
    json: &[u8],
) {
    let mut last = rows.len().saturating_sub(1);
    let at = match rows.last().is_some_and(|row| row.lane == lane && row.lines.len() < ROW) {
        true => &mut last,
        false => open.entry(lane).or_insert(rows.len()),
    };
    if rows.get(*at).is_none_or(|row| row.lines.len() >= ROW) {
        *at = rows.len();
        rows.push(Row { lane, position: 0, count: 0, lines: Vec::new() });
    }
    let row = &mut rows[*at];
    (row.position, row.count) = (moment.position, row.count + 1);
    row.lines.extend_from_slice(json);
    row.lines.push(b'\n');
}
