//! Containers' history logs and the fleet's single audit log, in PostgreSQL.
//!
//! A commit extends the audit log's hash chain unless another commit is already doing so. In that case it leaves its
//! lines in an inbox for a later commit to chain, so no server waits for another.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::pool::PooledConnection;
use super::{Database, unsigned};
use crate::archive::{Archive, AuditIndexRow, Batch, Committed, LogPart, LogSize};
use crate::audit::{AuditLink, add_to_rows};
use crate::compression::{compress, decompress};
use crate::signed;

/// The most inbox rows that one commit chains.
const INBOX_BATCH: i64 = 64;

#[async_trait]
impl Archive for Database {
    async fn commit(&self, batch: Arc<Batch>) -> Result<Committed> {
        let mut transaction = self.journal.begin().await?;
        let sql = "INSERT INTO batches VALUES ($1, $2, now()) ON CONFLICT (process)
                DO UPDATE SET serial = $2, at = now() WHERE batches.serial < $2
                RETURNING (SELECT true FROM hosts WHERE session = $3 FOR KEY SHARE)";
        let first = transaction
            .query_opt(sql, &[&self.connector.process, &signed(batch.serial), &self.session()])
            .await?;
        // No row means that an earlier attempt committed this batch, and only its response was lost.
        let Some(first) = first else {
            let is_member = self.lock_membership(&mut transaction).await?;
            return transaction.roll_back().await.map(|()| committed(is_member));
        };
        let is_member = first.get::<_, Option<bool>>(0).is_some();
        if is_member {
            self.write_logs(&mut transaction, &batch).await?;
        }
        // The audit log must record what a server did even if the server has since lost its lease.
        let head = "SELECT sequence, hash, clock_ms, bytes, EXISTS (SELECT FROM audit_inbox) FROM audit_head FOR UPDATE SKIP LOCKED";
        chain(&mut transaction, head, &batch).await?;
        transaction.commit().await.map(|()| committed(is_member))
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn shared_audit_head(&self) -> Result<Option<AuditLink>> {
        self.chain_inbox().await.map(Some)
    }

    async fn head(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn logs(&self) -> Result<Vec<String>> {
        let rows = self.bulk.query("SELECT DISTINCT log FROM entries", &[]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn checkpoint(&self, log: &str) -> Result<Option<Vec<u8>>> {
        let row =
            self.bulk.query_opt("SELECT value FROM checkpoints WHERE log = $1", &[&log]).await?;
        Ok(row.map(|row| row.get(0)))
    }

    async fn rows(&self, part: &LogPart, position: u64) -> Result<Vec<(u64, u64, Vec<u8>)>> {
        let sql = "SELECT position, before, lines FROM entries WHERE log = $1 AND denials = $2 AND position > $3 ORDER BY position LIMIT 128";
        let rows = self.bulk.query(sql, &[&&*part.log, &part.denials, &signed(position)]).await?;
        parse_blocking(rows, |row| {
            Ok((unsigned(row, 0), unsigned(row, 1), decompress(row.get(2))?))
        })
        .await
    }

    async fn audit(&self, sequence: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql =
            "SELECT sequence, lines FROM audit WHERE sequence > $1 ORDER BY sequence LIMIT 64";
        let rows = self.bulk.query(sql, &[&signed(sequence)]).await?;
        parse_blocking(rows, |row| Ok((unsigned(row, 0), decompress(row.get(1))?))).await
    }

    async fn audit_index(&self, sequence: u64) -> Result<Vec<AuditIndexRow>> {
        let sql = "SELECT sequence, first, clock_ms, size, owner FROM audit_index WHERE sequence > $1 ORDER BY sequence LIMIT 1024";
        let parse = |row| {
            let [sequence, first, clock_ms, size] =
                [0, 1, 2, 3].map(|column| unsigned(&row, column));
            AuditIndexRow { sequence, first, clock_ms, size, owner: row.get(4) }
        };
        Ok(self.bulk.query(sql, &[&signed(sequence)]).await?.into_iter().map(parse).collect())
    }

    async fn drop_audit(&self, sequences: Vec<u64>) -> Result<()> {
        let sql = "WITH lines AS (DELETE FROM audit WHERE sequence = ANY ($1)) DELETE FROM audit_index WHERE sequence = ANY ($1)";
        let sequences: Vec<_> = sequences.iter().copied().map(signed).collect();
        self.bulk.query(sql, &[&sequences]).await.map(drop)
    }

    async fn log_sizes(&self) -> Result<Vec<LogSize>> {
        let sql =
            "SELECT log, sum(count)::bigint, sum(octet_length(lines)) FROM entries GROUP BY log";
        let parse =
            |row| LogSize { entries: unsigned(&row, 1), bytes: unsigned(&row, 2), log: row.get(0) };
        Ok(self.bulk.query(sql, &[]).await?.into_iter().map(parse).collect())
    }
}

impl Database {
    /// Chains the lines that were in the inbox when this call began, and returns the audit log's last line.
    pub async fn chain_inbox(&self) -> Result<AuditLink> {
        let mut until = None;
        loop {
            let sql = "SELECT sequence, hash, (SELECT min(id) FROM audit_inbox), (SELECT max(id) FROM audit_inbox) FROM audit_head";
            let row =
                self.bulk.query_opt(sql, &[]).await?.context("the table `audit_head` is empty")?;
            let until = *until.get_or_insert(row.get::<_, Option<i64>>(3));
            if row.get::<_, Option<i64>>(2).is_none_or(|oldest| Some(oldest) > until) {
                return Ok(AuditLink { sequence: unsigned(&row, 0), hash: row.get(1) });
            }
            let batch = Batch { clock_ms: self.clock().await?.0, ..Batch::default() };
            let mut transaction = self.bulk.begin().await?;
            let head = "SELECT sequence, hash, clock_ms, bytes, true FROM audit_head FOR UPDATE";
            chain(&mut transaction, head, &batch).await?;
            transaction.commit().await?;
        }
    }

    /// Deletes the logs of deleted containers, in small batches because a log may be long. Each log stays listed in
    /// `erased` for ten minutes, in case a last row arrives late.
    pub(super) async fn erase_logs(&self) -> Result<()> {
        let sql = "WITH saved AS (DELETE FROM checkpoints WHERE log IN (SELECT log FROM erased)),
            done AS (DELETE FROM erased WHERE at < now() - interval '10 minutes'
                AND NOT EXISTS (SELECT FROM entries WHERE entries.log = erased.log)),
            gone AS (DELETE FROM entries WHERE ctid = ANY (ARRAY(
                SELECT entries.ctid FROM erased JOIN entries USING (log) LIMIT 5000)) RETURNING true)
            SELECT FROM gone LIMIT 1";
        while self.bulk.query_opt(sql, &[]).await?.is_some() {}
        Ok(())
    }

    async fn write_logs(
        &self,
        transaction: &mut PooledConnection<'_>,
        batch: &Batch,
    ) -> Result<()> {
        let (session, rows, mut lengths) = (self.session(), &batch.rows, HashMap::new());
        if !rows.is_empty() {
            let logs: Vec<_> = rows.iter().map(|row| &*row.part.log).collect();
            let denials: Vec<_> = rows.iter().map(|row| row.part.denials).collect();
            let positions: Vec<_> = rows.iter().map(|row| signed(row.position)).collect();
            let counts: Vec<_> = rows.iter().map(|row| i64::from(row.count)).collect();
            let before = |row: &crate::archive::LogRow| {
                let length =
                    lengths.entry((row.part.log.to_owned(), row.part.denials)).or_insert(0);
                std::mem::replace(length, *length + i64::from(row.count))
            };
            let before: Vec<_> = rows.iter().map(before).collect();
            let lines: Vec<_> = rows.iter().map(|row| compress(&row.lines)).collect();
            let sql = "INSERT INTO entries SELECT log, denials, position, before + coalesce((
                    SELECT old.before + old.count FROM entries old WHERE old.log = new.log AND old.denials = new.denials
                    ORDER BY old.position DESC LIMIT 1), 0), count, lines
                FROM unnest($2::text[], $3::boolean[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bytea[])
                    AS new (log, denials, position, before, count, lines)
                JOIN containers ON incarnation = log AND host = $1";
            transaction
                .query(sql, &[&session, &logs, &denials, &positions, &before, &counts, &lines])
                .await?;
        }
        for (log, value) in &batch.checkpoints {
            let sql = "INSERT INTO checkpoints SELECT incarnation, $3 FROM containers WHERE incarnation = $2 AND host = $1
                ON CONFLICT (log) DO UPDATE SET value = $3";
            transaction.query(sql, &[&session, &&**log, value]).await?;
        }
        for (part, position, keep) in &batch.pruned {
            let sql = "DELETE FROM entries WHERE log = $1 AND denials = $2 AND position <= $3 AND position < (
                SELECT position FROM entries WHERE log = $1 AND denials = $2 AND before + count > (
                    SELECT before + count FROM entries WHERE log = $1 AND denials = $2 ORDER BY position DESC LIMIT 1) - $4
                ORDER BY position LIMIT 1)";
            transaction
                .query(
                    sql,
                    &[&&*part.log, &part.denials, &signed(*position), &i64::from(*keep.max(&1))],
                )
                .await?;
        }
        Ok(())
    }
}

fn committed(is_member: bool) -> Committed {
    if is_member { Committed::Complete } else { Committed::WithoutLogs }
}

/// Chains the inbox and the batch's audit lines. The `head` query locks the chain's last line if it can, and returns
/// whether the inbox may contain rows.
async fn chain(
    transaction: &mut PooledConnection<'_>,
    head: &'static str,
    batch: &Batch,
) -> Result<()> {
    let head = transaction.query_opt(head, &[]).await?;
    let mut inbox = Vec::new();
    if head.as_ref().is_some_and(|head| head.get(4)) {
        let sql = "WITH taken AS (DELETE FROM audit_inbox WHERE id IN (SELECT id FROM audit_inbox ORDER BY id LIMIT $1) RETURNING *)
            SELECT lines FROM taken ORDER BY id";
        inbox = transaction
            .query(sql, &[&INBOX_BATCH])
            .await?
            .iter()
            .map(|row| decompress(row.get(0)))
            .collect::<Result<_>>()?;
    }
    // A server's lines must stay in order, so they go to the inbox if it still has rows.
    let is_next = head.is_some() && inbox.len() < INBOX_BATCH as usize;
    if !is_next && !batch.unchained.is_empty() {
        transaction
            .query("INSERT INTO audit_inbox (lines) VALUES ($1)", &[&compress(&batch.unchained)])
            .await?;
    }
    let Some(head) = head else { return Ok(()) };
    let (mut link, mut bytes) =
        (AuditLink { sequence: unsigned(&head, 0), hash: head.get(1) }, unsigned(&head, 3));
    let (clock_ms, mut rows) = (unsigned(&head, 2).max(batch.clock_ms), Vec::new());
    for lines in inbox.iter().chain(is_next.then_some(&batch.unchained)) {
        add_to_rows(&mut rows, (&mut link, &mut bytes), clock_ms, lines);
    }
    if !rows.is_empty() {
        let sequences: Vec<_> = rows.iter().map(|row| signed(row.sequence)).collect();
        let ends: Vec<_> = rows.iter().map(|row| signed(row.bytes)).collect();
        let lines: Vec<_> = rows.iter().map(|row| compress(&row.lines)).collect();
        let firsts: Vec<_> = rows.iter().map(|row| signed(row.first)).collect();
        let sizes: Vec<_> = rows.iter().map(|row| signed(row.lines.len() as u64)).collect();
        let owners: Vec<_> = rows.iter().map(|row| &row.owner).collect();
        let sql = "WITH head AS (UPDATE audit_head SET sequence = $1, hash = $2, clock_ms = $3, bytes = $4),
            indexed AS (INSERT INTO audit_index SELECT sequence, first, $3, size, owner
                FROM unnest($5::bigint[], $8::bigint[], $9::bigint[], $10::text[]) AS new (sequence, first, size, owner))
            INSERT INTO audit SELECT sequence, $3, bytes, lines
                FROM unnest($5::bigint[], $6::bigint[], $7::bytea[]) AS new (sequence, bytes, lines)";
        let head = [signed(link.sequence), signed(clock_ms), signed(bytes)];
        transaction
            .query(
                sql,
                &[
                    &head[0], &link.hash, &head[1], &head[2], &sequences, &ends, &lines, &firsts,
                    &sizes, &owners,
                ],
            )
            .await?;
    }
    Ok(())
}

/// Parses on a blocking thread, because the rows can hold megabytes.
async fn parse_blocking<T: Send + 'static>(
    rows: Vec<tokio_postgres::Row>,
    parse: fn(&tokio_postgres::Row) -> Result<T>,
) -> Result<Vec<T>> {
    tokio::task::spawn_blocking(move || rows.iter().map(parse).collect()).await?
}
