//! RPCs between servers, in the `errands` table. They go through the database, so servers need no network path to each
//! other.

use anyhow::Result;

use super::{Database, Notifications};

pub struct RpcStatus {
    pub is_taken: bool,
    /// Whether the target server is still a member of the fleet.
    pub is_target_alive: bool,
    pub reply: Option<Vec<u8>>,
}

impl Database {
    pub async fn post_rpc(&self, id: i64, target: i64, request: &[u8]) -> Result<()> {
        let sql = "INSERT INTO errands VALUES ($1, $2, $3, false, $4)
            RETURNING (SELECT pg_notify('outbound_' || process, $5)::text FROM hosts WHERE session = $2)";
        self.control
            .query(sql, &[&id, &target, &self.connector.process, &request, &Notifications::RPC])
            .await
            .map(drop)
    }

    /// Returns `None` if the RPC no longer exists. The table is unlogged, so a database crash empties it.
    pub async fn rpc_status(&self, id: i64) -> Result<Option<RpcStatus>> {
        let sql = "SELECT is_taken, EXISTS (SELECT FROM hosts WHERE session = host), reply FROM errands WHERE id = $1";
        let row = self.control.query_opt(sql, &[&id]).await?;
        Ok(row.map(|row| RpcStatus {
            is_taken: row.get(0),
            is_target_alive: row.get(1),
            reply: row.get(2),
        }))
    }

    /// Returns true if the RPC was cancelled before its target took it, and so will never run.
    pub async fn cancel_rpc(&self, id: i64) -> Result<bool> {
        let sql = "DELETE FROM errands WHERE id = $1 AND NOT is_taken RETURNING true";
        Ok(self.control.query_opt(sql, &[&id]).await?.is_some())
    }

    pub async fn delete_rpc(&self, id: i64) -> Result<()> {
        self.control.query("DELETE FROM errands WHERE id = $1", &[&id]).await.map(drop)
    }

    /// Takes this server's RPCs that have no reply and are not in `running`. If the response to this query is lost, the
    /// next call returns the same RPCs.
    pub async fn take_rpcs(&self, running: &[i64]) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = "UPDATE errands SET is_taken = true WHERE host = $1 AND reply IS NULL AND id <> ALL ($2) RETURNING id, request";
        let rows = self.control.query(sql, &[&self.session(), &running]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub async fn reply_to_rpc(&self, id: i64, reply: &[u8]) -> Result<()> {
        let sql = "UPDATE errands SET reply = $2, request = '' WHERE id = $1 RETURNING pg_notify('outbound_' || caller, id::text)::text";
        self.control.query(sql, &[&id, &reply]).await.map(drop)
    }
}
