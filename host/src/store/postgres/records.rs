//! The tables of [`Store`]. A write fails as [`Overtaken`] if its container is not this host's, or if its
//! shared record has a change that this host has not applied.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::pool::Line;
use super::{Database, wait};
use crate::store::records::Index;
use crate::store::{Fence, Overtaken, Store, Table, Write};

impl Store for Database {
    fn read(&self, table: Table) -> Result<Vec<(String, Vec<u8>)>> {
        let rows = wait(async {
            let sql = match table {
                Table::Containers => "SELECT id, record FROM containers",
                Table::Names => "SELECT id, names FROM containers WHERE names IS NOT NULL",
                Table::Restrictions => {
                    "SELECT incarnation, restrictions FROM containers WHERE restrictions IS NOT NULL"
                }
                Table::Approvals => "SELECT id, value FROM approvals",
                _ => {
                    let sql =
                        "SELECT key, value FROM records WHERE kind = $1 AND value IS NOT NULL";
                    return self.control.query(sql, &[&table.name()]).await;
                }
            };
            self.control.query(sql, &[]).await
        })?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>> {
        let row = wait(async {
            let sql = match table {
                Table::Containers => "SELECT record FROM containers WHERE id = $1",
                Table::Names => "SELECT names FROM containers WHERE id = $1",
                Table::Restrictions => "SELECT restrictions FROM containers WHERE incarnation = $1",
                Table::Approvals => "SELECT value FROM approvals WHERE id = $1",
                _ => {
                    let sql = "SELECT value FROM records WHERE kind = $1 AND key = $2";
                    return self.bulk.one(sql, &[&table.name(), &key]).await;
                }
            };
            self.control.one(sql, &[&key]).await
        })?;
        Ok(row.and_then(|row| row.get(0)))
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        wait(async {
            let mut line = self.control.begin().await?;
            match self.write_all(&mut line, writes).await? {
                true => line.commit().await,
                false => line.roll_back().await.and(Err(Overtaken.into())),
            }
        })
    }

    fn results_size(&self, tenant: &str) -> Result<u64> {
        let sql = "SELECT coalesce(sum(octet_length(value)), 0) FROM records WHERE kind = 'results' AND split_part(key, '/', 2) = $1";
        Ok(wait(self.bulk.one(sql, &[&tenant]))?.map_or(0, |row| super::unsigned(&row, 0)))
    }

    fn drop_results_before(&self, key: &str) -> Result<()> {
        wait(self.bulk.query("DELETE FROM records WHERE kind = 'results' AND key < $1", &[&key]))
            .map(drop)
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

impl Database {
    /// Says whether they were all this host's to make.
    pub(super) async fn write_all(&self, line: &mut Line<'_>, writes: &[Write]) -> Result<bool> {
        if !self.fence(line).await? {
            return Ok(false);
        }
        let mut generation = None;
        if writes.iter().any(|write| write.table.is_shared()) {
            // The lock on this row makes generations commit in order.
            let sql = "UPDATE fleet SET generation = generation + 1 RETURNING generation, pg_notify('outbound', 'change')::text";
            generation = line.one(sql, &[]).await?.map(|row| row.get(0));
        }
        for write in writes {
            if !self.write(line, write, generation).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn write(
        &self,
        line: &mut Line<'_>,
        write: &Write,
        generation: Option<i64>,
    ) -> Result<bool> {
        let (Write { table, key, fence, .. }, value) = (write, write.value.as_deref());
        let (me, kind) = (self.session(), table.name());
        let mut container = None;
        if let Fence::Container(id) = fence {
            let sql = "SELECT FROM containers WHERE id = $1 AND host = $2 FOR SHARE";
            if line.one(sql, &[id, &me]).await?.is_none() {
                return Ok(false);
            }
            container = Some(id);
        }
        let done = match (table, value) {
            (Table::Containers, Some(record)) => {
                let Index { incarnation, labels, handlers, is_transient } = Index::of(record)?;
                let sql = match fence {
                    Fence::New => "INSERT INTO containers (id, incarnation, host, record, labels, handlers, is_transient)
                        VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING RETURNING true",
                    _ => "UPDATE containers SET record = $4, labels = $5, handlers = $6, is_transient = $7
                        WHERE id = $1 AND incarnation = $2 AND host = $3 RETURNING true",
                };
                line.one(sql, &[key, &incarnation, &me, &record, &labels, &handlers, &is_transient])
                    .await?
            }
            (Table::Containers, None) => {
                let sql = "WITH gone AS (DELETE FROM containers WHERE id = $1 AND host = $2 RETURNING incarnation)
                    INSERT INTO erased SELECT incarnation, now() FROM gone RETURNING true";
                line.one(sql, &[key, &me]).await?
            }
            (Table::Names, _) => {
                let sql =
                    "UPDATE containers SET names = $3 WHERE id = $1 AND host = $2 RETURNING true";
                return Ok(line.one(sql, &[key, &me, &value]).await?.is_some() || value.is_none());
            }
            (Table::Restrictions, _) => {
                let sql = "UPDATE containers SET restrictions = $3 WHERE incarnation = $1 AND host = $2 RETURNING true";
                line.one(sql, &[key, &me, &value]).await?
            }
            (Table::Approvals, Some(value)) => match container {
                Some(container) => {
                    let sql = "INSERT INTO approvals VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET value = $2
                        WHERE approvals.container = $3 RETURNING true";
                    line.one(sql, &[key, &value, container]).await?
                }
                None => {
                    let sql = "UPDATE approvals SET value = $2 FROM containers
                        WHERE approvals.id = $1 AND containers.id = container AND host = $3 RETURNING true";
                    line.one(sql, &[key, &value, &me]).await?
                }
            },
            (Table::Approvals, None) => {
                return line
                    .query("DELETE FROM approvals WHERE id = $1", &[key])
                    .await
                    .map(|_| true);
            }
            _ => {
                let sql = "INSERT INTO records VALUES ($1, $2, $3, $4) ON CONFLICT (kind, key)
                    DO UPDATE SET value = $3, generation = $4
                    WHERE coalesce(records.generation, 0) <= $5 AND (records.value IS NULL OR NOT $6) RETURNING true";
                let (generation, applied) =
                    (generation.filter(|_| table.is_shared()), self.applied.load(SeqCst));
                line.one(
                    sql,
                    &[&kind, key, &value, &generation, &applied, &matches!(fence, Fence::New)],
                )
                .await?
            }
        };
        Ok(done.is_some())
    }
}
