//! Imports a state from SQLite, in one transaction.

use std::path::Path;
use std::pin::pin;

use anyhow::{Result, bail, ensure};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};

use super::Database;
use super::failover::describe_error;
use super::pool::PooledConnection;
use crate::audit::AuditLink;
use crate::signed;
use crate::sqlite::file::connect;
use crate::sqlite::{ARCHIVE_FILE, VALUES_FILE};
use crate::tables::Write;

/// Each of these tables has the same columns, in the same order, in SQLite and in PostgreSQL.
const TABLES: [(&str, &str); 7] = [
    (ARCHIVE_FILE, "checkpoints"),
    (ARCHIVE_FILE, "entries"),
    (ARCHIVE_FILE, "audit"),
    (ARCHIVE_FILE, "audit_index"),
    (VALUES_FILE, "items"),
    (VALUES_FILE, "chunks"),
    (VALUES_FILE, "usage"),
];

/// The end of the imported state's audit log, and the reading of its clock.
pub struct JournalPosition {
    pub audit: AuditLink,
    pub audit_bytes: u64,
    pub clock_ms: u64,
}

impl Database {
    /// `writes` holds all the state's records. History and handler storage are copied from the files in `directory`.
    pub(crate) async fn import(
        &self,
        writes: &[Write],
        directory: &Path,
        position: JournalPosition,
        before_commit: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut transaction = self.control.begin().await?;
        let sql = "SELECT FROM audit_head WHERE sequence = 0 AND NOT EXISTS (SELECT FROM containers)
            AND NOT EXISTS (SELECT FROM records WHERE kind <> 'meta' AND value IS NOT NULL) FOR UPDATE";
        ensure!(
            transaction.query_opt(sql, &[]).await?.is_some(),
            "the database already contains a state; use an empty database"
        );
        transaction
            .script("SET LOCAL idle_in_transaction_session_timeout = 0; DELETE FROM records")
            .await?;
        ensure!(
            self.write_all(&mut transaction, writes).await?,
            "a server has started on the database; stop it first"
        );
        for (file, table) in TABLES {
            copy(&connect(&directory.join(file))?, table, &transaction).await?;
        }
        let [sequence, clock_ms, bytes] =
            [position.audit.sequence, position.clock_ms, position.audit_bytes].map(signed);
        let sql = "WITH head AS (UPDATE audit_head SET sequence = $1, hash = $2, clock_ms = $3, bytes = $4)
            UPDATE fleet SET offset_ms = $3 - (extract(epoch FROM now()) * 1000)::bigint";
        transaction.query(sql, &[&sequence, &position.audit.hash, &clock_ms, &bytes]).await?;
        before_commit.await?;
        transaction.commit().await
    }
}

async fn copy(from: &Connection, table: &str, to: &PooledConnection<'_>) -> Result<()> {
    let (client, all) = (to.client()?, format!("SELECT * FROM {table}"));
    let described = client.prepare(&all).await.map_err(describe_error)?;
    let types: Vec<_> = described.columns().iter().map(|column| column.type_().clone()).collect();
    let sink =
        client.copy_in(&format!("COPY {table} FROM STDIN BINARY")).await.map_err(describe_error)?;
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
                _ => bail!("a row of `{table}` is corrupt; restore a backup"),
            })
        };
        let values = types.iter().enumerate().map(convert).collect::<Result<Vec<_>>>()?;
        writer
            .as_mut()
            .write(&values.iter().map(|value| &**value).collect::<Vec<_>>())
            .await
            .map_err(describe_error)?;
    }
    writer.finish().await.map(drop).map_err(describe_error)
}
