//! Turns what the journal has gathered into one commit.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use outbound_history::Moment;
use outbound_policy::config::HistoryConfig;
use serde::{Deserialize, Serialize};

use super::audit::{Link, ROW, add_to_rows};
use super::clock::{Clock, SavedClock};
use super::journal::{Gathered, Item, Line};
use crate::store::archive::{Archive, Batch, Committed, Lane, Row};

/// A commit with more lines than this has them in the audit log by container, so that its rows are few.
const GROUPED_FROM: usize = 256;

/// What the next host goes on from.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    pub clock: SavedClock,
    pub audit: Link,
    pub audit_bytes: u64,
    pub is_closed: bool,
    /// Whether every log is yet to get a gap, as the archive is new, restored or recovered.
    #[serde(default)]
    pub has_gap: bool,
}

pub(super) struct Writer {
    archive: Arc<dyn Archive>,
    head: Head,
    history: HistoryConfig,
    /// Whether the archive has an audit log.
    has_audit: bool,
    file: Option<File>,
    /// Of the last batch that was stored.
    serial: u64,
}

impl Writer {
    pub fn new(
        archive: Arc<dyn Archive>,
        head: Head,
        history: HistoryConfig,
        has_audit: bool,
        file: Option<File>,
    ) -> Self {
        let head = Head { is_closed: false, ..head };
        Self { archive, head, history, has_audit, file, serial: 0 }
    }

    /// Returns the audit log's last line.
    pub fn commit(&mut self, taken: &Gathered, clock: &Clock) -> Result<(Link, Committed)> {
        let is_shared = self.archive.is_shared();
        let (mut head, mut batch) =
            (Head { clock: clock.save(), ..self.head.clone() }, Batch::default());
        let (mut open_rows, mut lines) = (HashMap::new(), Vec::new());
        for item in &taken.items {
            match item {
                Item::Pending(line, entry) => {
                    lines.push((line, Cow::from(serde_json::to_vec(entry)?)))
                }
                Item::Settled(line, json) => {
                    lines.push((line, Cow::from(&taken.json[json.clone()])))
                }
                Item::Checkpoint(log, book, most) => {
                    batch.checkpoints.push((log, serde_json::to_vec(book)?));
                    let keeping = [
                        (false, self.history.keep_entries.get()),
                        (true, self.history.keep_denials),
                    ];
                    batch.pruned.extend(keeping.map(|(denials, keep)| {
                        (Lane { log, denials }, book.now().position, keep.min(*most))
                    }));
                }
                Item::Erase(log) => batch.erased.push(log),
                Item::Head => {}
                Item::Started => head.has_gap = false,
                Item::Close => head.is_closed = true,
            }
        }
        if lines.len() > GROUPED_FROM {
            lines.sort_by_key(|(line, _)| &*line.container);
        }
        for (Line { log, container, is_administration, is_denial, at }, json) in lines {
            if let Some(log) = log {
                add_to_log(
                    &mut batch.rows,
                    &mut open_rows,
                    Lane { log, denials: *is_denial },
                    *at,
                    &json,
                );
            }
            if self.has_audit || self.file.is_some() {
                let owner = if *is_administration { "" } else { container };
                [owner.as_bytes(), &json, b"\n"]
                    .iter()
                    .for_each(|part| batch.unchained.extend_from_slice(part));
            }
        }
        let now = clock.now_ms();
        if !is_shared {
            add_to_rows(
                &mut batch.audit,
                (&mut head.audit, &mut head.audit_bytes),
                now,
                &std::mem::take(&mut batch.unchained),
            );
        }
        let for_file = if self.has_audit { Vec::new() } else { std::mem::take(&mut batch.audit) };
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
