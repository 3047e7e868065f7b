//! One tenant's share of a host, so that it can neither shut out the others nor fill the state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Jobs;
use crate::gateway::Rejection;
use crate::store::State;

/// How long the size of its results is counted on, before the state is asked again.
const COUNTED_FOR: Duration = Duration::from_secs(20);

pub struct Share {
    calls: Arc<Semaphore>,
    places: Semaphore,
    /// Held by the one job of its that waits for a place of the host's. So tenants take turns.
    front: Mutex<()>,
    kept: parking_lot::Mutex<Option<(Instant, u64)>>,
}

impl Jobs {
    pub(super) fn share(&self, tenant: &str) -> Arc<Share> {
        let each = self.config.each_tenant;
        let new = || Share {
            calls: Semaphore::new(each.calls.get() as usize).into(),
            places: Semaphore::new(each.concurrent.unwrap_or(self.config.concurrent).get() as usize),
            front: Mutex::default(),
            kept: parking_lot::Mutex::default(),
        };
        self.shares.entry(tenant.to_owned()).or_insert_with(|| new().into()).clone()
    }
}

impl Share {
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Rejection> {
        self.calls.clone().try_acquire_owned().map_err(|_| {
            Rejection::TooMany("this tenant has too many calls that wait for a job (jobs.eachTenant.calls); try again when one has ended".to_owned())
        })
    }

    pub async fn place<'a>(&'a self, jobs: &'a Jobs) -> [Option<SemaphorePermit<'a>>; 2] {
        let own = self.places.acquire().await.ok();
        let _front = self.front.lock().await;
        [own, jobs.places.acquire().await.ok()]
    }

    pub async fn check_room(
        &self,
        jobs: &Jobs,
        state: &State,
        tenant: &str,
    ) -> Result<(), Rejection> {
        let known = self.kept.lock().filter(|(since, _)| since.elapsed() < COUNTED_FOR);
        let (_, bytes) = match known {
            Some(known) => known,
            None => {
                let bytes = state.results_size(tenant).await.map_err(Rejection::unavailable)?;
                *self.kept.lock().insert((Instant::now(), bytes))
            }
        };
        let most = jobs.config.each_tenant.keep_mb;
        (bytes < u64::from(most.get()) << 20).then_some(()).ok_or_else(|| {
            Rejection::TooMany(format!("this tenant's results take {most} MiB (jobs.eachTenant.keepMb); try again when some have expired"))
        })
    }

    pub fn count(&self, bytes: u64) {
        self.kept.lock().iter_mut().for_each(|(_, kept)| *kept += bytes);
    }
}
