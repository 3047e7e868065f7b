//! Finds the host of a container, takes one in, and gives one up.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Semaphore};
use tokio::time::sleep;

use super::{Delivery, Errand};
use crate::container::Container;
use crate::gateway::{Gateway, Rejection};
use crate::log::{self, Level};
use crate::store::postgres::Host;

/// How long a container stays where its traffic has brought it, so that two hosts cannot spend all their time on
/// taking it from each other.
const SHORTEST_STAY: Duration = Duration::from_secs(1);
/// How long its requests get for their outcomes before it moves.
const SETTLING: Duration = Duration::from_secs(1);
const SETTLING_INTERVAL: Duration = Duration::from_millis(5);
/// After this long without any use it is left to the database.
const IDLE: Duration = Duration::from_secs(600);

/// Credentials that are looked up at once. Anybody can send one.
static STRANGERS: Semaphore = Semaphore::const_new(1);

pub enum Location {
    Here(Arc<Container>),
    Elsewhere(Host),
    Nowhere,
}

/// A container's time on this host.
pub struct Tenure {
    pub since: Instant,
    used: Mutex<Instant>,
    /// Whether traffic has brought it, and not only a call.
    was_fetched: Mutex<bool>,
    /// Whether it is attached, as the database was last told.
    reported: Mutex<bool>,
}

impl Default for Tenure {
    fn default() -> Self {
        let since = Instant::now();
        Self { since, used: since.into(), was_fetched: false.into(), reported: Mutex::default() }
    }
}

impl Gateway {
    /// One that no host has becomes this one's.
    pub async fn locate(self: &Arc<Self>, id: &str) -> Result<Location, Rejection> {
        if let Ok(container) = self.container(id)
            && !container.has_moved()
        {
            *container.tenure.used.lock() = Instant::now();
            return Ok(Location::Here(container));
        } else if self.fleet.is_none() || crate::container::check_id(id).is_err() {
            return Ok(Location::Nowhere);
        }
        // In a task, as a claim must not stop halfway.
        let (gateway, id) = (self.clone(), id.to_owned());
        let finding = tokio::spawn(async move { gateway.find_or_claim(&id).await });
        finding.await.map_err(anyhow::Error::from).flatten().map_err(Rejection::unavailable)
    }

    /// Brings a container to this host, for its traffic.
    pub async fn fetch(self: &Arc<Self>, id: &str) -> Result<Arc<Container>, Rejection> {
        let start = Instant::now();
        loop {
            let (host, fleet) = match (self.locate(id).await?, &self.fleet) {
                (Location::Here(container), _) => {
                    *container.tenure.was_fetched.lock() = true;
                    return Ok(container);
                }
                (Location::Elsewhere(host), Some(fleet)) => (host, fleet),
                _ => return Err(Rejection::missing("container", id)),
            };
            let errand = Errand::Release { id: id.to_owned(), to: fleet.database.session() };
            let why = match self.send_errand::<Result<(), String>>(&host, &errand).await {
                Delivery::Answered(Err(why)) => why,
                _ if start.elapsed() > fleet.patience() => "that does not answer".to_owned(),
                _ => continue,
            };
            return Err(Rejection::Unavailable(format!(
                "the container {id} is on the host {}, and {why}",
                host.name
            )));
        }
    }

    /// The same for a client of the proxy. None if that is not the credential of any container.
    pub async fn fetch_for(
        self: &Arc<Self>,
        id: &str,
        password: &str,
    ) -> Result<Option<Arc<Container>>, Rejection> {
        let Some((fleet, state)) =
            self.in_fleet().filter(|_| crate::container::check_id(id).is_ok())
        else {
            return Ok(None);
        };
        self.check_lease()?;
        let found = {
            let _turn = STRANGERS.acquire().await;
            fleet.database.find_container(id).await.map_err(Rejection::unavailable)?
        };
        let Some(found) = found else { return Ok(None) };
        let own = state.proxy_password(&found).map_err(Rejection::unavailable)?;
        if verify_slices_are_equal(password.as_bytes(), own.as_bytes()).is_err() {
            return Ok(None);
        }
        match self.fetch(id).await {
            Err(Rejection::NotFound(_)) => Ok(None),
            fetched => fetched.map(|container| {
                Some(container)
                    .filter(|container| container.identity.incarnation == found.incarnation)
            }),
        }
    }

    /// Gives a container `to` a session, or to nobody. The error completes "it is on this host, and ...".
    pub async fn release(self: &Arc<Self>, id: &str, to: Option<i64>) -> Result<(), String> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        // It may have been given to this host a moment ago, and not yet been taken in.
        match self.locate(id).await {
            Ok(Location::Here(container)) if *container.tenure.was_fetched.lock() => {
                sleep(SHORTEST_STAY.saturating_sub(container.tenure.since.elapsed())).await;
            }
            Ok(Location::Elsewhere(_) | Location::Nowhere) => return Ok(()),
            _ => {}
        }
        let _turn = self.turn(id).await;
        if let Ok(container) = self.container(id) {
            container.save_names().await;
            let is_saved = container.save_restrictions().await.is_ok();
            container
                .move_away(|_| match () {
                    () if container.attachments.load(SeqCst) > 0 => {
                        Err("attached there; end its run or sidecar first")
                    }
                    () if !is_saved || container.is_blocked() => {
                        Err("blocked there until a change to it can be stored")
                    }
                    () => Ok(()),
                })
                .await?;
            let start = Instant::now();
            while container.history.lock().await.book.admitted().next().is_some()
                && start.elapsed() < SETTLING
            {
                sleep(SETTLING_INTERVAL).await;
            }
            self.forget(&container).await;
        }
        let releasing = async {
            self.journal.flush().await?;
            fleet.database.release(id, to).await
        };
        releasing.await.map_err(|_| "that cannot reach the database".to_owned())
    }

    /// Tells the database what has changed about a container that only this host knows.
    pub async fn report(&self, container: &Container) {
        let Some(fleet) = self.fleet.as_ref().filter(|fleet| fleet.has_lease()) else { return };
        let is_attached = container.attachments.load(SeqCst) > 0;
        if *container.tenure.reported.lock() == is_attached && !container.is_blocked() {
            return;
        }
        match fleet.database.report(&container.identity.incarnation, is_attached).await {
            Ok(true) => *container.tenure.reported.lock() = is_attached,
            // As after a deletion whose answer was lost.
            Ok(false) => {
                let _turn = self.turn(&container.id).await;
                self.abandon(container).await;
            }
            Err(_) => {}
        }
    }

    /// Gives up the containers that are idle, and takes in those that must end with something and have no host.
    pub(super) async fn tend_containers(self: &Arc<Self>) {
        let Some(fleet) = self.fleet.as_ref().filter(|fleet| fleet.has_lease()) else { return };
        for container in self.containers() {
            let last_entry = Duration::from_millis(
                self.journal
                    .clock
                    .now_ms()
                    .saturating_sub(container.history.lock().await.book.now().clock_ms),
            );
            let settings = &container.snapshot().settings;
            if last_entry.min(container.tenure.used.lock().elapsed()) > IDLE
                && !container.is_busy().await
                && settings.launcher.is_none()
                && settings.job.is_none()
            {
                let _ = self.release(&container.id, None).await;
            }
        }
        let unsaved: Vec<_> = fleet.unsaved.lock().keys().cloned().collect();
        for id in unsaved {
            if self.locate(&id).await.is_ok() {
                fleet.unsaved.lock().remove(&id);
            }
        }
        for id in fleet.database.orphans().await.unwrap_or_default() {
            let _ = self.locate(&id).await;
        }
    }

    /// For the end of a session. All of it has been written, or refused, by the time this returns, and no
    /// container comes until the turns are dropped.
    pub(super) async fn give_up_all(&self) -> Result<Vec<MutexGuard<'_, ()>>> {
        let turns = self.all_turns().await;
        for container in self.containers() {
            if let Some(fleet) =
                self.fleet.as_ref().filter(|_| container.has_unsaved_restrictions())
            {
                let unsaved = (container.identity.incarnation.clone(), container.restrictions());
                fleet.unsaved.lock().insert(container.id.clone(), unsaved);
            }
            self.abandon(&container).await;
        }
        Ok(self.journal.flush().await.map(|()| turns)?)
    }

    async fn abandon(&self, container: &Container) {
        if container.move_away(|_| Ok(())).await.is_ok() {
            self.forget(container).await;
        }
    }

    async fn forget(&self, container: &Container) {
        container.history.seal().await;
        self.forget_approvals(container).await;
        self.remove(container);
    }

    async fn find_or_claim(self: &Arc<Self>, id: &str) -> Result<Location> {
        let Some((fleet, state)) = self.in_fleet() else { return Ok(Location::Nowhere) };
        let _turn = self.turn(id).await;
        loop {
            if let Ok(container) = self.container(id) {
                return Ok(Location::Here(container));
            }
            self.check_lease()?;
            let was_given = match fleet.database.find_container(id).await?.map(|found| found.host) {
                None => return Ok(Location::Nowhere),
                Some(Some(host)) if host.session != fleet.database.session() => {
                    return Ok(Location::Elsewhere(host));
                }
                Some(host) => host.is_some(),
            };
            // It may have been here a moment ago.
            self.journal.flush().await?;
            let reviving = async {
                let Some((stored, approvals)) = state.claim(id).await? else { return Ok(None) };
                let gateway = self.clone();
                anyhow::Ok(Some((
                    tokio::task::spawn_blocking(move || gateway.revive(stored)).await??,
                    approvals,
                )))
            };
            let (container, approvals) = match reviving.await {
                Ok(Some(revived)) => revived,
                Ok(None) => continue,
                // Another host may be able to.
                Err(error) => return Err((fleet.database.release(id, None).await, error).1),
            };
            *container.tenure.was_fetched.lock() = was_given;
            self.adopt_approvals(approvals);
            if let Some((incarnation, restrictions)) = fleet.unsaved.lock().remove(id)
                && incarnation == container.identity.incarnation
            {
                container.restrict(restrictions);
            }

            self.insert(container);
            log::about(id, Level::Debug, "it is this host's now");
        }
    }
}
