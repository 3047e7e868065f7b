//! Asks something of another host, and does what others ask of this one.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

use crate::gateway::Gateway;
use crate::log::{self, Level};
use crate::store::postgres::{Database, Hints, Host, RUNTIME, unique};

/// An errand is not begun later than this, so that none overtakes what its sender did after giving up on it.
const BEGIN_WITHIN: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Hosts of different releases share a fleet during an upgrade, so this may only gain kinds and optional fields.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Errand {
    /// To the API, about a container of that host's.
    Call(Value),
    /// Give the container to this session.
    Release { id: String, to: i64 },
}

pub enum Delivery<T> {
    Answered(T),
    /// It was not run, and never will be.
    Returned,
    /// It may have been run.
    Lost,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<E> {
    /// By the database's clock.
    until_ms: u64,
    errand: E,
}

/// Takes the errand out of the database, however its sender ends.
struct Posted(Arc<Database>, i64);

impl Gateway {
    pub async fn send_errand<T: DeserializeOwned>(
        &self,
        host: &Host,
        errand: &Errand,
    ) -> Delivery<T> {
        let Some((fleet, state)) = self.in_fleet() else { return Delivery::Returned };
        let (database, id) = (&fleet.database, unique());
        let until_ms = fleet.now_ms() + BEGIN_WITHIN.as_millis() as u64;
        let Ok(sealed) =
            state.seal_message(&format!("errand/{id}"), &Envelope { until_ms, errand })
        else {
            return Delivery::Lost;
        };
        let (mut hints, _posted) = (database.hints(), Posted(database.clone(), id));
        let is_posted = database.post_errand(id, host.session, &sealed).await.is_ok();
        loop {
            hints.wait(&id.to_string(), POLL_INTERVAL).await;
            let is_late = fleet.now_ms() > until_ms;
            let progress = match database.errand(id).await {
                Ok(Some(progress)) => progress,
                Ok(None) if is_posted || is_late => return Delivery::Lost,
                Err(_) if is_late && !fleet.has_lease() => return Delivery::Lost,
                _ => continue,
            };
            if let Some(reply) = progress.reply {
                return match state.unseal_message(&format!("reply/{id}"), &reply) {
                    Ok(Some(answer)) => Delivery::Answered(answer),
                    Ok(None) => Delivery::Returned,
                    Err(_) => Delivery::Lost,
                };
            } else if progress.is_taken && !progress.has_host {
                return Delivery::Lost;
            } else if (is_late || !progress.has_host)
                && !progress.is_taken
                && database.withdraw_errand(id).await.is_ok_and(|is_withdrawn| is_withdrawn)
            {
                return Delivery::Returned;
            }
        }
    }

    /// `call` answers a call to the API, or returns it with None. Its second argument is the errand's number.
    pub async fn serve_errands<F>(
        self: Arc<Self>,
        call: impl Fn(Value, i64) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Option<Value>> + Send,
    {
        let Some(fleet) = &self.fleet else { return };
        let (mut hints, running) = (fleet.database.hints(), Arc::new(Mutex::new(HashSet::new())));
        loop {
            let known: Vec<_> = running.lock().iter().copied().collect();
            for (id, sealed) in fleet.database.take_errands(&known).await.unwrap_or_default() {
                running.lock().insert(id);
                let (gateway, call, running) = (self.clone(), call.clone(), running.clone());
                tokio::spawn(async move {
                    let answer = gateway.run_errand(id, &sealed, call).await;
                    gateway
                        .reply(
                            id,
                            &answer
                                .inspect_err(|error| log::line(Level::Error, error))
                                .ok()
                                .flatten(),
                        )
                        .await;
                    running.lock().remove(&id);
                });
            }
            hints.wait(Hints::ERRAND, fleet.patience()).await;
        }
    }

    /// Returns when the sender of an errand no longer waits for it.
    pub async fn errand_abandoned(&self, id: i64) {
        let Some(fleet) = &self.fleet else { return };
        loop {
            sleep(POLL_INTERVAL).await;
            if matches!(fleet.database.errand(id).await, Ok(None)) {
                return;
            }
        }
    }

    async fn run_errand<F>(
        self: &Arc<Self>,
        id: i64,
        sealed: &[u8],
        call: impl Fn(Value, i64) -> F,
    ) -> Result<Option<Value>>
    where
        F: Future<Output = Option<Value>>,
    {
        let Some((fleet, state)) = self.in_fleet() else { return Ok(None) };
        // For what cannot be run, so that its sender does not ask again at once.
        let returned = async {
            sleep(POLL_INTERVAL).await;
            None
        };
        let Envelope { until_ms, errand } =
            match state.unseal_message(&format!("errand/{id}"), sealed) {
                Ok(envelope) => envelope,
                Err(error) => return Err((returned.await, error).1),
            };
        Ok(match errand {
            _ if fleet.now_ms() > until_ms || !self.has_lease() => returned.await,
            Errand::Call(forwarded) => call(forwarded, id).await,
            Errand::Release { id, to } => {
                Some(serde_json::to_value(self.release(&id, Some(to)).await)?)
            }
        })
    }

    /// Until it is stored, or the errand would no longer be taken again.
    async fn reply(&self, id: i64, answer: &Option<Value>) {
        let Some((fleet, state)) = self.in_fleet() else { return };
        let Ok(sealed) = state.seal_message(&format!("reply/{id}"), answer) else { return };
        let session = fleet.database.session();
        while fleet.database.answer_errand(id, &sealed).await.is_err()
            && fleet.database.session() == session
        {
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let (database, id) = (self.0.clone(), self.1);
        RUNTIME.spawn(async move { database.forget_errand(id).await });
    }
}
