//! Joins the fleet, keeps the lease, and joins again after it has been lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use outbound_store::postgres::{Notifications, RUNTIME};
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::Fleet;

const MAX_TICK: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(20);
/// Notifications that this server sends to itself.
const RENEW: &str = "renew";
const MAINTENANCE: &str = "chores";

impl Fleet {
    /// Returns once this server holds its lease.
    pub async fn join(self: &Arc<Self>) -> Result<()> {
        RUNTIME.spawn(self.clone().keep_renewing());
        self.start_session().await?;
        self.renewal
            .renew(&*self.database)
            .await?
            .context("another server has ended this server's session")?;
        RUNTIME.spawn(self.clone().watch_lease());
        tokio::spawn(self.clone().keep_synchronized());
        tokio::spawn(self.clone().run_maintenance());
        Ok(())
    }

    /// Stores everything, and releases this server's containers immediately.
    pub async fn leave(&self) {
        // Hold the lock so that the server does not join again.
        let _applying = self.applying.lock().await;
        self.renewal.leave();
        let leaving = async {
            drop(self.abandon_all().await?);
            self.database.leave().await
        };
        if !matches!(timeout(self.membership.lease, leaving).await, Ok(Ok(()))) {
            warn!(
                "cannot leave the fleet; other servers can take over the containers once the lease expires"
            );
            self.database.abort_connections();
        }
    }

    async fn start_session(&self) -> Result<()> {
        let locks = self.abandon_all().await?;
        self.database.join(&self.membership.name, &self.membership.instance_key).await?;
        drop(locks);
        // Do this after joining, because from then on every change waits for this server.
        if let Err(error) = self.apply_changes(true).await {
            return Err((self.database.leave().await, error).1);
        }
        self.renewal.set_ready(self.database.session());
        self.database.notify_self(RENEW);
        Ok(())
    }

    async fn keep_renewing(self: Arc<Self>) {
        let (database, lease) = (&self.database, self.membership.lease);
        let (mut hints, mut connected_since) = (database.notifications(), Some(Instant::now()));
        loop {
            hints
                .wait(RENEW, connected_since.map_or(RETRY_INTERVAL, |_| MAX_TICK.min(lease / 5)))
                .await;
            match self.renewal.renew(&*self.database).await {
                Ok(Some(news)) => {
                    self.services.journal.clock.slew_toward(news.clock_ms);
                    // After an outage every lease has expired, so give the other servers time to
                    // renew.
                    let is_settled =
                        connected_since.get_or_insert_with(Instant::now).elapsed() > lease * 3 / 4;
                    let due = [
                        (news.has_changes, Notifications::CHANGE),
                        (news.has_rpcs, Notifications::RPC),
                        (news.needs_cleanup && is_settled, MAINTENANCE),
                    ];
                    due.iter()
                        .filter(|(is_due, _)| *is_due)
                        .for_each(|(_, hint)| database.notify_self(hint));
                }
                Ok(None) => {
                    connected_since = Some(Instant::now());
                    database.notify_self(Notifications::CHANGE);
                }
                Err(error) => {
                    if connected_since.take().is_some() {
                        warn!("cannot renew the lease: {error:#}");
                    }
                    // If the server is stuck, giving up would abort the retries that could recover
                    // it.
                    if !self.services.lease.is_held() && !self.renewal.is_stuck() {
                        database.abort_connections();
                    }
                }
            }
        }
    }

    /// Ends open requests when the lease expires. A new request checks the lease itself.
    async fn watch_lease(self: Arc<Self>) {
        let mut had_lease = true;
        while !self.renewal.has_left() {
            match (std::mem::replace(&mut had_lease, self.services.lease.is_held()), had_lease) {
                (true, false) => {
                    self.registry.containers.wake_all();
                    error!("the lease has expired, so every request is denied");
                }
                (false, true) => info!("the lease has been renewed, so requests are served again"),
                _ => {}
            }
            sleep(self.services.lease.remaining().clamp(WATCH_INTERVAL, MAX_TICK)).await;
        }
    }

    /// Applies the changes of other servers, and joins the fleet again when necessary.
    async fn keep_synchronized(self: Arc<Self>) {
        let (mut hints, mut last_failure) = (self.database.notifications(), String::new());
        loop {
            hints
                .wait(
                    Notifications::CHANGE,
                    if last_failure.is_empty() { MAINTENANCE_INTERVAL } else { MAX_TICK },
                )
                .await;
            let done = match self.renewal.needs_to_join(self.database.session()) {
                _ if self.renewal.has_left() => return,
                false => self.apply_changes(false).await,
                true => self.start_session().await.inspect(|()| {
                    warn!("this server had lost its containers, and has joined the fleet again");
                }),
            };
            let failure = done.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !failure.is_empty() && failure != last_failure {
                error!("cannot synchronize with the fleet: {failure}");
            }
            let is_local_failure = !failure.is_empty() && self.database.generation().await.is_ok();
            self.renewal.set_failing(is_local_failure);
            last_failure = failure;
        }
    }

    /// Fleet-wide maintenance that any server may do. A step that fails is retried later.
    async fn run_maintenance(self: Arc<Self>) {
        let database = &self.database;
        let removing = async {
            let mut hints = database.notifications();
            loop {
                if timeout(MAINTENANCE_INTERVAL, hints.wait(MAINTENANCE, 2 * MAINTENANCE_INTERVAL))
                    .await
                    .is_err()
                {
                    continue;
                }
                for name in database.remove_expired().await.unwrap_or_default() {
                    warn!(
                        "the server {name} has lost its lease, and its containers have been released"
                    );
                }
                let _ = database.chain_inbox().await;
            }
        };
        let maintaining = async {
            loop {
                sleep(MAINTENANCE_INTERVAL).await;
                let _ = database.delete_unused().await;
                self.maintain_containers().await;
            }
        };
        tokio::join!(removing, maintaining);
    }
}
