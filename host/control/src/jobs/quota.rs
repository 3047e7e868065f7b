//! Per-tenant quotas, so that one tenant can neither starve the others nor fill the state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbound_common::Rejection;
use outbound_store::State;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Jobs;

/// How long the total size of a tenant's results is cached.
const SIZE_CACHE_LIFETIME: Duration = Duration::from_secs(20);

pub struct TenantQuota {
    calls: Arc<Semaphore>,
    permits: Semaphore,
    /// Held while a job waits for a server-wide permit. Each tenant thus has one job in that queue
    /// at a time, and tenants are served round-robin.
    queue_head: Mutex<()>,
    stored_bytes: parking_lot::Mutex<Option<(Instant, u64)>>,
}

impl Jobs {
    pub(super) fn quota(&self, tenant: &str) -> Arc<TenantQuota> {
        let each = self.config.each_tenant;
        let new = || TenantQuota {
            calls: Semaphore::new(each.calls.get() as usize).into(),
            permits: Semaphore::new(
                each.concurrent.unwrap_or(self.config.concurrent).get() as usize
            ),
            queue_head: Mutex::default(),
            stored_bytes: parking_lot::Mutex::default(),
        };
        self.quotas.entry(tenant.to_owned()).or_insert_with(|| new().into()).clone()
    }
}

impl TenantQuota {
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Rejection> {
        self.calls.clone().try_acquire_owned().map_err(|_| {
            Rejection::TooMany("this tenant has too many calls that wait for a job (jobs.eachTenant.calls); try again when one has ended".to_owned())
        })
    }

    pub async fn acquire_permits<'a>(&'a self, jobs: &'a Jobs) -> [Option<SemaphorePermit<'a>>; 2] {
        let own = self.permits.acquire().await.ok();
        let _queue_head = self.queue_head.lock().await;
        [own, jobs.permits.acquire().await.ok()]
    }

    pub async fn check_storage(
        &self,
        jobs: &Jobs,
        state: &State,
        tenant: &str,
    ) -> Result<(), Rejection> {
        let known =
            self.stored_bytes.lock().filter(|(since, _)| since.elapsed() < SIZE_CACHE_LIFETIME);
        let (_, bytes) = match known {
            Some(known) => known,
            None => {
                let bytes = state.results_size(tenant).await.map_err(Rejection::unavailable)?;
                *self.stored_bytes.lock().insert((Instant::now(), bytes))
            }
        };
        let max_mb = jobs.config.each_tenant.keep_mb;
        (bytes < u64::from(max_mb.get()) << 20).then_some(()).ok_or_else(|| {
            Rejection::TooMany(format!("this tenant's results take {max_mb} MiB (jobs.eachTenant.keepMb); try again when some have expired"))
        })
    }

    pub fn add_stored_bytes(&self, bytes: u64) {
        self.stored_bytes.lock().iter_mut().for_each(|(_, stored_bytes)| *stored_bytes += bytes);
    }
}
