//! Containers' logs, and one audit log for the fleet.
//!
//! A commit extends the audit log's chain if no other is doing so. Otherwise it leaves its lines in an inbox for
//! the next that does. So no host waits for another.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::pool::Line;
use super::{Database, unsigned, wait};
use crate::history::audit::{Link, add_to_rows};
use crate::store::archive::{Archive, AuditIndexRow, Batch, Committed, Lane, LogSize};
use crate::store::packed::{pack, unpack};
use crate::store::sqlite::signed;

/// Rows of the inbox that one commit takes.
const INBOX: i64 = 64;

impl Archive for Database {
    fn commit(&self, batch: &Batch) -> Result<Committed> {
        wait(async {
            let mut line = self.journal.begin().await?;
            let sql = "INSERT INTO batches VALUES ($1, $2, now()) ON CONFLICT (process)
                DO UPDATE SET serial = $2, at = now() WHERE batches.serial < $2
                RETURNING (SELECT true FROM hosts WHERE session = $3 FOR KEY SHARE)";
            let first = line
                .one(sql, &[&self.server.process, &signed(batch.serial), &self.session()])
                .await?;
            // Otherwise the last try was made, and only its answer was lost.
            let Some(first) = first else {
                let is_member = self.fence(&mut line).await?;
                return line.roll_back().await.map(|()| committed(is_member));
            };
            let is_member = first.get::<_, Option<bool>>(0).is_some();
            if is_member {
                self.write_logs(&mut line, batch).await?;
            }
            // What a host did before it lost its lease is still the audit log's business.
            let head = "SELECT sequence, hash, clock_ms, bytes, EXISTS (SELECT FROM audit_inbox) FROM audit_head FOR UPDATE SKIP LOCKED";
            chain(&mut line, head, batch).await?;
            line.commit().await.map(|()| committed(is_member))
        })
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn shared_audit_head(&self) -> Result<Option<Link>> {
        wait(self.chain_inbox()).map(Some)
    }

    fn head(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn logs(&self) -> Result<Vec<String>> {
        let rows = wait(self.bulk.query("SELECT DISTINCT log FROM entries", &[]))?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    fn checkpoint(&self, log: &str) -> Result<Option<Vec<u8>>> {
        let row = wait(self.bulk.one("SELECT value FROM checkpoints WHERE log = $1", &[&log]))?;
        Ok(row.map(|row| row.get(0)))
    }

    fn rows(&self, lane: Lane<'_>, position: u64) -> Result<Vec<(u64, u64, Vec<u8>)>> {
        let sql = "SELECT position, before, lines FROM entries WHERE log = $1 AND denials = $2 AND position > $3 ORDER BY position LIMIT 128";
        let rows = wait(self.bulk.query(sql, &[&lane.log, &lane.denials, &signed(position)]))?;
        rows.iter()
            .map(|row| Ok((unsigned(row, 0), unsigned(row, 1), unpack(row.get(2))?)))
            .collect()
    }

    fn audit(&self, sequence: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql =
            "SELECT sequence, lines FROM audit WHERE sequence > $1 ORDER BY sequence LIMIT 64";
        let rows = wait(self.bulk.query(sql, &[&signed(sequence)]))?;
        rows.iter().map(|row| Ok((unsigned(row, 0), unpack(row.get(1))?))).collect()
    }

    fn audit_index(&self, sequence: u64) -> Result<Vec<AuditIndexRow>> {
        let sql = "SELECT sequence, first, clock_ms, size, owner FROM audit_index WHERE sequence > $1 ORDER BY sequence LIMIT 1024";
        let parse = |row| {
            let [sequence, first, clock_ms, size] =
                [0, 1, 2, 3].map(|column| unsigned(&row, column));
            AuditIndexRow { sequence, first, clock_ms, size, owner: row.get(4) }
        };
        Ok(wait(self.bulk.query(sql, &[&signed(sequence)]))?.into_iter().map(parse).collect())
    }

    fn drop_audit(&self, sequences: &[u64]) -> Result<()> {
        let sql = "WITH lines AS (DELETE FROM audit WHERE sequence = ANY ($1)) DELETE FROM audit_index WHERE sequence = ANY ($1)";
        let sequences: Vec<_> = sequences.iter().copied().map(signed).collect();
        wait(self.bulk.query(sql, &[&sequences])).map(drop)
    }

    fn log_sizes(&self) -> Result<Vec<LogSize>> {
        let sql =
            "SELECT log, sum(count)::bigint, sum(octet_length(lines)) FROM entries GROUP BY log";
        let parse =
            |row| LogSize { entries: unsigned(&row, 1), bytes: unsigned(&row, 2), log: row.get(0) };
        Ok(wait(self.bulk.query(sql, &[]))?.into_iter().map(parse).collect())
    }
}

impl Database {
    /// Adds to the audit log what was in the inbox when this began, and returns its last line.
    pub async fn chain_inbox(&self) -> Result<Link> {
        let mut until = None;
        loop {
            let sql = "SELECT sequence, hash, (SELECT min(id) FROM audit_inbox), (SELECT max(id) FROM audit_inbox) FROM audit_head";
            let row = self.bulk.one(sql, &[]).await?.context("the table `audit_head` is empty")?;
            let until = *until.get_or_insert(row.get::<_, Option<i64>>(3));
            if row.get::<_, Option<i64>>(2).is_none_or(|oldest| Some(oldest) > until) {
                return Ok(Link { sequence: unsigned(&row, 0), hash: row.get(1) });
            }
            let batch = Batch { clock_ms: self.clock().await?.0, ..Batch::default() };
            let mut line = self.bulk.begin().await?;
            let head = "SELECT sequence, hash, clock_ms, bytes, true FROM audit_head FOR UPDATE";
            chain(&mut line, head, &batch).await?;
            line.commit().await?;
        }
    }

    /// A little at a time, as a log may be long. It is looked at for a while, in case a last row comes late.
    pub(super) async fn erase_logs(&self) -> Result<()> {
        let sql = "WITH saved AS (DELETE FROM checkpoints WHERE log IN (SELECT log FROM erased)),
            done AS (DELETE FROM erased WHERE at < now() - interval '10 minutes'
                AND NOT EXISTS (SELECT FROM entries WHERE entries.log = erased.log)),
            gone AS (DELETE FROM entries WHERE ctid = ANY (ARRAY(
                SELECT entries.ctid FROM erased JOIN entries USING (log) LIMIT 5000)) RETURNING true)
            SELECT FROM gone LIMIT 1";
        while self.bulk.one(sql, &[]).await?.is_some() {}
        Ok(())
    }

    async fn write_logs(&self, line: &mut Line<'_>, batch: &Batch<'_>) -> Result<()> {
        let (me, rows, mut lengths) = (self.session(), &batch.rows, HashMap::new());
        if !rows.is_empty() {
            let logs: Vec<_> = rows.iter().map(|row| row.lane.log).collect();
            let denials: Vec<_> = rows.iter().map(|row| row.lane.denials).collect();
            let positions: Vec<_> = rows.iter().map(|row| signed(row.position)).collect();
            let counts: Vec<_> = rows.iter().map(|row| i64::from(row.count)).collect();
            let before = |row: &crate::store::archive::Row<'_>| {
                let length =
                    lengths.entry((row.lane.log.to_owned(), row.lane.denials)).or_insert(0);
                std::mem::replace(length, *length + i64::from(row.count))
            };
            let before: Vec<_> = rows.iter().map(before).collect();
            let lines: Vec<_> = rows.iter().map(|row| pack(&row.lines)).collect();
            let sql = "INSERT INTO entries SELECT log, denials, position, before + coalesce((
                    SELECT old.before + old.count FROM entries old WHERE old.log = new.log AND old.denials = new.denials
                    ORDER BY old.position DESC LIMIT 1), 0), count, lines
                FROM unnest($2::text[], $3::boolean[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bytea[])
                    AS new (log, denials, position, before, count, lines)
                JOIN containers ON incarnation = log AND host = $1";
            line.query(sql, &[&me, &logs, &denials, &positions, &before, &counts, &lines]).await?;
        }
        for (log, value) in &batch.checkpoints {
            let sql = "INSERT INTO checkpoints SELECT incarnation, $3 FROM containers WHERE incarnation = $2 AND host = $1
                ON CONFLICT (log) DO UPDATE SET value = $3";
            line.query(sql, &[&me, log, value]).await?;
        }
        for (lane, position, keep) in &batch.pruned {
            let sql = "DELETE FROM entries WHERE log = $1 AND denials = $2 AND position <= $3 AND position < (
                SELECT position FROM entries WHERE log = $1 AND denials = $2 AND before + count > (
                    SELECT before + count FROM entries WHERE log = $1 AND denials = $2 ORDER BY position DESC LIMIT 1) - $4
                ORDER BY position LIMIT 1)";
            line.query(
                sql,
                &[&lane.log, &lane.denials, &signed(*position), &i64::from(*keep.max(&1))],
            )
            .await?;
        }
        Ok(())
    }
}

fn committed(is_member: bool) -> Committed {
    if is_member { Committed::Whole } else { Committed::WithoutLogs }
}

/// `head` locks the chain's last line, if it can, and says whether the inbox may have anything.
async fn chain(line: &mut Line<'_>, head: &'static str, batch: &Batch<'_>) -> Result<()> {
    let head = line.one(head, &[]).await?;
    let mut inbox = Vec::new();
    if head.as_ref().is_some_and(|head| head.get(4)) {
        let sql = "WITH taken AS (DELETE FROM audit_inbox WHERE id IN (SELECT id FROM audit_inbox ORDER BY id LIMIT $1) RETURNING *)
            SELECT lines FROM taken ORDER BY id";
        inbox = line
            .query(sql, &[&INBOX])
            .await?
            .iter()
            .map(|row| unpack(row.get(0)))
            .collect::<Result<_>>()?;
    }
    // A host's lines stay in order, so they wait behind any that are left.
    let is_next = head.is_some() && inbox.len() < INBOX as usize;
    if !is_next && !batch.unchained.is_empty() {
        line.query("INSERT INTO audit_inbox (lines) VALUES ($1)", &[&pack(&batch.unchained)])
            .await?;
    }
    let Some(head) = head else { return Ok(()) };
    let (mut link, mut bytes) =
        (Link { sequence: unsigned(&head, 0), hash: head.get(1) }, unsigned(&head, 3));
    let (clock_ms, mut rows) = (unsigned(&head, 2).max(batch.clock_ms), Vec::new());
    for lines in inbox.iter().chain(is_next.then_some(&batch.unchained)) {
        add_to_rows(&mut rows, (&mut link, &mut bytes), clock_ms, lines);
    }
    if !rows.is_empty() {
        let sequences: Vec<_> = rows.iter().map(|row| signed(row.sequence)).collect();
        let ends: Vec<_> = rows.iter().map(|row| signed(row.bytes)).collect();
        let lines: Vec<_> = rows.iter().map(|row| pack(&row.lines)).collect();
        let firsts: Vec<_> = rows.iter().map(|row| signed(row.first)).collect();
        let sizes: Vec<_> = rows.iter().map(|row| signed(row.lines.len() as u64)).collect();
        let owners: Vec<_> = rows.iter().map(|row| &row.owner).collect();
        let sql = "WITH head AS (UPDATE audit_head SET sequence = $1, hash = $2, clock_ms = $3, bytes = $4),
            indexed AS (INSERT INTO audit_index SELECT sequence, first, $3, size, owner
                FROM unnest($5::bigint[], $8::bigint[], $9::bigint[], $10::text[]) AS new (sequence, first, size, owner))
            INSERT INTO audit SELECT sequence, $3, bytes, lines
                FROM unnest($5::bigint[], $6::bigint[], $7::bytea[]) AS new (sequence, bytes, lines)";
        let head = [signed(link.sequence), signed(clock_ms), signed(bytes)];
        line.query(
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
