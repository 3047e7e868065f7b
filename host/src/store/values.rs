//! Where handlers' values are kept: each in chunks, so that none has to be in memory whole.

use std::path::Path;

use anyhow::Result;
use outbound_wasm::Item;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, Transaction, params};

use super::sqlite::{self, signed, unsigned};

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
"];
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

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Version,
    /// By its place in `bounds`.
    Bound(usize),
}

pub struct SqliteValues(Mutex<Connection>);

impl SqliteValues {
    /// With an empty path, it goes with the process.
    pub fn open(path: &Path) -> Result<Self> {
        let connection = sqlite::connect(path, MIGRATIONS)?;
        connection.execute_batch("PRAGMA secure_delete = FAST")?;
        Ok(Self(connection.into()))
    }
}

impl Values for SqliteValues {
    fn find(&self, owner: &Owner, key: &str) -> Result<Option<Item>> {
        find(&self.0.lock(), owner, key)
    }

    fn scan(&self, owner: &Owner, prefix: &str, after: &str, limit: u32) -> Result<Vec<Item>> {
        let connection = self.0.lock();
        let mut select = connection.prepare_cached(&format!(
            "{ITEMS} AND key >= ?3 AND key != ?4 ORDER BY key LIMIT ?5"
        ))?;
        let found = select.query_map(
            params![owner.container, owner.handler, prefix.max(after), after, limit],
            item,
        )?;
        let is_wanted = |item: &rusqlite::Result<Item>| {
            !item.as_ref().is_ok_and(|item| !item.key.starts_with(prefix))
        };
        Ok(found.take_while(is_wanted).collect::<Result<_, _>>()?)
    }

    fn read(&self, owner: &Owner, version: u64, offset: u64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT substr(bytes, ?3 - start + 1) FROM chunks WHERE container = ?1 AND version = ?2 AND start <= ?3 ORDER BY start DESC LIMIT 1";
        Ok(self
            .0
            .lock()
            .prepare_cached(sql)?
            .query_row(params![owner.container, signed(version), signed(offset)], |row| row.get(0))
            .optional()?)
    }

    fn stage(&self, owner: &Owner, version: u64, start: u64, bytes: &[u8]) -> Result<()> {
        let connection = self.0.lock();
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        let added = add_chunk(&connection, owner, version, start, bytes);
        connection.execute_batch("PRAGMA synchronous = FULL")?;
        added
    }

    fn discard(&self, owner: &Owner, version: u64) -> Result<()> {
        let sql = format!("DELETE FROM chunks WHERE container = ? AND version = ? AND {IS_STAGED}");
        self.0.lock().execute(&sql, params![owner.container, signed(version)])?;
        Ok(())
    }

    fn change(&self, owner: &Owner, change: &Change<'_>) -> Result<Result<bool, Refusal>> {
        let mut connection = self.0.lock();
        let transaction = connection.transaction()?;
        let old = find(&transaction, owner, change.key)?;
        if !change.expects(old.as_ref()) {
            return Ok(Err(Refusal::Version));
        } else if let Some(bound) = account(&transaction, owner, old.as_ref(), change)? {
            return Ok(Err(Refusal::Bound(bound)));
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
                add_chunk(&transaction, owner, *version, size - last.len() as u64, last)?;
            }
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
        transaction.commit()?;
        Ok(Ok(old.is_some()))
    }

    fn erase(&self, container: &str) -> Result<()> {
        let mut connection = self.0.lock();
        let transaction = connection.transaction()?;
        for table in ["chunks", "items", "usage"] {
            transaction
                .execute(&format!("DELETE FROM {table} WHERE container = ?"), [container])?;
        }
        Ok(transaction.commit()?)
    }

    fn keep_only(&self, is_kept: &dyn Fn(&str) -> bool) -> Result<()> {
        let containers: Vec<String> = self
            .0
            .lock()
            .prepare("SELECT DISTINCT container FROM usage")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        containers
            .iter()
            .filter(|container| !is_kept(container))
            .try_for_each(|container| self.erase(container))?;
        self.0.lock().execute(&format!("DELETE FROM chunks WHERE {IS_STAGED}"), [])?;
        Ok(())
    }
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

fn find(connection: &Connection, owner: &Owner, key: &str) -> Result<Option<Item>> {
    Ok(connection
        .prepare_cached(&format!("{ITEMS} AND key = ?3"))?
        .query_row([&owner.container, &owner.handler, key], item)
        .optional()?)
}

fn add_chunk(
    connection: &Connection,
    owner: &Owner,
    version: u64,
    start: u64,
    bytes: &[u8],
) -> Result<()> {
    connection.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?)")?.execute(params![
        owner.container,
        signed(version),
        signed(start),
        bytes
    ])?;
    Ok(())
}

fn item(row: &Row<'_>) -> rusqlite::Result<Item> {
    Ok(Item {
        key: row.get(0)?,
        version: unsigned(row, 1)?,
        size: unsigned(row, 2)?,
        written_ms: unsigned(row, 3)?,
        metadata: row.get(4)?,
    })
}
