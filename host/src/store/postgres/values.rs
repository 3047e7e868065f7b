//! Handlers' values. They go with their container's row.

use anyhow::{Result, ensure};
use outbound_wasm::Item;
use tokio_postgres::Row;

use super::pool::Line;
use super::{Database, unsigned, wait};
use crate::store::sqlite::signed;
use crate::store::values::{
    Change, Owner, Refusal, Values, chunk_purpose, item_purpose, rest_of_chunk,
};
use crate::store::vault::{OVERHEAD, Vault};

const FIND: &str = "SELECT key, version, size, written_ms, sealed_metadata FROM items WHERE container = $1 AND handler = $2 AND key = $3";
const ADD_CHUNK: &str = "INSERT INTO chunks VALUES ($1, $2, $3, $4)";

impl Values for Database {
    fn find(&self, owner: &Owner, key: &str) -> Result<Option<Item>> {
        let row = wait(self.bulk.one(FIND, &[&owner.container, &owner.handler, &key.as_bytes()]))?;
        row.map(|row| item(&self.values_key, owner, &row)).transpose()
    }

    fn scan(&self, owner: &Owner, prefix: &str, after: &str, limit: u32) -> Result<Vec<Item>> {
        let sql = "SELECT key, version, size, written_ms, sealed_metadata FROM items
            WHERE container = $1 AND handler = $2 AND key >= $3 AND key <> $4 ORDER BY key LIMIT $5";
        let (from, after) = (prefix.max(after).as_bytes(), after.as_bytes());
        let rows = wait(
            self.bulk
                .query(sql, &[&owner.container, &owner.handler, &from, &after, &i64::from(limit)]),
        )?;
        let wanted =
            rows.iter().take_while(|row| row.get::<_, &[u8]>(0).starts_with(prefix.as_bytes()));
        wanted.map(|row| item(&self.values_key, owner, row)).collect()
    }

    fn read(&self, owner: &Owner, version: u64, offset: u64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT start, sealed FROM chunks
            WHERE container = $1 AND version = $2 AND start <= $3 ORDER BY start DESC LIMIT 1";
        let row = wait(self.bulk.one(sql, &[&owner.container, &signed(version), &signed(offset)]))?;
        row.map(|row| {
            rest_of_chunk(&self.values_key, owner, version, offset, (unsigned(&row, 0), row.get(1)))
        })
        .transpose()
    }

    fn stage(&self, owner: &Owner, version: u64, start: u64, bytes: &[u8]) -> Result<()> {
        let bytes =
            self.values_key.encrypt(&chunk_purpose(&owner.container, version, start), bytes);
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
            match replace(&mut line, &self.values_key, owner, change).await? {
                Ok(had_value) => line.commit().await.map(|()| Ok(had_value)),
                refused => line.roll_back().await.map(|()| refused),
            }
        })
    }

    fn usage(&self, container: &str) -> Result<(u64, u64)> {
        let sql = "SELECT coalesce(sum(bytes) FILTER (WHERE container = $1), 0)::bigint, coalesce(sum(bytes), 0)::bigint FROM usage";
        let row = wait(self.bulk.one(sql, &[&container]))?;
        Ok(row.map_or((0, 0), |row| (unsigned(&row, 0), unsigned(&row, 1))))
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
    vault: &Vault,
    owner: &Owner,
    change: &Change<'_>,
) -> Result<Result<bool, Refusal>> {
    let (Owner { container, handler }, key) = (owner, change.key.as_bytes());
    let old = line
        .one(FIND, &[container, handler, &key])
        .await?
        .map(|row| item(vault, owner, &row))
        .transpose()?;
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
            let start = new.size - last.len() as u64;
            let sealed = vault.encrypt(&chunk_purpose(container, new.version, start), last);
            line.query(ADD_CHUNK, &[container, &version, &signed(start), &sealed]).await?;
        }
        let metadata =
            vault.encrypt(&item_purpose(container, new.version), new.metadata.as_bytes());
        // What was staged is gone if the container has been away meanwhile.
        let sql = "INSERT INTO items SELECT $1, $2, $3, $4, $5, $6, $7
            WHERE $5::bigint = (SELECT coalesce(sum(length(sealed) - $8), 0) FROM chunks WHERE container = $1::text AND version = $4::bigint) RETURNING true";
        let added = line
            .one(
                sql,
                &[
                    container,
                    handler,
                    &key,
                    &version,
                    &size,
                    &written_ms,
                    &metadata,
                    &(OVERHEAD as i32),
                ],
            )
            .await?;
        ensure!(added.is_some(), "the container moved while a value was written");
    }
    Ok(Ok(old.is_some()))
}

fn item(vault: &Vault, owner: &Owner, row: &Row) -> Result<Item> {
    let version = unsigned(row, 1);
    Ok(Item {
        key: String::from_utf8(row.get(0))?,
        version,
        size: unsigned(row, 2),
        written_ms: unsigned(row, 3),
        metadata: vault
            .decrypt(&item_purpose(&owner.container, version), row.get(4))?
            .try_into()?,
    })
}

/// Encrypts the values of format 1, in the transaction that migrates it.
pub(super) async fn encrypt_all(line: &mut Line<'_>, vault: &Vault) -> Result<()> {
    // A cursor does not see the updates that are made after it was declared.
    line.script(
        "DECLARE plain NO SCROLL CURSOR FOR SELECT container, version, start, sealed FROM chunks
            UNION ALL SELECT container, version, NULL, sealed_metadata FROM items",
    )
    .await?;
    while let Some(row) = line.one("FETCH plain", &[]).await? {
        let (container, version): (&str, i64) = (row.get(0), row.get(1));
        if let Some(start) = row.get::<_, Option<i64>>(2) {
            let sealed = vault.encrypt(
                &chunk_purpose(container, unsigned(&row, 1), unsigned(&row, 2)),
                row.get(3),
            );
            let sql = "UPDATE chunks SET sealed = $4 WHERE container = $1 AND version = $2 AND start = $3";
            line.query(sql, &[&container, &version, &start, &sealed]).await?;
        } else {
            let sealed = vault.encrypt(&item_purpose(container, unsigned(&row, 1)), row.get(3));
            let sql = "UPDATE items SET sealed_metadata = $3 WHERE container = $1 AND version = $2";
            line.query(sql, &[&container, &version, &sealed]).await?;
        }
    }
    line.script("CLOSE plain").await
}
