//! The store in one SQLite file.

use std::path::Path;

use std::sync::Arc;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::sqlite_file::{SqliteFile, add_stamp, connect_without_log, version};
use super::{Store, Table, Write};

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE meta (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE containers (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE names (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE secrets (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE handlers (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE code (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE tokens (key TEXT PRIMARY KEY, value BLOB NOT NULL);
",
    "
    CREATE TABLE approvals (key TEXT PRIMARY KEY, value BLOB NOT NULL);
",
    "
    CREATE TABLE jobs (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE results (key TEXT PRIMARY KEY, value BLOB NOT NULL);
",
    concat!("CREATE TABLE restrictions (key TEXT PRIMARY KEY, value BLOB NOT NULL);", add_stamp!()),
];

pub(super) struct Sqlite(pub Arc<SqliteFile>);

impl Sqlite {
    /// The table `meta` of a file, read without touching it or its log. [`flush`](Self::flush) puts
    /// there all that this needs.
    pub(super) fn peek(path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        if !path.exists() {
            return Ok(Vec::new());
        }
        let connection = connect_without_log(path)?;
        let found = version(&connection);
        anyhow::ensure!(
            !found.as_ref().is_err_and(
                |error| error.sqlite_error_code() == Some(rusqlite::ErrorCode::NotADatabase)
            ),
            "it is not a database; put the right file back, or restore a backup with `outbound state restore`"
        );
        let meta = found.map_err(Into::into).and_then(|version| {
            super::check_format(version, MIGRATIONS.len())?;
            if version == 0 { Ok(Vec::new()) } else { read_table(&connection, Table::Meta) }
        });
        // After a crash in a checkpoint, only the log makes the file whole.
        meta.or_else(|error| {
            if super::sqlite_file::is_corrupt(&error) { Ok(Vec::new()) } else { Err(error) }
        })
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, MIGRATIONS)
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<Self> {
        Ok(Self(SqliteFile::open(path, migrations)?.into()))
    }
}

pub(super) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn unsigned(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub(super) fn read_table(
    connection: &rusqlite::Connection,
    table: Table,
) -> Result<Vec<(String, Vec<u8>)>> {
    let mut select =
        connection.prepare(&format!("SELECT key, CAST(value AS BLOB) FROM {}", table.name()))?;
    Ok(select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

impl Store for Sqlite {
    fn read(&self, table: Table) -> Result<Vec<(String, Vec<u8>)>> {
        self.0.read(|connection| read_table(connection, table))
    }

    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>> {
        let sql = format!("SELECT CAST(value AS BLOB) FROM {} WHERE key = ?", table.name());
        self.0.read(|connection| {
            Ok(connection.query_row(&sql, [key], |row| row.get(0)).optional()?)
        })
    }

    fn results_size(&self, tenant: &str) -> Result<u64> {
        let sql =
            "SELECT coalesce(sum(length(value)), 0) FROM results WHERE instr(key, '/' || ? || '/')";
        self.0.read(|connection| Ok(connection.query_row(sql, [tenant], |row| unsigned(row, 0))?))
    }

    fn drop_results_before(&self, key: &str) -> Result<()> {
        let sql = "DELETE FROM results WHERE key < ?";
        let dropped = self.0.write_unstamped(|connection| Ok(connection.execute(sql, [key])?))?;
        if dropped > 0 { self.flush() } else { Ok(()) }
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        self.0.write(|transaction| {
            for Write { table, key, value, .. } in writes {
                match value {
                    Some(value) => transaction.execute(
                        &format!("INSERT OR REPLACE INTO {} VALUES (?1, ?2)", table.name()),
                        (key, &**value),
                    )?,
                    None => transaction
                        .execute(&format!("DELETE FROM {} WHERE key = ?1", table.name()), [key])?,
                };
            }
            Ok(())
        })
    }

    fn flush(&self) -> Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_keep_what_was_stored_and_apply_wholly_or_not_at_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state.db");
        let write = Write::new(Table::Tokens, "a", Some("old".into()));
        Sqlite::open(&path).unwrap().commit(&[write]).unwrap();
        let tokens = |later: &[&str]| {
            Sqlite::open_with(&path, &[MIGRATIONS, later].concat())
                .map(|store| store.read(Table::Tokens).unwrap()[0].1.clone())
        };

        let append = "UPDATE tokens SET value = value || '+'";
        assert!(tokens(&[append, "not SQL"]).is_err());
        assert_eq!(tokens(&[]).unwrap(), b"old");
        assert_eq!(tokens(&[append]).unwrap(), b"old+");
        assert_eq!(tokens(&[append]).unwrap(), b"old+");
        assert!(tokens(&[]).unwrap_err().to_string().contains("from a newer release"));
    }
}
