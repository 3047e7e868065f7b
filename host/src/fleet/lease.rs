//! Joins the fleet, keeps the lease, and joins again after it has been lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::Fleet;
use crate::gateway::Gateway;
use crate::history::uptime_ms;
use crate::log::{self, Level};
use crate::store::postgres::{Hints, News, RUNTIME};

/// Of the lease, in percent. The rest is for clocks that differ, and for a request that has just been let go.
const USED: u32 = 80;
const LONGEST_TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const TIDY_INTERVAL: Duration = Duration::from_secs(20);
/// Hints that this host gives itself.
const RENEW: &str = "renew";
const CHORES: &str = "chores";

impl Gateway {
    /// Returns once this host has its lease.
    pub async fn join_fleet(self: &Arc<Self>) -> Result<()> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        RUNTIME.spawn(self.clone().keep_lease());
        self.enter(fleet).await?;
        self.renew(fleet).await?.context("another host has ended this one's session")?;
        RUNTIME.spawn(self.clone().watch_lease());
        tokio::spawn(self.clone().keep_up());
        tokio::spawn(self.clone().do_chores());
        Ok(())
    }

    /// Stores all, and frees this host's containers at once.
    pub async fn leave_fleet(&self) {
        let Some(fleet) = &self.fleet else { return };
        // So that it does not join again.
        let _applying = fleet.applying.lock().await;
        fleet.ready.store(-1, SeqCst);
        fleet.deadline_ms.store(0, SeqCst);
        let leaving = async {
            drop(self.give_up_all().await?);
            fleet.database.leave().await
        };
        if !matches!(timeout(fleet.membership.lease, leaving).await, Ok(Ok(()))) {
            log::line(
                Level::Warn,
                "cannot leave the fleet, so its containers are free once its lease has run out",
            );
            fleet.database.give_up();
        }
    }

    async fn enter(self: &Arc<Self>, fleet: &Fleet) -> Result<()> {
        let turns = self.give_up_all().await?;
        fleet.database.join(&fleet.membership.name, &fleet.membership.place).await?;
        drop(turns);
        // Only now, as from now on every change waits for this host.
        if let Err(error) = self.apply_changes(true).await {
            return Err((fleet.database.leave().await, error).1);
        }
        fleet.ready.store(fleet.database.session(), SeqCst);
        fleet.database.hint_self(RENEW);
        Ok(())
    }

    async fn renew(&self, fleet: &Fleet) -> Result<Option<News>> {
        let (session, sent_ms, lease) =
            (fleet.database.session(), uptime_ms(), fleet.membership.lease);
        // Or a revocation would never hold here, and every change would wait for this host.
        anyhow::ensure!(!fleet.is_stuck(), "this host cannot apply what others have changed");
        let renewing = timeout(lease / 2, fleet.database.renew(session));
        let news = renewing.await.ok().context("the database does not answer")??;
        if let Some(news) = &news {
            fleet.clock_offset_ms.store(news.clock_ms.cast_signed() - sent_ms, SeqCst);
        }
        if news.is_none() {
            if session == fleet.database.session() {
                fleet.deadline_ms.store(0, SeqCst);
                fleet.ended.store(session, SeqCst);
            }
        } else if fleet.ready.load(SeqCst) == session {
            fleet
                .deadline_ms
                .fetch_max(sent_ms + i64::try_from((lease * USED / 100).as_millis())?, SeqCst);
        }
        Ok(news)
    }

    async fn keep_lease(self: Arc<Self>) {
        let Some(fleet) = &self.fleet else { return };
        let (database, lease) = (&fleet.database, fleet.membership.lease);
        let (mut hints, mut in_touch_since) = (database.hints(), Some(Instant::now()));
        loop {
            hints.wait(RENEW, in_touch_since.map_or(RETRY, |_| LONGEST_TICK.min(lease / 5))).await;
            match self.renew(fleet).await {
                Ok(Some(news)) => {
                    self.journal.clock.follow(news.clock_ms);
                    // After an outage every lease has run out, and the others get time to renew theirs.
                    let is_settled =
                        in_touch_since.get_or_insert_with(Instant::now).elapsed() > lease * 3 / 4;
                    let due = [
                        (news.has_changes, Hints::CHANGE),
                        (news.has_errands, Hints::ERRAND),
                        (news.has_chores && is_settled, CHORES),
                    ];
                    due.iter()
                        .filter(|(is_due, _)| *is_due)
                        .for_each(|(_, hint)| database.hint_self(hint));
                }
                Ok(None) => {
                    in_touch_since = Some(Instant::now());
                    database.hint_self(Hints::CHANGE);
                }
                Err(error) => {
                    if in_touch_since.take().is_some() {
                        log::line(Level::Warn, format_args!("cannot renew the lease: {error:#}"));
                    }
                    // For one that is stuck, that would break the tries that could free it.
                    if !fleet.has_lease() && !fleet.is_stuck() {
                        database.give_up();
                    }
                }
            }
        }
    }

    /// A request looks at the clock itself. This ends what is already open.
    async fn watch_lease(self: Arc<Self>) {
        let Some(fleet) = &self.fleet else { return };
        let mut had_lease = true;
        while fleet.ready.load(SeqCst) >= 0 {
            match (std::mem::replace(&mut had_lease, fleet.has_lease()), had_lease) {
                (true, false) => {
                    self.containers().iter().for_each(|container| container.wake());
                    log::line(Level::Error, "the lease has lapsed, so every request is denied");
                }
                (false, true) => log::line(Level::Info, "the lease holds again"),
                _ => {}
            }
            let left = Duration::from_millis(
                (fleet.deadline_ms.load(SeqCst) - uptime_ms()).try_into().unwrap_or(0),
            );
            sleep(left.clamp(WATCH_INTERVAL, LONGEST_TICK)).await;
        }
    }

    /// Applies what others change, and joins again when that is due.
    async fn keep_up(self: Arc<Self>) {
        let Some(fleet) = &self.fleet else { return };
        let (mut hints, mut last_failure) = (fleet.database.hints(), String::new());
        loop {
            hints
                .wait(
                    Hints::CHANGE,
                    if last_failure.is_empty() { TIDY_INTERVAL } else { LONGEST_TICK },
                )
                .await;
            let (session, ready) = (fleet.database.session(), fleet.ready.load(SeqCst));
            let done = match ready == session && fleet.ended.load(SeqCst) != session {
                _ if ready < 0 => return,
                true => self.apply_changes(false).await,
                false => self.enter(fleet).await.inspect(|()| {
                    log::line(
                        Level::Warn,
                        "this host had lost its containers, and has joined the fleet again",
                    );
                }),
            };
            let failure = done.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !failure.is_empty() && failure != last_failure {
                log::line(Level::Error, format_args!("cannot keep up with the fleet: {failure}"));
            }
            let is_its_own_fault = !failure.is_empty() && fleet.database.generation().await.is_ok();
            let mut since = fleet.failing_since.lock();
            *since = is_its_own_fault.then(|| since.unwrap_or_else(Instant::now));
            last_failure = failure;
        }
    }

    /// What any host does for all. Whatever fails is due again later.
    async fn do_chores(self: Arc<Self>) {
        let Some(Fleet { database, .. }) = &self.fleet else { return };
        let removing = async {
            let mut hints = database.hints();
            loop {
                if timeout(TIDY_INTERVAL, hints.wait(CHORES, 2 * TIDY_INTERVAL)).await.is_err() {
                    continue;
                }
                for name in database.remove_expired().await.unwrap_or_default() {
                    log::line(
                        Level::Warn,
                        format_args!(
                            "the host {name} has lost its lease, and its containers are free"
                        ),
                    );
                }
                let _ = database.chain_inbox().await;
            }
        };
        let tidying = async {
            loop {
                sleep(TIDY_INTERVAL).await;
                let _ = database.tidy().await;
                self.tend_containers().await;
            }
        };
        tokio::join!(removing, tidying);
    }
}
