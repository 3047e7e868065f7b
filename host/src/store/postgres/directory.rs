//! Which host owns which container, and what can be asked of all of them at once.

use anyhow::Result;
use tokio_postgres::Row;

use super::{Database, Host};
use crate::store::records::Index;

/// A container as it is stored, and as its owner last reported it.
pub struct Listed {
    pub id: String,
    pub incarnation: String,
    pub host: Option<Host>,
    pub is_attached: bool,
    pub(in crate::store) restrictions: Option<Vec<u8>>,
    pub(in crate::store) record: Vec<u8>,
}

pub(in crate::store) struct Claimed {
    pub record: Vec<u8>,
    pub names: Option<Vec<u8>>,
    pub restrictions: Option<Vec<u8>>,
    pub approvals: Vec<(String, Vec<u8>)>,
}

macro_rules! listed {
    ($rest:literal) => {
        concat!(
            "SELECT id, incarnation, host, name, is_attached, restrictions, record FROM containers
            LEFT JOIN hosts ON session = host ",
            $rest
        )
    };
}

impl Database {
    pub async fn find_container(&self, id: &str) -> Result<Option<Listed>> {
        Ok(self.control.one(listed!("WHERE id = $1"), &[&id]).await?.as_ref().map(listed))
    }

    /// In order of ID.
    pub async fn containers(
        &self,
        after: &str,
        labels: &[(&str, &str)],
        limit: usize,
    ) -> Result<Vec<Listed>> {
        let labels: Vec<_> = labels.iter().map(|(key, value)| Index::label(key, value)).collect();
        let sql = match labels.is_empty() {
            true => listed!("WHERE id > $1 AND cardinality($2::bytea[]) = 0 ORDER BY id LIMIT $3"),
            false => listed!("WHERE id > $1 AND labels @> $2 ORDER BY id LIMIT $3"),
        };
        let rows =
            self.bulk.query(sql, &[&as_text(after), &labels, &i64::try_from(limit)?]).await?;
        Ok(rows.iter().map(listed).collect())
    }

    /// Those whose own policy or overrides name the handler.
    pub async fn containers_naming(&self, handler: &str) -> Result<Vec<Listed>> {
        let rows =
            self.bulk.query(listed!("WHERE handlers @> ARRAY[$1::text]"), &[&handler]).await?;
        Ok(rows.iter().map(listed).collect())
    }

    /// Some of those that end with a run or a job, and that no host looks after.
    pub async fn orphans(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM containers WHERE is_transient AND host IS NULL LIMIT 100";
        Ok(self.bulk.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// None if there is no such container, or it is another host's.
    pub(in crate::store) async fn claim(&self, id: &str) -> Result<Option<Claimed>> {
        let sql = "UPDATE containers SET host = $2, is_attached = false
            WHERE id = $1 AND (host IS NULL OR host = $2) RETURNING record, names, incarnation, restrictions";
        let Some(row) = self.control.one(sql, &[&id, &self.session()]).await? else {
            return Ok(None);
        };
        // By a statement of its own, which sees all that the last owner wrote.
        let sql = "WITH staged AS (DELETE FROM chunks WHERE container = $2 AND NOT EXISTS (
                SELECT FROM items WHERE items.container = $2 AND items.version = chunks.version))
            SELECT id, value FROM approvals WHERE container = $1";
        let approvals = self.control.query(sql, &[&id, &row.get::<_, &str>(2)]).await?;
        Ok(Some(Claimed {
            record: row.get(0),
            names: row.get(1),
            restrictions: row.get(3),
            approvals: approvals.iter().map(pair).collect(),
        }))
    }

    /// Gives a container `to` another session, if that still is one, or else to nobody.
    pub async fn release(&self, id: &str, to: Option<i64>) -> Result<()> {
        let sql = "UPDATE containers SET host = (SELECT session FROM hosts WHERE session = $3), is_attached = false
            WHERE id = $1 AND host = $2";
        // In a transaction, so that it cannot arrive after this host has claimed the container again.
        let mut line = self.control.begin().await?;
        line.query(sql, &[&id, &self.session(), &to]).await?;
        line.commit().await
    }

    /// Says whether the container is still this host's.
    pub async fn report(&self, incarnation: &str, is_attached: bool) -> Result<bool> {
        let sql = "UPDATE containers SET is_attached = $3 WHERE incarnation = $1 AND host = $2 RETURNING true";
        Ok(self.control.one(sql, &[&incarnation, &self.session(), &is_attached]).await?.is_some())
    }

    pub async fn container_of_approval(&self, id: &str) -> Result<Option<String>> {
        let row = self
            .control
            .one("SELECT container FROM approvals WHERE id = $1", &[&as_text(id)])
            .await?;
        Ok(row.map(|row| row.get(0)))
    }

    /// The next few, in order of ID.
    pub(in crate::store) async fn approvals(
        &self,
        after: &str,
        container: Option<&str>,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = match container {
            Some(_) => {
                "SELECT id, value FROM approvals WHERE id > $1 AND container = $2 ORDER BY id LIMIT 256"
            }
            None => {
                "SELECT id, value FROM approvals WHERE id > $1 AND $2::text IS NULL ORDER BY id LIMIT 256"
            }
        };
        Ok(self
            .bulk
            .query(sql, &[&as_text(after), &container.map(as_text)])
            .await?
            .iter()
            .map(pair)
            .collect())
    }
}

fn listed(row: &Row) -> Listed {
    let host = row.get::<_, Option<i64>>(2).map(|session| Host { session, name: row.get(3) });
    Listed {
        id: row.get(0),
        incarnation: row.get(1),
        is_attached: host.is_some() && row.get(4),
        restrictions: row.get(5),
        host,
        record: row.get(6),
    }
}

fn pair(row: &Row) -> (String, Vec<u8>) {
    (row.get(0), row.get(1))
}

/// PostgreSQL's text cannot hold a NUL. No ID has either byte, so it sorts and matches alike.
fn as_text(typed: &str) -> String {
    typed.replace('\0', "\u{1}")
}
