//! The history in `history.db`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, params};

use super::file::{Formats, SqliteFile, add_stamp, connect};
use super::unsigned;
use crate::archive::{Archive, AuditIndexRow, Batch, Committed, LogPart, LogRow, LogSize};
use crate::audit::AuditRow;
use crate::compression::{compress, decompress};
use crate::signed;

const FORMATS: Formats = Formats { first: 1, migrations: &["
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
", add_stamp!())] };

pub struct SqliteArchive {
    pub(crate) file: Arc<SqliteFile>,
    /// A separate connection, so that a long read does not delay writes.
    reader: Option<Arc<Mutex<Connection>>>,
}

/// SQL for the number of entries ever written to a log part.
const PART_LENGTH: &str = "coalesce((SELECT before + count FROM entries WHERE log = ?1 AND denials = ?2 ORDER BY position DESC LIMIT 1), 0)";

impl SqliteArchive {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = SqliteFile::open(path, FORMATS)?;
        // Every commit rewrites the same few pages. A longer write-ahead log copies them into the file less often.
        file.configure("PRAGMA secure_delete = OFF; PRAGMA wal_autocheckpoint = 4000")?;
        Ok(Self { file: file.into(), reader: Some(Arc::new(connect(path)?.into())) })
    }

    /// An archive that is deleted when the process exits.
    pub fn temporary() -> Result<Self> {
        Ok(Self { file: SqliteFile::open(Path::new(""), FORMATS)?.into(), reader: None })
    }

    /// Makes the next startup record a gap in every container's log.
    pub(crate) async fn mark_gap(&self) -> Result<()> {
        let sql = "UPDATE head SET value = json_set(CAST(value AS TEXT), '$.hasGap', json('true'))";
        self.file.write(|transaction| Ok(transaction.execute_batch(sql)?)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        sql: &'static str,
        values: impl rusqlite::Params + Send + 'static,
        row: fn(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let select = move |connection: &Connection| {
            connection.prepare_cached(sql)?.query_and_then(values, row)?.collect()
        };
        let Some(reader) = self.reader.clone() else { return self.file.read(select).await };
        self.file
            .blocking(move |file| file.check_readable().and_then(|()| select(&reader.lock())))
            .await
    }

    fn write_batch(transaction: &Transaction<'_>, batch: &Batch) -> Result<Committed> {
        let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
            transaction.prepare_cached(sql)?.execute(values)
        };
        run("INSERT OR REPLACE INTO head VALUES (0, ?)", params![batch.head])?;
        let insert =
            format!("INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3, {PART_LENGTH}, ?4, ?5)");
        for LogRow { part, position, count, lines } in &batch.rows {
            run(
                &insert,
                params![part.log, part.denials, signed(*position), count, compress(lines)],
            )?;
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
                params![signed(*sequence), signed(*clock_ms), signed(*bytes), compress(lines)],
            )?;
        }
        for (log, value) in &batch.checkpoints {
            run("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", params![log, value])?;
        }
        for (part, position, keep) in &batch.pruned {
            let prune = format!(
                "DELETE FROM entries WHERE log = ?1 AND denials = ?2 AND position <= ?3 AND position < (
                    SELECT position FROM entries WHERE log = ?1 AND denials = ?2 AND before + count > {PART_LENGTH} - ?4
                    ORDER BY position LIMIT 1)"
            );
            run(&prune, params![part.log, part.denials, signed(*position), keep.max(&1)])?;
        }
        for log in &batch.erased {
            run("DELETE FROM entries WHERE log = ?", params![log])?;
            run("DELETE FROM checkpoints WHERE log = ?", params![log])?;
        }
        Ok(Committed::Complete)
    }
}

#[async_trait]
impl Archive for SqliteArchive {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Committed> {
        self.file.write(move |transaction| Self::write_batch(transaction, &batch)).await
    }

    async fn head(&self) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT CAST(value AS BLOB) FROM head";
        Ok(self.read(sql, (), |row| Ok(row.get(0)?)).await?.pop())
    }

    async fn logs(&self) -> Result<Vec<String>> {
        self.read("SELECT DISTINCT log FROM entries", (), |row| Ok(row.get(0)?)).await
    }

    async fn checkpoint(&self, log: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT CAST(value AS BLOB) FROM checkpoints WHERE log = ?";
        Ok(self.read(sql, [log.to_owned()], |row| Ok(row.get(0)?)).await?.pop())
    }

    async fn rows(&self, part: &LogPart, position: u64) -> Result<Vec<(u64, u64, Vec<u8>)>> {
        let sql = "SELECT position, before, CAST(lines AS BLOB) FROM entries WHERE log = ? AND denials = ? AND position > ? ORDER BY position LIMIT 16";
        let values = (part.log.clone(), part.denials, signed(position));
        self.read(sql, values, |row| {
            Ok((unsigned(row, 0)?, unsigned(row, 1)?, decompress(row.get(2)?)?))
        })
        .await
    }

    async fn audit(&self, sequence: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql = "SELECT sequence, CAST(lines AS BLOB) FROM audit WHERE sequence > ? ORDER BY sequence LIMIT 16";
        self.read(sql, [signed(sequence)], |row| Ok((unsigned(row, 0)?, decompress(row.get(1)?)?)))
            .await
    }

    async fn audit_index(&self, sequence: u64) -> Result<Vec<AuditIndexRow>> {
        let sql = "SELECT sequence, first, clock_ms, size, owner FROM audit_index WHERE sequence > ? ORDER BY sequence LIMIT 1024";
        self.read(sql, [signed(sequence)], |row| {
            Ok(AuditIndexRow {
                sequence: unsigned(row, 0)?,
                first: unsigned(row, 1)?,
                clock_ms: unsigned(row, 2)?,
                size: unsigned(row, 3)?,
                owner: row.get(4)?,
            })
        })
        .await
    }

    async fn drop_audit(&self, sequences: Vec<u64>) -> Result<()> {
        let deleting = self.file.write(move |transaction| {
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
        });
        deleting.await
    }

    async fn log_sizes(&self) -> Result<Vec<LogSize>> {
        let sql = "SELECT log, sum(count), sum(length(lines)) FROM entries GROUP BY log";
        self.read(sql, (), |row| {
            Ok(LogSize { log: row.get(0)?, entries: unsigned(row, 1)?, bytes: unsigned(row, 2)? })
        })
        .await
    }
}
