//! Membership of the fleet, and how far each member has applied the shared records.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Serialize;

use super::pool::Line;
use super::{Database, schema, unique, unsigned};

/// A member, as others address it.
pub struct Host {
    pub session: i64,
    pub name: String,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Host")]
pub struct Member {
    /// It is a new one each time that the host joins.
    pub id: String,
    name: String,
    version: String,
    /// Those that it owns.
    containers: u64,
    /// How long its lease still lasts. At 0, another host is about to take it away.
    lease_ms: u64,
}

/// What a host learns as it renews its lease, and so repairs a missed hint by.
pub struct News {
    pub clock_ms: u64,
    pub has_changes: bool,
    pub has_errands: bool,
    /// Whether some host's lease has run out, or lines wait to join the audit log.
    pub has_chores: bool,
}

/// A shared record as it is now.
pub struct Changed {
    pub kind: String,
    pub key: String,
    pub value: Option<Vec<u8>>,
}

impl Database {
    /// Begins a new session, and ends any earlier one from the same `place`, whose host cannot be running.
    pub async fn join(&self, name: &str, place: &str) -> Result<()> {
        let (session, mut line) = (unique(), self.control.begin().await?);
        schema::version(&mut line).await?;
        line.query("DELETE FROM hosts WHERE place = $1", &[&place]).await?;
        line.query(
            "INSERT INTO hosts VALUES ($1, $2, $3, $4, $5, clock_timestamp() + make_interval(secs => $6), 0)",
            &[&session, &self.server.process, &name, &place, &env!("CARGO_PKG_VERSION"), &self.server.lease.as_secs_f64()],
        )
        .await?;
        line.commit().await?;
        self.session.store(session, SeqCst);
        Ok(())
    }

    /// For work on all of the state: joins, and takes every container.
    pub(in crate::store) async fn join_alone(&self) -> Result<()> {
        self.remove_expired().await?;
        let running = self.control.query("SELECT name FROM hosts ORDER BY name", &[]).await?;
        let names: Vec<&str> = running.iter().map(|row| row.get(0)).collect();
        ensure!(names.is_empty(), "hosts are using it; stop {} first", names.join(", "));
        self.join("maintenance", &unique().to_string()).await?;
        let taking = "UPDATE containers SET host = $1 WHERE host IS NULL";
        self.control.query(taking, &[&self.session()]).await?;
        self.set_applied(self.generation().await?).await
    }

    /// Its containers are free at once.
    pub async fn leave(&self) -> Result<()> {
        self.control
            .query("DELETE FROM hosts WHERE session = $1", &[&self.session()])
            .await
            .map(drop)
    }

    /// None if the session has been ended, or a newer release has migrated the schema. One that has only expired goes on, as nobody has acted on that.
    pub async fn renew(&self, session: i64) -> Result<Option<News>> {
        let sql = "UPDATE hosts SET expires = clock_timestamp() + make_interval(secs => $2) FROM fleet
            WHERE session = $1 AND (SELECT version FROM format) <= $3
            RETURNING (extract(epoch FROM clock_timestamp()) * 1000)::bigint + offset_ms, generation > applied,
                EXISTS (SELECT FROM errands WHERE host = $1 AND reply IS NULL),
                EXISTS (SELECT FROM hosts WHERE session <> $1 AND expires < clock_timestamp()) OR EXISTS (SELECT FROM audit_inbox)";
        let row = self
            .lease
            .one(sql, &[&session, &self.server.lease.as_secs_f64(), &schema::FORMAT])
            .await?;
        Ok(row.map(|row| News {
            clock_ms: unsigned(&row, 0),
            has_changes: row.get(1),
            has_errands: row.get(2),
            has_chores: row.get(3),
        }))
    }

    /// The fleet's clock, and how far the time of day is ahead of it.
    pub async fn clock(&self) -> Result<(u64, i64)> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint + offset_ms, -offset_ms FROM fleet";
        let row = self.control.one(sql, &[]).await?.context("the table `fleet` is empty")?;
        Ok((unsigned(&row, 0), row.get(1)))
    }

    /// Returns their names.
    pub async fn remove_expired(&self) -> Result<Vec<String>> {
        let sql =
            "DELETE FROM hosts WHERE expires < clock_timestamp() AND session <> $1 RETURNING name";
        Ok(self
            .control
            .query(sql, &[&self.session()])
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let sql =
            "SELECT session, name, version, (SELECT count(*) FROM containers WHERE host = session),
            greatest(0, extract(epoch FROM expires - clock_timestamp()) * 1000)::bigint FROM hosts";
        let member = |row: &tokio_postgres::Row| Member {
            id: format!("{:016x}", unsigned(row, 0)),
            name: row.get(1),
            version: row.get(2),
            containers: unsigned(row, 3),
            lease_ms: unsigned(row, 4),
        };
        Ok(self.bulk.query(sql, &[]).await?.iter().map(member).collect())
    }

    pub async fn generation(&self) -> Result<i64> {
        let row = self.control.one("SELECT generation FROM fleet", &[]).await?;
        Ok(row.context("the table `fleet` is empty")?.get(0))
    }

    /// The newest generation, and the shared records that this host has not applied, or all of them.
    pub(in crate::store) async fn changes(&self, is_whole: bool) -> Result<(i64, Vec<Changed>)> {
        let sql = "SELECT fleet.generation, kind, key, value FROM fleet LEFT JOIN records ON records.generation > $1";
        let rows = self
            .control
            .query(sql, &[&if is_whole { -1 } else { self.applied.load(SeqCst) }])
            .await?;
        let changed = |row: &tokio_postgres::Row| {
            Some(Changed { kind: row.get::<_, Option<_>>(1)?, key: row.get(2), value: row.get(3) })
        };
        Ok((
            rows.first().context("the table `fleet` is empty")?.get(0),
            rows.iter().filter_map(changed).collect(),
        ))
    }

    pub async fn set_applied(&self, generation: i64) -> Result<()> {
        self.applied.store(generation, SeqCst);
        let sql = "UPDATE hosts SET applied = $2 WHERE session = $1 AND applied < $2";
        self.control.query(sql, &[&self.session(), &generation]).await.map(drop)
    }

    /// The name of some member that has not applied `generation`.
    pub async fn laggard(&self, generation: i64) -> Result<Option<String>> {
        let row = self
            .control
            .one("SELECT name FROM hosts WHERE applied < $1 LIMIT 1", &[&generation])
            .await?;
        Ok(row.map(|row| row.get(0)))
    }

    /// One host at a time exports the audit log. If it is this one, stores how far that has come, unless
    /// another has come further, and returns where to go on.
    pub async fn export_from(&self, reached: Option<u64>, start: u64) -> Result<Option<u64>> {
        let sql = "UPDATE exporter SET host = $1, sequence = greatest(coalesce(sequence, $3), $2)
            WHERE host IS NULL OR host = $1 RETURNING sequence";
        let row = self
            .bulk
            .one(sql, &[&self.session(), &reached.map(u64::cast_signed), &start.cast_signed()])
            .await?;
        Ok(row.map(|row| unsigned(&row, 0)))
    }

    /// Drops what nobody needs any more. Any host may, at any time.
    pub async fn tidy(&self) -> Result<()> {
        let sql = "WITH deleted AS (
                DELETE FROM records WHERE value IS NULL AND generation <= (SELECT min(applied) FROM hosts)),
            orphaned AS (DELETE FROM errands WHERE caller NOT IN (SELECT process FROM hosts))
            DELETE FROM batches WHERE at < now() - interval '30 days' AND process NOT IN (SELECT process FROM hosts)";
        self.bulk.query(sql, &[]).await?;
        self.erase_logs().await
    }

    /// Whether this host is a member. If so, it stays one until the transaction ends.
    pub(super) async fn fence(&self, line: &mut Line<'_>) -> Result<bool> {
        let sql = "SELECT FROM hosts WHERE session = $1 FOR KEY SHARE";
        Ok(line.one(sql, &[&self.session()]).await?.is_some())
    }
}
