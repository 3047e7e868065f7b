//! RPCs between the servers of a fleet, sent through the database.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use outbound_store::postgres::{Database, Notifications, RUNTIME, ServerSession, random_id};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;
use tracing::error;

use super::Fleet;

/// An RPC must start within this time, so that it cannot run after something that its sender did
/// once it had given up.
const START_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Servers of different releases share a fleet during an upgrade, so this may only gain variants
/// and optional fields.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Rpc {
    /// An API call about a container that the receiver owns.
    Call(Value),
    /// Transfers the container to the session `to`.
    Release { id: String, to: i64 },
}

pub enum Delivery<T> {
    Answered(T),
    /// The RPC did not run and never will.
    NotRun,
    /// The RPC may or may not have run.
    Lost,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<E> {
    /// The deadline for starting the RPC, by the database's clock.
    until_ms: u64,
    #[serde(rename = "errand")]
    rpc: E,
}

/// Deletes the RPC from the database when dropped, even if the sender is cancelled.
struct PendingRpc(Arc<Database>, i64);

impl Fleet {
    pub async fn send_rpc<T: DeserializeOwned>(
        &self,
        receiver: &ServerSession,
        rpc: &Rpc,
    ) -> Delivery<T> {
        let (database, id) = (&self.database, random_id());
        let until_ms = self.renewal.database_ms() + START_TIMEOUT.as_millis() as u64;
        let Ok(encrypted) =
            self.state.encrypt_message(&format!("errand/{id}"), &Envelope { until_ms, rpc })
        else {
            return Delivery::Lost;
        };
        let (mut hints, _pending) = (database.notifications(), PendingRpc(database.clone(), id));
        let is_posted = database.post_rpc(id, receiver.session, &encrypted).await.is_ok();
        loop {
            hints.wait(&id.to_string(), POLL_INTERVAL).await;
            let is_late = self.renewal.database_ms() > until_ms;
            let progress = match database.rpc_status(id).await {
                Ok(Some(progress)) => progress,
                Ok(None) if is_posted || is_late => return Delivery::Lost,
                Err(_) if is_late && !self.services.lease.is_held() => return Delivery::Lost,
                _ => continue,
            };
            if let Some(reply) = progress.reply {
                return match self.state.decrypt_message(&format!("reply/{id}"), &reply) {
                    Ok(Some(answer)) => Delivery::Answered(answer),
                    Ok(None) => Delivery::NotRun,
                    Err(_) => Delivery::Lost,
                };
            } else if progress.is_taken && !progress.is_target_alive {
                return Delivery::Lost;
            } else if (is_late || !progress.is_target_alive)
                && !progress.is_taken
                && database.cancel_rpc(id).await.is_ok_and(|is_withdrawn| is_withdrawn)
            {
                return Delivery::NotRun;
            }
        }
    }

    /// `call` runs a forwarded API call, given the RPC's ID. It returns `None` if the sender should
    /// retry.
    pub async fn serve_rpcs<F>(
        self: Arc<Self>,
        call: impl Fn(Value, i64) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Option<Value>> + Send,
    {
        let (mut hints, running) =
            (self.database.notifications(), Arc::new(Mutex::new(HashSet::new())));
        loop {
            let known: Vec<_> = running.lock().iter().copied().collect();
            for (id, encrypted) in self.database.take_rpcs(&known).await.unwrap_or_default() {
                running.lock().insert(id);
                let (fleet, call, running) = (self.clone(), call.clone(), running.clone());
                tokio::spawn(async move {
                    let answer = fleet.run_rpc(id, &encrypted, call).await;
                    fleet
                        .reply(id, &answer.inspect_err(|error| error!("{error}")).ok().flatten())
                        .await;
                    running.lock().remove(&id);
                });
            }
            hints.wait(Notifications::RPC, self.rpc_timeout()).await;
        }
    }

    /// Returns when the sender of an RPC has stopped waiting for it.
    pub async fn wait_until_rpc_abandoned(&self, id: i64) {
        loop {
            sleep(POLL_INTERVAL).await;
            if matches!(self.database.rpc_status(id).await, Ok(None)) {
                return;
            }
        }
    }

    async fn run_rpc<F>(
        self: &Arc<Self>,
        id: i64,
        encrypted: &[u8],
        call: impl Fn(Value, i64) -> F,
    ) -> Result<Option<Value>>
    where
        F: Future<Output = Option<Value>>,
    {
        // Delay the reply to an RPC that cannot run, so that its sender does not retry immediately.
        let not_run = async {
            sleep(POLL_INTERVAL).await;
            None
        };
        let Envelope { until_ms, rpc } =
            match self.state.decrypt_message(&format!("errand/{id}"), encrypted) {
                Ok(envelope) => envelope,
                Err(error) => return Err((not_run.await, error).1),
            };
        Ok(match rpc {
            _ if self.renewal.database_ms() > until_ms || !self.services.lease.is_held() => {
                not_run.await
            }
            Rpc::Call(forwarded) => call(forwarded, id).await,
            Rpc::Release { id, to } => {
                Some(serde_json::to_value(self.release(&id, Some(to)).await)?)
            }
        })
    }

    /// Retries until the reply is stored or this server's session has ended.
    async fn reply(&self, id: i64, answer: &Option<Value>) {
        let Ok(encrypted) = self.state.encrypt_message(&format!("reply/{id}"), answer) else {
            return;
        };
        let session = self.database.session();
        while self.database.reply_to_rpc(id, &encrypted).await.is_err()
            && self.database.session() == session
        {
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for PendingRpc {
    fn drop(&mut self) {
        let (database, id) = (self.0.clone(), self.1);
        RUNTIME.spawn(async move { database.delete_rpc(id).await });
    }
}
