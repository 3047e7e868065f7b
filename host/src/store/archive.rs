//! Where containers' logs and the audit log are kept: rows of JSON Lines, many lines to a row.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, params};

use super::packed::{pack, unpack};
use super::sqlite::{signed, unsigned};
use super::sqlite_file::{SqliteFile, add_stamp, connect};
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
", concat!("
    CREATE TABLE audit_index (
        sequence INTEGER PRIMARY KEY, first INTEGER NOT NULL, clock_ms INTEGER NOT NULL, size INTEGER NOT NULL, owner TEXT NOT NULL);
    INSERT INTO audit_index SELECT sequence, lag(sequence, 1, 0) OVER earlier + 1, clock_ms,
        bytes - lag(bytes, 1, bytes) OVER earlier, '' FROM audit WINDOW earlier AS (ORDER BY sequence);
", add_stamp!())];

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
    /// The same for more rows at once, without their lines.
    fn audit_index(&self, sequence: u64) -> Result<Vec<AuditIndexRow>>;
    /// Removes the rows that end with these sequences.
    fn drop_audit(&self, sequences: &[u64]) -> Result<()>;
    fn log_sizes(&self) -> Result<Vec<LogSize>>;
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
    /// For a shared archive, in place of `audit`: entries, as `add_to_rows` takes them.
    pub unchained: Vec<u8>,
    pub head: Vec<u8>,
    pub rows: Vec<Row<'a>>,
    pub audit: Vec<AuditRow>,
    pub checkpoints: Vec<(&'a str, Vec<u8>)>,
    /// Rows go that are up to this position, and not among so many of the lane's newest entries.
    pub pruned: Vec<(Lane<'a>, u64, u32)>,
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
    /// The sequence of its first line.
    pub first: u64,
    pub clock_ms: u64,
    pub bytes: u64,
    /// The container whose share its lines count against. Empty for administration.
    pub owner: String,
    pub lines: Vec<u8>,
}

/// An [`AuditRow`], with the size of its lines in their place.
pub struct AuditIndexRow {
    pub sequence: u64,
    pub first: u64,
    pub clock_ms: u64,
    pub size: u64,
    pub owner: String,
}

pub struct LogSize {
    pub log: String,
    pub entries: u64,
    /// As they are stored.
    pub bytes: u64,
}

pub struct SqliteArchive {
    pub(super) file: Arc<SqliteFile>,
    /// So that a long read holds up no write.
    reader: Option<Mutex<Connection>>,
}

/// How many entries a lane has ever had.
const LANE_LENGTH: &str = "coalesce((SELECT before + count FROM entries WHERE log = ?1 AND denials = ?2 ORDER BY position DESC LIMIT 1), 0)";

impl SqliteArchive {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = SqliteFile::open(path, MIGRATIONS)?;
        // Every commit rewrites the same few pages, which a longer log copies into the file less often.
        file.read(|connection| {
            Ok(connection
                .execute_batch("PRAGMA secure_delete = OFF; PRAGMA wal_autocheckpoint = 4000")?)
        })?;
        Ok(Self { file: file.into(), reader: Some(connect(path)?.into()) })
    }

    /// One that goes with the process.
    pub fn temporary() -> Result<Self> {
        Ok(Self { file: SqliteFile::open(Path::new(""), MIGRATIONS)?.into(), reader: None })
    }

    /// Has the next start add a gap to every container's log.
    pub(super) fn mark_gap(&self) -> Result<()> {
        let sql = "UPDATE head SET value = json_set(CAST(value AS TEXT), '$.hasGap', json('true'))";
        self.file.write(|transaction| Ok(transaction.execute_batch(sql)?))
    }

    fn read<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        row: fn(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let select = |connection: &Connection| {
            Ok(connection.prepare_cached(sql)?.query_map(values, row)?.collect::<Result<_, _>>()?)
        };
        match &self.reader {
            Some(reader) => self.file.check_readable().and_then(|()| select(&reader.lock())),
            None => self.file.read(select),
        }
    }

    fn write_batch(transaction: &Transaction<'_>, batch: &Batch) -> Result<Committed> {
        let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
            transaction.prepare_cached(sql)?.execute(values)
        };
        run("INSERT OR REPLACE INTO head VALUES (0, ?)", params![batch.head])?;
        let insert =
            format!("INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3, {LANE_LENGTH}, ?4, ?5)");
        for Row { lane, position, count, lines } in &batch.rows {
            run(&insert, params![lane.log, lane.denials, signed(*position), count, pack(lines)])?;
        }
        for AuditRow { sequence, first, clock_ms, bytes, owner, lines } in &batch.audit {
            let indexed = params![
                signed(*sequence),
                signed(*first),
                signed(*clock_ms),
                signed(lines.len() as u64),
                owner
            ];
            run("INSERT OR REPLACE INTO audit_index VALUES (?, ?, ?, ?, ?)", indexed)?;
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
        for log in &batch.erased {
            run("DELETE FROM entries WHERE log = ?", params![log])?;
            run("DELETE FROM checkpoints WHERE log = ?", params![log])?;
        }
        Ok(Committed::Whole)
    }
}

impl Archive for SqliteArchive {
    fn commit(&self, batch: &Batch) -> Result<Committed> {
        self.file.write(|transaction| Self::write_batch(transaction, batch))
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

    fn audit_index(&self, sequence: u64) -> Result<Vec<AuditIndexRow>> {
        let sql = "SELECT sequence, first, clock_ms, size, owner FROM audit_index WHERE sequence > ? ORDER BY sequence LIMIT 1024";
        self.read(sql, [signed(sequence)], |row| {
            let [sequence, first, clock_ms, size] =
                [0, 1, 2, 3].map(|column| unsigned(row, column));
            Ok(AuditIndexRow {
                sequence: sequence?,
                first: first?,
                clock_ms: clock_ms?,
                size: size?,
                owner: row.get(4)?,
            })
        })
    }

    fn drop_audit(&self, sequences: &[u64]) -> Result<()> {
        self.file.write(|transaction| {
            for sql in [
                "DELETE FROM audit WHERE sequence = ?",
                "DELETE FROM audit_index WHERE sequence = ?",
            ] {
                let mut delete = transaction.prepare_cached(sql)?;
                sequences
                    .iter()
                    .try_for_each(|sequence| delete.execute([signed(*sequence)]).map(drop))?;
            }
            Ok(())
        })
    }

    fn log_sizes(&self) -> Result<Vec<LogSize>> {
        self.read(
            "SELECT log, sum(count), sum(length(lines)) FROM entries GROUP BY log",
            [],
            |row| {
                Ok(LogSize {
                    log: row.get(0)?,
                    entries: unsigned(row, 1)?,
                    bytes: unsigned(row, 2)?,
                })
            },
        )
    }
}
