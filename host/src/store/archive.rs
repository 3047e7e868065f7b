//! Where containers' logs and the audit log are kept: rows of JSON Lines, many lines to a row.

use std::path::Path;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use super::packed::{pack, unpack};
use super::sqlite::{self, signed, unsigned};
use crate::history::audit::Link;

/// A file of its own, so that no change of policy waits for a flood of entries.
pub const ARCHIVE_FILE: &str = "history.db";

/// As for the state: a released one never changes.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE head (only INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE checkpoints (log TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE entries (
        log TEXT NOT NULL, denials INTEGER NOT NULL, position INTEGER NOT NULL,
        before INTEGER NOT NULL, count INTEGER NOT NULL, lines BLOB NOT NULL);
    CREATE UNIQUE INDEX entries_in_order ON entries (log, denials, position);
    CREATE TABLE audit (
        sequence INTEGER PRIMARY KEY, clock_ms INTEGER NOT NULL, bytes INTEGER NOT NULL, lines BLOB NOT NULL);
"];

/// The seam that a database fills. Calls block.
pub trait Archive: Send + Sync {
    /// Makes all of it or none. Once it has returned it outlives a crash.
    fn commit(&self, batch: &Batch) -> Result<Committed>;
    /// Whether other hosts write to it too. It then chains the audit log itself, erases a log with its
    /// container, and has no head.
    fn is_shared(&self) -> bool {
        false
    }
    /// Where it is shared: the last line of the audit log, with all that any host has committed.
    fn shared_audit_head(&self) -> Result<Option<Link>> {
        Ok(None)
    }
    fn head(&self) -> Result<Option<Vec<u8>>>;
    fn logs(&self) -> Result<Vec<String>>;
    fn checkpoint(&self, log: &str) -> Result<Option<Vec<u8>>>;
    /// The first few rows that have an entry after `position`, each with its last position and with
    /// how many entries there have ever been before it.
    fn rows(&self, lane: Lane<'_>, position: u64) -> Result<Vec<(u64, u64, Vec<u8>)>>;
    /// The first few rows that have a line after `sequence`, each with its last sequence.
    fn audit(&self, sequence: u64) -> Result<Vec<(u64, Vec<u8>)>>;
}

/// Denials are kept apart from a log's other entries, so that a flood of them evicts nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane<'a> {
    pub log: &'a str,
    pub denials: bool,
}

#[derive(Debug, PartialEq)]
pub enum Committed {
    Whole,
    /// The host has lost its containers to others.
    WithoutLogs,
}

#[derive(Default)]
pub struct Batch<'a> {
    /// It grows from batch to batch. One that failed is tried again as it was, as it may have been made.
    pub serial: u64,
    pub clock_ms: u64,
    /// For a shared archive, in place of `audit`: entries, each with a line end.
    pub unchained: Vec<u8>,
    pub head: Vec<u8>,
    pub rows: Vec<Row<'a>>,
    pub audit: Vec<AuditRow>,
    pub checkpoints: Vec<(&'a str, Vec<u8>)>,
    /// Rows go that are up to this position, and not among so many of the lane's newest entries.
    pub pruned: Vec<(Lane<'a>, u64, u32)>,
    /// Rows of the audit log go that are older than this time, or not among so many of its last bytes.
    pub audit_kept: Option<(u64, u64)>,
    pub erased: Vec<&'a str>,
}

pub struct Row<'a> {
    pub lane: Lane<'a>,
    /// Of its last entry.
    pub position: u64,
    pub count: u32,
    pub lines: Vec<u8>,
}

/// All as of its last line. `bytes` counts all lines that there have ever been.
pub struct AuditRow {
    pub sequence: u64,
    pub clock_ms: u64,
    pub bytes: u64,
    pub lines: Vec<u8>,
}

pub struct SqliteArchive {
    writer: Mutex<Connection>,
    /// So that a long read holds up no write.
    reader: Option<Mutex<Connection>>,
}

/// How many entries a lane has ever had.
const LANE_LENGTH: &str = "coalesce((SELECT before + count FROM entries WHERE log = ?1 AND denials = ?2 ORDER BY position DESC LIMIT 1), 0)";

impl SqliteArchive {
    pub fn open(path: &Path) -> Result<Self> {
        let writer = sqlite::connect(path, MIGRATIONS)?;
        // Every commit rewrites the same few pages, which a longer log copies into the file less often.
        writer.execute_batch("PRAGMA secure_delete = OFF; PRAGMA wal_autocheckpoint = 4000")?;
        Ok(Self { writer: writer.into(), reader: Some(Connection::open(path)?.into()) })
    }

    /// One that goes with the process.
    pub fn temporary() -> Result<Self> {
        Ok(Self { writer: sqlite::connect(Path::new(""), MIGRATIONS)?.into(), reader: None })
    }

    fn read<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        row: fn(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let connection = self.reader.as_ref().unwrap_or(&self.writer).lock();
        Ok(connection.prepare_cached(sql)?.query_map(values, row)?.collect::<Result<_, _>>()?)
    }
}

impl Archive for SqliteArchive {
    fn commit(&self, batch: &Batch) -> Result<Committed> {
        let mut connection = self.writer.lock();
        let transaction = connection.transaction()?;
        let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
            transaction.prepare_cached(sql)?.execute(values)
        };
        run("INSERT OR REPLACE INTO head VALUES (0, ?)", params![batch.head])?;
        let insert =
            format!("INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3, {LANE_LENGTH}, ?4, ?5)");
        for Row { lane, position, count, lines } in &batch.rows {
            run(&insert, params![lane.log, lane.denials, signed(*position), count, pack(lines)])?;
        }
        for AuditRow { sequence, clock_ms, bytes, lines } in &batch.audit {
            run(
                "INSERT OR REPLACE INTO audit VALUES (?, ?, ?, ?)",
                params![signed(*sequence), signed(*clock_ms), signed(*bytes), pack(lines)],
            )?;
        }
        for (log, value) in &batch.checkpoints {
            run("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", params![log, value])?;
        }
        for (lane, position, keep) in &batch.pruned {
            let prune = format!(
                "DELETE FROM entries WHERE log = ?1 AND denials = ?2 AND position <= ?3 AND position < (
                    SELECT position FROM entries WHERE log = ?1 AND denials = ?2 AND before + count > {LANE_LENGTH} - ?4
                    ORDER BY position LIMIT 1)"
            );
            run(&prune, params![lane.log, lane.denials, signed(*position), keep.max(&1)])?;
        }
        if let Some((clock_ms, bytes)) = batch.audit_kept {
            let sql = "SELECT sequence FROM audit WHERE clock_ms >= ?
                AND bytes > (SELECT bytes FROM audit ORDER BY sequence DESC LIMIT 1) - ? ORDER BY sequence LIMIT 1";
            let kept = transaction
                .query_row(sql, [signed(clock_ms), signed(bytes)], |row| row.get(0))
                .optional()?;
            run("DELETE FROM audit WHERE sequence < ?", params![kept.unwrap_or(i64::MAX)])?;
        }
        for log in &batch.erased {
            run("DELETE FROM entries WHERE log = ?", params![log])?;
            run("DELETE FROM checkpoints WHERE log = ?", params![log])?;
        }
        transaction.commit()?;
        Ok(Committed::Whole)
    }

    fn head(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.read("SELECT CAST(value AS BLOB) FROM head", [], |row| row.get(0))?.pop())
    }

    fn logs(&self) -> Result<Vec<String>> {
        self.read("SELECT DISTINCT log FROM entries", [], |row| row.get(0))
    }

    fn checkpoint(&self, log: &str) -> Result<Option<Vec<u8>>> {
        Ok(self
            .read("SELECT CAST(value AS BLOB) FROM checkpoints WHERE log = ?", [log], |row| {
                row.get(0)
            })?
            .pop())
    }

    fn rows(&self, lane: Lane<'_>, position: u64) -> Result<Vec<(u64, u64, Vec<u8>)>> {
        let rows = self.read(
            "SELECT position, before, CAST(lines AS BLOB) FROM entries WHERE log = ? AND denials = ? AND position > ? ORDER BY position LIMIT 16",
            params![lane.log, lane.denials, signed(position)],
            |row| Ok((unsigned(row, 0)?, unsigned(row, 1)?, row.get(2)?)),
        )?;
        rows.into_iter().map(|(last, before, lines)| Ok((last, before, unpack(lines)?))).collect()
    }

    fn audit(&self, sequence: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql = "SELECT sequence, CAST(lines AS BLOB) FROM audit WHERE sequence > ? ORDER BY sequence LIMIT 16";
        let rows =
            self.read(sql, [signed(sequence)], |row| Ok((unsigned(row, 0)?, row.get(1)?)))?;
        rows.into_iter().map(|(last, lines)| Ok((last, unpack(lines)?))).collect()
    }
}
