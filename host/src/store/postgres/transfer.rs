//! Copies a state from SQLite, in one transaction.

use std::path::Path;
use std::pin::pin;

use anyhow::{Result, bail, ensure};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};

use super::Database;
use super::pool::{Line, explain};
use crate::history::audit::Link;
use crate::store::Write;
use crate::store::archive::ARCHIVE_FILE;
use crate::store::sqlite::signed;
use crate::store::sqlite_file::connect;
use crate::store::values::VALUES_FILE;

/// Each has the same columns in both, in the same order.
const TABLES: [(&str, &str); 7] = [
    (ARCHIVE_FILE, "checkpoints"),
    (ARCHIVE_FILE, "entries"),
    (ARCHIVE_FILE, "audit"),
    (ARCHIVE_FILE, "audit_index"),
    (VALUES_FILE, "items"),
    (VALUES_FILE, "chunks"),
    (VALUES_FILE, "usage"),
];

/// Where the state that is copied stands.
pub(in crate::store) struct Standing {
    pub audit: Link,
    pub audit_bytes: u64,
    pub clock_ms: u64,
}

impl Database {
    /// `writes` are all of its records, and `directory` has the rest.
    pub(in crate::store) async fn take_in(
        &self,
        writes: &[Write],
        directory: &Path,
        standing: Standing,
        before_commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut line = self.control.begin().await?;
        let sql = "SELECT FROM audit_head WHERE sequence = 0 AND NOT EXISTS (SELECT FROM containers)
            AND NOT EXISTS (SELECT FROM records WHERE kind <> 'meta' AND value IS NOT NULL) FOR UPDATE";
        ensure!(
            line.one(sql, &[]).await?.is_some(),
            "the database has a state already; give an empty one"
        );
        line.script("SET LOCAL idle_in_transaction_session_timeout = 0; DELETE FROM records")
            .await?;
        ensure!(
            self.write_all(&mut line, writes).await?,
            "a host has started on the database; stop it first"
        );
        for (file, table) in TABLES {
            copy(&connect(&directory.join(file))?, table, &line).await?;
        }
        let [sequence, clock_ms, bytes] =
            [standing.audit.sequence, standing.clock_ms, standing.audit_bytes].map(signed);
        let sql = "WITH head AS (UPDATE audit_head SET sequence = $1, hash = $2, clock_ms = $3, bytes = $4)
            UPDATE fleet SET offset_ms = $3 - (extract(epoch FROM now()) * 1000)::bigint";
        line.query(sql, &[&sequence, &standing.audit.hash, &clock_ms, &bytes]).await?;
        before_commit()?;
        line.commit().await
    }
}

async fn copy(from: &Connection, table: &str, to: &Line<'_>) -> Result<()> {
    let (client, all) = (to.client()?, format!("SELECT * FROM {table}"));
    let described = client.prepare(&all).await.map_err(explain)?;
    let types: Vec<_> = described.columns().iter().map(|column| column.type_().clone()).collect();
    let sink = client.copy_in(&format!("COPY {table} FROM STDIN BINARY")).await.map_err(explain)?;
    let (mut writer, mut select) =
        (pin!(BinaryCopyInWriter::new(sink, &types)), from.prepare(&all)?);
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let convert = |(column, kind): (usize, &Type)| -> Result<Box<dyn ToSql + Sync>> {
            Ok(match row.get_ref(column)? {
                ValueRef::Integer(number) if *kind == Type::BOOL => Box::new(number != 0),
                ValueRef::Integer(number) => Box::new(number),
                ValueRef::Text(text) if *kind == Type::TEXT => {
                    Box::new(String::from_utf8(text.to_vec())?)
                }
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Box::new(bytes.to_vec()),
                _ => bail!("a row of `{table}` is damaged; restore a backup"),
            })
        };
        let values = types.iter().enumerate().map(convert).collect::<Result<Vec<_>>>()?;
        writer
            .as_mut()
            .write(&values.iter().map(|value| &**value).collect::<Vec<_>>())
            .await
            .map_err(explain)?;
    }
    writer.finish().await.map(drop).map_err(explain)
}
