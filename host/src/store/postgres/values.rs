//! Handlers' values. They go with their container's row.

use anyhow::{Result, ensure};
use outbound_wasm::Item;
use tokio_postgres::Row;

use super::pool::Line;
use super::{Database, unsigned, wait};
use crate::store::sqlite::signed;
use crate::store::values::{Change, Owner, Refusal, Values};

const FIND: &str = "SELECT key, version, size, written_ms, metadata FROM items WHERE container = $1 AND handler = $2 AND key = $3";
const ADD_CHUNK: &str = "INSERT INTO chunks VALUES ($1, $2, $3, $4)";

impl Values for Database {
    fn find(&self, owner: &Owner, key: &str) -> Result<Option<Item>> {
        Ok(wait(self.bulk.one(FIND, &[&owner.container, &owner.handler, &key.as_bytes()]))?
            .as_ref()
            .map(item))
    }

    fn scan(&self, owner: &Owner, prefix: &str, after: &str, limit: u32) -> Result<Vec<Item>> {
        let sql = "SELECT key, version, size, written_ms, metadata FROM items
            WHERE container = $1 AND handler = $2 AND key >= $3 AND key <> $4 ORDER BY key LIMIT $5";
        let (from, after) = (prefix.max(after).as_bytes(), after.as_bytes());
        let rows = wait(
            self.bulk
                .query(sql, &[&owner.container, &owner.handler, &from, &after, &i64::from(limit)]),
        )?;
        Ok(rows.iter().map(item).take_while(|item| item.key.starts_with(prefix)).collect())
    }

    fn read(&self, owner: &Owner, version: u64, offset: u64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT substr(bytes, ($3 - start + 1)::integer) FROM chunks
            WHERE container = $1 AND version = $2 AND start <= $3 ORDER BY start DESC LIMIT 1";
        let row = wait(self.bulk.one(sql, &[&owner.container, &signed(version), &signed(offset)]))?;
        Ok(row.map(|row| row.get(0)))
    }

    fn stage(&self, owner: &Owner, version: u64, start: u64, bytes: &[u8]) -> Result<()> {
        wait(
            self.bulk
                .query(ADD_CHUNK, &[&owner.container, &signed(version), &signed(start), &bytes]),
        )
        .map(drop)
    }

    fn discard(&self, owner: &Owner, version: u64) -> Result<()> {
        wait(async {
            // After any commit of it whose answer was lost.
            let mut line = self.own(owner).await?;
            let sql = "DELETE FROM chunks WHERE container = $1 AND version = $2
                AND NOT EXISTS (SELECT FROM items WHERE container = $1 AND version = $2)";
            line.query(sql, &[&owner.container, &signed(version)]).await?;
            line.commit().await
        })
    }

    fn change(&self, owner: &Owner, change: &Change<'_>) -> Result<Result<bool, Refusal>> {
        wait(async {
            let mut line = self.own(owner).await?;
            match replace(&mut line, owner, change).await? {
                Ok(had_value) => line.commit().await.map(|()| Ok(had_value)),
                refused => line.roll_back().await.map(|()| refused),
            }
        })
    }

    fn erase(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn keep_only(&self, _: &dyn Fn(&str) -> bool) -> Result<()> {
        Ok(())
    }
}

impl Database {
    /// A transaction in which the container stays this host's, and has no other writer.
    async fn own(&self, owner: &Owner) -> Result<Line<'_>> {
        let mut line = self.bulk.begin().await?;
        let sql = "SELECT FROM containers WHERE incarnation = $1 AND host = $2 FOR NO KEY UPDATE";
        let found = line.one(sql, &[&owner.container, &self.session()]).await?;
        ensure!(found.is_some(), "the container is no longer this host's");
        Ok(line)
    }
}

async fn replace(
    line: &mut Line<'_>,
    owner: &Owner,
    change: &Change<'_>,
) -> Result<Result<bool, Refusal>> {
    let (Owner { container, handler }, key) = (owner, change.key.as_bytes());
    let old = line.one(FIND, &[container, handler, &key]).await?.as_ref().map(item);
    if !change.expects(old.as_ref()) {
        return Ok(Err(Refusal::Version));
    }
    let growth @ (keys, bytes) = change.growth(old.as_ref());
    let sql = "WITH own AS (INSERT INTO usage VALUES ($1, $2, $3, $4) ON CONFLICT (container, handler)
            DO UPDATE SET keys = usage.keys + $3, bytes = usage.bytes + $4 RETURNING keys, bytes),
        others AS (SELECT sum(keys) AS keys, sum(bytes) AS bytes FROM usage WHERE container = $1 AND handler <> $2)
        SELECT own.bytes, own.bytes + coalesce(others.bytes, 0)::bigint, own.keys + coalesce(others.keys, 0)::bigint FROM own, others";
    let used = line.one(sql, &[container, handler, &keys, &bytes]).await?;
    if let Some(bound) =
        used.and_then(|used| change.passed_bound(growth, [0, 1, 2].map(|at| unsigned(&used, at))))
    {
        return Ok(Err(Refusal::Bound(bound)));
    }
    if let Some(old) = &old {
        let sql = "WITH parts AS (DELETE FROM chunks WHERE container = $1 AND version = $4)
            DELETE FROM items WHERE container = $1 AND handler = $2 AND key = $3";
        line.query(sql, &[container, handler, &key, &signed(old.version)]).await?;
    }
    if let Some((new, last)) = change.new {
        let [version, size, written_ms] = [new.version, new.size, new.written_ms].map(signed);
        if !last.is_empty() {
            line.query(
                ADD_CHUNK,
                &[container, &version, &signed(new.size - last.len() as u64), &last],
            )
            .await?;
        }
        // What was staged is gone if the container has been away meanwhile.
        let sql = "INSERT INTO items SELECT $1, $2, $3, $4, $5, $6, $7
            WHERE $5::bigint = (SELECT coalesce(sum(length(bytes)), 0) FROM chunks WHERE container = $1::text AND version = $4::bigint) RETURNING true";
        let added = line
            .one(
                sql,
                &[container, handler, &key, &version, &size, &written_ms, &new.metadata.as_bytes()],
            )
            .await?;
        ensure!(added.is_some(), "the container moved while a value was written");
    }
    Ok(Ok(old.is_some()))
}

fn item(row: &Row) -> Item {
    let text = |column| String::from_utf8_lossy(row.get(column)).into_owned();
    Item {
        key: text(0_usize),
        version: unsigned(row, 1),
        size: unsigned(row, 2),
        written_ms: unsigned(row, 3),
        metadata: text(4),
    }
}
