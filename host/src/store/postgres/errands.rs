//! What one host asks of another. It goes through the database, so hosts need no way to each other.

use anyhow::Result;

use super::Database;

pub struct Progress {
    pub is_taken: bool,
    /// Whether the host that it is for is still a member.
    pub has_host: bool,
    pub reply: Option<Vec<u8>>,
}

impl Database {
    pub async fn post_errand(&self, id: i64, host: i64, request: &[u8]) -> Result<()> {
        let sql = "INSERT INTO errands VALUES ($1, $2, $3, false, $4)
            RETURNING (SELECT pg_notify('outbound_' || process, 'errand')::text FROM hosts WHERE session = $2)";
        self.control.query(sql, &[&id, &host, &self.server.process, &request]).await.map(drop)
    }

    /// None if it is gone, as all are after a crash of the database.
    pub async fn errand(&self, id: i64) -> Result<Option<Progress>> {
        let sql = "SELECT is_taken, EXISTS (SELECT FROM hosts WHERE session = host), reply FROM errands WHERE id = $1";
        let row = self.control.one(sql, &[&id]).await?;
        Ok(row.map(|row| Progress {
            is_taken: row.get(0),
            has_host: row.get(1),
            reply: row.get(2),
        }))
    }

    /// Says whether it is certain never to be run.
    pub async fn withdraw_errand(&self, id: i64) -> Result<bool> {
        let sql = "DELETE FROM errands WHERE id = $1 AND NOT is_taken RETURNING true";
        Ok(self.control.one(sql, &[&id]).await?.is_some())
    }

    pub async fn forget_errand(&self, id: i64) -> Result<()> {
        self.control.query("DELETE FROM errands WHERE id = $1", &[&id]).await.map(drop)
    }

    /// Those for this host that have no reply and are not `running`. So one whose taking went unheard comes again.
    pub async fn take_errands(&self, running: &[i64]) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = "UPDATE errands SET is_taken = true WHERE host = $1 AND reply IS NULL AND id <> ALL ($2) RETURNING id, request";
        let rows = self.control.query(sql, &[&self.session(), &running]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub async fn answer_errand(&self, id: i64, reply: &[u8]) -> Result<()> {
        let sql = "UPDATE errands SET reply = $2, request = '' WHERE id = $1 RETURNING pg_notify('outbound_' || caller, id::text)::text";
        self.control.query(sql, &[&id, &reply]).await.map(drop)
    }
}
