//! Handler storage in PostgreSQL. Deleting a container's row also deletes its values.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use outbound_wasm::StoredItem;
use tokio_postgres::Row;

use super::pool::PooledConnection;
use super::{Database, unsigned};
use crate::cipher::{Cipher, OVERHEAD};
use crate::signed;
use crate::values::{
    ValueChange, ValueOwner, ValueRefusal, Values, chunk_purpose, item_purpose, rest_of_chunk,
};

const FIND: &str = "SELECT key, version, size, written_ms, sealed_metadata FROM items WHERE container = $1 AND handler = $2 AND key = $3";
const ADD_CHUNK: &str = "INSERT INTO chunks VALUES ($1, $2, $3, $4)";

#[async_trait]
impl Values for Database {
    async fn find(&self, owner: Arc<ValueOwner>, key: String) -> Result<Option<StoredItem>> {
        let row =
            self.bulk.query_opt(FIND, &[&owner.container, &owner.handler, &key.as_bytes()]).await?;
        row.map(|row| item(&self.values_cipher, &owner, &row)).transpose()
    }

    async fn scan(
        &self,
        owner: Arc<ValueOwner>,
        prefix: String,
        after: String,
        limit: u32,
    ) -> Result<Vec<StoredItem>> {
        let sql = "SELECT key, version, size, written_ms, sealed_metadata FROM items
            WHERE container = $1 AND handler = $2 AND key >= $3 AND key <> $4 ORDER BY key LIMIT $5";
        let (from, after) = ((&prefix).max(&after).as_bytes(), after.as_bytes());
        let rows = self
            .bulk
            .query(sql, &[&owner.container, &owner.handler, &from, &after, &i64::from(limit)])
            .await?;
        let wanted =
            rows.iter().take_while(|row| row.get::<_, &[u8]>(0).starts_with(prefix.as_bytes()));
        wanted.map(|row| item(&self.values_cipher, &owner, row)).collect()
    }

    async fn read(
        &self,
        owner: Arc<ValueOwner>,
        version: u64,
        offset: u64,
    ) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT start, sealed FROM chunks
            WHERE container = $1 AND version = $2 AND start <= $3 ORDER BY start DESC LIMIT 1";
        let row = self
            .bulk
            .query_opt(sql, &[&owner.container, &signed(version), &signed(offset)])
            .await?;
        row.map(|row| {
            rest_of_chunk(
                &self.values_cipher,
                &owner,
                version,
                offset,
                (unsigned(&row, 0), row.get(1)),
            )
        })
        .transpose()
    }

    async fn stage(
        &self,
        owner: Arc<ValueOwner>,
        version: u64,
        start: u64,
        bytes: Vec<u8>,
    ) -> Result<()> {
        let bytes =
            self.values_cipher.encrypt(&chunk_purpose(&owner.container, version, start), &bytes);
        self.bulk
            .query(ADD_CHUNK, &[&owner.container, &signed(version), &signed(start), &bytes])
            .await
            .map(drop)
    }

    async fn discard(&self, owner: Arc<ValueOwner>, version: u64) -> Result<()> {
        // The lock makes this wait for any commit of the value whose response was lost.
        let mut transaction = self.lock_container(&owner).await?;
        let sql = "DELETE FROM chunks WHERE container = $1 AND version = $2
                AND NOT EXISTS (SELECT FROM items WHERE container = $1 AND version = $2)";
        transaction.query(sql, &[&owner.container, &signed(version)]).await?;
        transaction.commit().await
    }

    async fn change(
        &self,
        owner: Arc<ValueOwner>,
        change: ValueChange,
    ) -> Result<Result<bool, ValueRefusal>> {
        let mut transaction = self.lock_container(&owner).await?;
        match replace(&mut transaction, &self.values_cipher, &owner, &change).await? {
            Ok(had_value) => transaction.commit().await.map(|()| Ok(had_value)),
            refused => transaction.roll_back().await.map(|()| refused),
        }
    }

    async fn usage(&self, container: String) -> Result<(u64, u64)> {
        let sql = "SELECT coalesce(sum(bytes) FILTER (WHERE container = $1), 0)::bigint, coalesce(sum(bytes), 0)::bigint FROM usage";
        let row = self.bulk.query_opt(sql, &[&container]).await?;
        Ok(row.map_or((0, 0), |row| (unsigned(&row, 0), unsigned(&row, 1))))
    }

    async fn erase(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn keep_only(&self, _: &HashSet<String>) -> Result<()> {
        Ok(())
    }
}

impl Database {
    /// Starts a transaction during which this server keeps the container and has no other writer to its values.
    async fn lock_container(&self, owner: &ValueOwner) -> Result<PooledConnection<'_>> {
        let mut transaction = self.bulk.begin().await?;
        let sql = "SELECT FROM containers WHERE incarnation = $1 AND host = $2 FOR NO KEY UPDATE";
        let found = transaction.query_opt(sql, &[&owner.container, &self.session()]).await?;
        ensure!(found.is_some(), "this server no longer owns the container");
        Ok(transaction)
    }
}

async fn replace(
    transaction: &mut PooledConnection<'_>,
    cipher: &Cipher,
    owner: &ValueOwner,
    change: &ValueChange,
) -> Result<Result<bool, ValueRefusal>> {
    let (ValueOwner { container, handler }, key) = (owner, change.key.as_bytes());
    let old = transaction
        .query_opt(FIND, &[container, handler, &key])
        .await?
        .map(|row| item(cipher, owner, &row))
        .transpose()?;
    if !change.matches_version(old.as_ref()) {
        return Ok(Err(ValueRefusal::Version));
    }
    let growth @ (keys, bytes) = change.growth(old.as_ref());
    let sql = "WITH own AS (INSERT INTO usage VALUES ($1, $2, $3, $4) ON CONFLICT (container, handler)
            DO UPDATE SET keys = usage.keys + $3, bytes = usage.bytes + $4 RETURNING keys, bytes),
        others AS (SELECT sum(keys) AS keys, sum(bytes) AS bytes FROM usage WHERE container = $1 AND handler <> $2)
        SELECT own.bytes, own.bytes + coalesce(others.bytes, 0)::bigint, own.keys + coalesce(others.keys, 0)::bigint FROM own, others";
    let used = transaction.query_opt(sql, &[container, handler, &keys, &bytes]).await?;
    if let Some(limit) =
        used.and_then(|used| change.exceeded_limit(growth, [0, 1, 2].map(|at| unsigned(&used, at))))
    {
        return Ok(Err(ValueRefusal::Limit(limit)));
    }
    if let Some(old) = &old {
        let sql = "WITH parts AS (DELETE FROM chunks WHERE container = $1 AND version = $4)
            DELETE FROM items WHERE container = $1 AND handler = $2 AND key = $3";
        transaction.query(sql, &[container, handler, &key, &signed(old.version)]).await?;
    }
    if let Some((new, last)) = &change.new {
        let [version, size, written_ms] = [new.version, new.size, new.written_ms].map(signed);
        if !last.is_empty() {
            let start = new.size - last.len() as u64;
            let encrypted = cipher.encrypt(&chunk_purpose(container, new.version, start), last);
            transaction
                .query(ADD_CHUNK, &[container, &version, &signed(start), &encrypted])
                .await?;
        }
        let metadata =
            cipher.encrypt(&item_purpose(container, new.version), new.metadata.as_bytes());
        // The staged chunks are gone if the container has moved to another server and back meanwhile.
        let sql = "INSERT INTO items SELECT $1, $2, $3, $4, $5, $6, $7
            WHERE $5::bigint = (SELECT coalesce(sum(length(sealed) - $8), 0) FROM chunks WHERE container = $1::text AND version = $4::bigint) RETURNING true";
        let added = transaction
            .query_opt(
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

fn item(cipher: &Cipher, owner: &ValueOwner, row: &Row) -> Result<StoredItem> {
    let version = unsigned(row, 1);
    Ok(StoredItem {
        key: String::from_utf8(row.get(0))?,
        version,
        size: unsigned(row, 2),
        written_ms: unsigned(row, 3),
        metadata: cipher
            .decrypt(&item_purpose(&owner.container, version), row.get(4))?
            .try_into()?,
    })
}

/// Encrypts the values of format 1, in the transaction that migrates it.
pub(super) async fn encrypt_all(
    transaction: &mut PooledConnection<'_>,
    cipher: &Cipher,
) -> Result<()> {
    // A cursor does not see the updates that are made after it was declared.
    transaction.script(
        "DECLARE plain NO SCROLL CURSOR FOR SELECT container, version, start, sealed FROM chunks
            UNION ALL SELECT container, version, NULL, sealed_metadata FROM items",
    )
    .await?;
    while let Some(row) = transaction.query_opt("FETCH plain", &[]).await? {
        let (container, version): (&str, i64) = (row.get(0), row.get(1));
        if let Some(start) = row.get::<_, Option<i64>>(2) {
            let encrypted = cipher.encrypt(
                &chunk_purpose(container, unsigned(&row, 1), unsigned(&row, 2)),
                row.get(3),
            );
            let sql = "UPDATE chunks SET sealed = $4 WHERE container = $1 AND version = $2 AND start = $3";
            transaction.query(sql, &[&container, &version, &start, &encrypted]).await?;
        } else {
            let encrypted = cipher.encrypt(&item_purpose(container, unsigned(&row, 1)), row.get(3));
            let sql = "UPDATE items SET sealed_metadata = $3 WHERE container = $1 AND version = $2";
            transaction.query(sql, &[&container, &version, &encrypted]).await?;
        }
    }
    transaction.script("CLOSE plain").await
}
