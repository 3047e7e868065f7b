//! The store in one SQLite file.

use std::path::Path;

use anyhow::Result;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::{Store, Table, Write};

/// Each takes the format from its position to the next. A released one never changes. The format's
/// version is SQLite's `user_version`.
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
];

pub(super) struct Sqlite(Mutex<Connection>);

impl Sqlite {
    /// The table `meta` of a file, read without touching it or its log. [`flush`](Self::flush) puts
    /// there all that this needs.
    pub(super) fn peek(path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        if !path.exists() {
            return Ok(Vec::new());
        }
        let uri = format!(
            "file:{}?immutable=1",
            percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
        );
        let connection = Connection::open_with_flags(
            uri,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
        )?;
        // After a crash in a checkpoint, only the log makes the file whole.
        let is_torn = |error: &anyhow::Error| {
            error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
                == Some(rusqlite::ErrorCode::DatabaseCorrupt)
        };
        let meta = version(&connection, MIGRATIONS).and_then(|version| {
            if version == 0 { Ok(Vec::new()) } else { Self(connection.into()).read(Table::Meta) }
        });
        meta.or_else(|error| if is_torn(&error) { Ok(Vec::new()) } else { Err(error) })
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, MIGRATIONS)
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<Self> {
        Ok(Self(connect(path, migrations)?.into()))
    }
}

/// Opens a file for durable writes, and brings it to the last of `migrations`.
pub(super) fn connect(path: &Path, migrations: &[&str]) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    let version = version(&connection, migrations)?;
    // Otherwise a statement is planned anew for each set of values.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // With `secure_delete` a secret's old ciphertext does not linger in free pages.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
    )?;
    if version < migrations.len() {
        let transaction = connection.transaction()?;
        migrations[version..]
            .iter()
            .try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.pragma_update(None, "user_version", migrations.len() as i64)?;
        transaction.commit()?;
    }
    Ok(connection)
}

pub(super) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn unsigned(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn version(connection: &Connection, migrations: &[&str]) -> Result<usize> {
    let found = connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?;
    super::check_format(found as usize, migrations.len()).map(|()| found as usize)
}

impl Store for Sqlite {
    fn read(&self, table: Table) -> Result<Vec<(String, Vec<u8>)>> {
        let connection = self.0.lock();
        let mut select = connection
            .prepare(&format!("SELECT key, CAST(value AS BLOB) FROM {}", table.name()))?;
        Ok(select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
    }

    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>> {
        let sql = format!("SELECT CAST(value AS BLOB) FROM {} WHERE key = ?", table.name());
        Ok(self.0.lock().query_row(&sql, [key], |row| row.get(0)).optional()?)
    }

    fn results_size(&self, tenant: &str) -> Result<u64> {
        let sql =
            "SELECT coalesce(sum(length(value)), 0) FROM results WHERE instr(key, '/' || ? || '/')";
        Ok(self.0.lock().query_row(sql, [tenant], |row| unsigned(row, 0))?)
    }

    fn drop_results_before(&self, key: &str) -> Result<()> {
        let dropped = self.0.lock().execute("DELETE FROM results WHERE key < ?", [key])?;
        if dropped > 0 { self.flush() } else { Ok(()) }
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        let mut connection = self.0.lock();
        let transaction = connection.transaction()?;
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
        Ok(transaction.commit()?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.0.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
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
