//! Where handlers' values are kept: each in chunks, so that none has to be in memory whole. The chunks and the
//! metadata are encrypted. The keys are not, as they are listed in order.

use std::path::Path;

use std::sync::Arc;

use anyhow::{Context, Result};
use outbound_wasm::Item;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OptionalExtension, Row, Transaction, params};

use super::sqlite::{signed, unsigned};
use super::sqlite_file::{SqliteFile, add_stamp, connect};
use super::vault::Vault;

pub const VALUES_FILE: &str = "values.db";

/// As for the state: a released one never changes. A container is known by its incarnation.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE items (
        container TEXT NOT NULL, handler TEXT NOT NULL, key TEXT NOT NULL, version INTEGER NOT NULL,
        size INTEGER NOT NULL, written_ms INTEGER NOT NULL, metadata TEXT NOT NULL,
        PRIMARY KEY (container, handler, key)) WITHOUT ROWID;
    CREATE INDEX items_by_version ON items (container, version);
    CREATE TABLE chunks (container TEXT NOT NULL, version INTEGER NOT NULL, start INTEGER NOT NULL, bytes BLOB NOT NULL);
    CREATE UNIQUE INDEX chunks_in_order ON chunks (container, version, start);
    CREATE TABLE usage (
        container TEXT NOT NULL, handler TEXT NOT NULL, keys INTEGER NOT NULL, bytes INTEGER NOT NULL,
        PRIMARY KEY (container, handler)) WITHOUT ROWID;
", concat!("
    UPDATE chunks SET bytes = encrypt(container || '/' || version || '/' || start, bytes);
    UPDATE items SET metadata = encrypt(container || '/' || version, CAST(metadata AS BLOB));
", add_stamp!())];
const ITEMS: &str = "SELECT key, version, size, written_ms, metadata FROM items WHERE container = ?1 AND handler = ?2";
const IS_STAGED: &str = "NOT EXISTS (SELECT 1 FROM items WHERE items.container = chunks.container AND items.version = chunks.version)";

/// The seam that a database fills. Calls block.
pub trait Values: Send + Sync {
    fn find(&self, owner: &Owner, key: &str) -> Result<Option<Item>>;
    fn scan(&self, owner: &Owner, prefix: &str, after: &str, limit: u32) -> Result<Vec<Item>>;
    /// From `offset` to the end of the chunk that has it. None once the value has been replaced.
    fn read(&self, owner: &Owner, version: u64, offset: u64) -> Result<Option<Vec<u8>>>;
    /// Adds a chunk of a value that is not there yet. It need not outlive a crash.
    fn stage(&self, owner: &Owner, version: u64, start: u64, bytes: &[u8]) -> Result<()>;
    /// Removes what was staged and never became a value.
    fn discard(&self, owner: &Owner, version: u64) -> Result<()>;
    /// Sets a key or removes it, durably, and says whether it had a value.
    fn change(&self, owner: &Owner, change: &Change<'_>) -> Result<Result<bool, Refusal>>;
    /// The bytes that one container has stored, and that all have.
    fn usage(&self, container: &str) -> Result<(u64, u64)>;
    fn erase(&self, container: &str) -> Result<()>;
    /// For a start: erases all of other containers, and all that is staged.
    fn keep_only(&self, containers: &dyn Fn(&str) -> bool) -> Result<()>;
}

pub struct Owner {
    pub container: String,
    pub handler: String,
}

pub struct Change<'a> {
    pub key: &'a str,
    /// With its last chunk.
    pub new: Option<(&'a Item, &'a [u8])>,
    /// 0 stands for no value.
    pub if_version: Option<u64>,
    /// What the handler's bytes, the container's bytes and its keys may grow to.
    pub bounds: [u64; 3],
}

impl Change<'_> {
    pub(super) fn expects(&self, old: Option<&Item>) -> bool {
        self.if_version.is_none_or(|wanted| wanted == old.map_or(0, |old| old.version))
    }

    /// In keys and in bytes.
    pub(super) fn growth(&self, old: Option<&Item>) -> (i64, i64) {
        let weight = |item: Option<&Item>| {
            item.map_or(0, |item| signed(item.size) + (item.key.len() + item.metadata.len()) as i64)
        };
        let new = self.new.map(|(item, _)| item);
        (i64::from(new.is_some()) - i64::from(old.is_some()), weight(new) - weight(old))
    }

    /// The first of its bounds that it grows past, with what is `used` afterwards.
    pub(super) fn passed_bound(&self, (keys, bytes): (i64, i64), used: [u64; 3]) -> Option<usize> {
        (0..3).find(|&at| [bytes, bytes, keys][at] > 0 && used[at] > self.bounds[at])
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the change was refused")]
pub enum Refusal {
    Version,
    /// By its place in `bounds`.
    Bound(usize),
}

/// What the metadata of a value is encrypted for.
pub(super) fn item_purpose(container: &str, version: u64) -> String {
    format!("{container}/{version}")
}

pub(super) fn chunk_purpose(container: &str, version: u64, start: u64) -> String {
    format!("{container}/{version}/{start}")
}

pub struct SqliteValues {
    pub(super) file: Arc<SqliteFile>,
    vault: Vault,
}

impl SqliteValues {
    /// One that goes with the process.
    pub fn temporary() -> Result<Self> {
        Self::open(
            Path::new(""),
            Vault::new(&Vault::new_key()).context("the new key is not usable")?,
        )
    }

    pub(super) fn open(path: &Path, vault: Vault) -> Result<Self> {
        let (connection, for_migration) = (connect(path)?, vault.clone());
        connection.create_scalar_function("encrypt", 2, FunctionFlags::SQLITE_UTF8, move |call| {
            Ok(for_migration.encrypt(&call.get::<String>(0)?, &call.get::<Vec<u8>>(1)?))
        })?;
        let file = SqliteFile::migrate(path, connection, MIGRATIONS)?;
        // The free pages of an older format hold deleted values in the clear. Without room, this has to wait.
        if file.progress().serial == 0 {
            let _ = file.write_unstamped(|connection| Ok(connection.execute_batch("VACUUM")?));
        }
        file.read(|connection| Ok(connection.execute_batch("PRAGMA secure_delete = FAST")?))?;
        Ok(Self { file: file.into(), vault })
    }

    fn find_in(&self, connection: &Connection, owner: &Owner, key: &str) -> Result<Option<Item>> {
        let mut select = connection.prepare_cached(&format!("{ITEMS} AND key = ?3"))?;
        let mut rows = select.query([&owner.container, &owner.handler, key])?;
        rows.next()?.map(|row| self.item(owner, row)).transpose()
    }

    fn item(&self, owner: &Owner, row: &Row<'_>) -> Result<Item> {
        let version = unsigned(row, 1)?;
        let metadata = self.vault.decrypt(&item_purpose(&owner.container, version), row.get(4)?)?;
        Ok(Item {
            key: row.get(0)?,
            version,
            size: unsigned(row, 2)?,
            written_ms: unsigned(row, 3)?,
            metadata: metadata.try_into()?,
        })
    }

    fn add_chunk(
        &self,
        connection: &Connection,
        owner: &Owner,
        version: u64,
        start: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let sealed = self.vault.encrypt(&chunk_purpose(&owner.container, version, start), bytes);
        let values = params![owner.container, signed(version), signed(start), sealed];
        connection.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?)")?.execute(values)?;
        Ok(())
    }

    /// A [`Refusal`] is an error here, so that it rolls the transaction back.
    fn replace(
        &self,
        transaction: &Transaction<'_>,
        owner: &Owner,
        change: &Change<'_>,
    ) -> Result<bool> {
        let old = self.find_in(transaction, owner, change.key)?;
        if !change.expects(old.as_ref()) {
            return Err(Refusal::Version.into());
        } else if let Some(bound) = account(transaction, owner, old.as_ref(), change)? {
            return Err(Refusal::Bound(bound).into());
        }
        let Owner { container, handler } = owner;
        if let Some(old) = &old {
            transaction
                .prepare_cached("DELETE FROM chunks WHERE container = ? AND version = ?")?
                .execute(params![container, signed(old.version)])?;
            transaction
                .prepare_cached(
                    "DELETE FROM items WHERE container = ? AND handler = ? AND key = ?",
                )?
                .execute([container, handler, &old.key])?;
        }
        if let Some((Item { key, version, size, written_ms, metadata }, last)) = change.new {
            if !last.is_empty() {
                self.add_chunk(transaction, owner, *version, size - last.len() as u64, last)?;
            }
            let metadata =
                self.vault.encrypt(&item_purpose(container, *version), metadata.as_bytes());
            let values = params![
                container,
                handler,
                key,
                signed(*version),
                signed(*size),
                signed(*written_ms),
                metadata
            ];
            transaction
                .prepare_cached("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)")?
                .execute(values)?;
        }
        Ok(old.is_some())
    }
}

impl Values for SqliteValues {
    fn find(&self, owner: &Owner, key: &str) -> Result<Option<Item>> {
        self.file.read(|connection| self.find_in(connection, owner, key))
    }

    fn scan(&self, owner: &Owner, prefix: &str, after: &str, limit: u32) -> Result<Vec<Item>> {
        self.file.read(|connection| {
            let mut select = connection.prepare_cached(&format!(
                "{ITEMS} AND key >= ?3 AND key != ?4 ORDER BY key LIMIT ?5"
            ))?;
            let values = params![owner.container, owner.handler, prefix.max(after), after, limit];
            let is_wanted = |item: &Result<Item>| {
                !item.as_ref().is_ok_and(|item| !item.key.starts_with(prefix))
            };
            select
                .query_and_then(values, |row| self.item(owner, row))?
                .take_while(is_wanted)
                .collect()
        })
    }

    fn read(&self, owner: &Owner, version: u64, offset: u64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT start, bytes FROM chunks WHERE container = ? AND version = ? AND start <= ? ORDER BY start DESC LIMIT 1";
        let values = params![owner.container, signed(version), signed(offset)];
        let chunk = self.file.read(|connection| {
            Ok(connection
                .prepare_cached(sql)?
                .query_row(values, |row| Ok((unsigned(row, 0)?, row.get(1)?)))
                .optional()?)
        })?;
        chunk.map(|chunk| rest_of_chunk(&self.vault, owner, version, offset, chunk)).transpose()
    }

    fn stage(&self, owner: &Owner, version: u64, start: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_unstamped(|connection| {
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            let added = self.add_chunk(connection, owner, version, start, bytes);
            connection.execute_batch("PRAGMA synchronous = FULL")?;
            added
        })
    }

    fn discard(&self, owner: &Owner, version: u64) -> Result<()> {
        let sql = format!("DELETE FROM chunks WHERE container = ? AND version = ? AND {IS_STAGED}");
        self.file
            .write_unstamped(|connection| {
                Ok(connection.execute(&sql, params![owner.container, signed(version)])?)
            })
            .map(drop)
    }

    fn change(&self, owner: &Owner, change: &Change<'_>) -> Result<Result<bool, Refusal>> {
        match self.file.write(|transaction| self.replace(transaction, owner, change)) {
            Ok(had_value) => Ok(Ok(had_value)),
            Err(error) => error.downcast().map(Err),
        }
    }

    fn usage(&self, container: &str) -> Result<(u64, u64)> {
        let sql =
            "SELECT coalesce(sum(bytes * (container = ?)), 0), coalesce(sum(bytes), 0) FROM usage";
        let read = |row: &Row<'_>| Ok((unsigned(row, 0)?, unsigned(row, 1)?));
        self.file
            .read(|connection| Ok(connection.prepare_cached(sql)?.query_row([container], read)?))
    }

    fn erase(&self, container: &str) -> Result<()> {
        // `usage` is last, so that the next start finishes what a crash has interrupted.
        self.file.write_unstamped(|connection| {
            for table in ["items", "chunks", "usage"] {
                connection
                    .execute(&format!("DELETE FROM {table} WHERE container = ?"), [container])?;
            }
            Ok(())
        })
    }

    fn keep_only(&self, is_kept: &dyn Fn(&str) -> bool) -> Result<()> {
        let containers: Vec<String> = self.file.read(|connection| {
            let mut select = connection.prepare("SELECT DISTINCT container FROM usage")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })?;
        containers
            .iter()
            .filter(|container| !is_kept(container))
            .try_for_each(|container| self.erase(container))?;
        let sql = format!("DELETE FROM chunks WHERE {IS_STAGED}");
        self.file.write_unstamped(|connection| Ok(connection.execute(&sql, [])?)).map(drop)
    }
}

/// Decrypts a chunk, which comes with its start, and returns it from `offset` of the value on.
pub(super) fn rest_of_chunk(
    vault: &Vault,
    owner: &Owner,
    version: u64,
    offset: u64,
    (start, sealed): (u64, Vec<u8>),
) -> Result<Vec<u8>> {
    let mut chunk = vault.decrypt(&chunk_purpose(&owner.container, version, start), sealed)?;
    chunk.drain(..chunk.len().min((offset - start).try_into()?));
    Ok(chunk)
}

/// Counts a change, and returns the first of its bounds that it grows past.
fn account(
    transaction: &Transaction<'_>,
    owner: &Owner,
    old: Option<&Item>,
    change: &Change<'_>,
) -> Result<Option<usize>> {
    let growth @ (keys, bytes) = change.growth(old);
    let add = "INSERT INTO usage VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET keys = keys + ?3, bytes = bytes + ?4";
    transaction.prepare_cached(add)?.execute(params![
        owner.container,
        owner.handler,
        keys,
        bytes
    ])?;
    let totals =
        "SELECT sum(bytes * (handler = ?2)), sum(bytes), sum(keys) FROM usage WHERE container = ?1";
    let used = transaction
        .prepare_cached(totals)?
        .query_row([&owner.container, &owner.handler], |row| {
            Ok([unsigned(row, 0)?, unsigned(row, 1)?, unsigned(row, 2)?])
        })?;
    Ok(change.passed_bound(growth, used))
}
