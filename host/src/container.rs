//! All that the host keeps for one container. None of it is shared with another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use outbound_message::{Code, Problem};
use outbound_policy::{Invalid, Overrides, Policy, PolicySpec, Rule};
use parking_lot::Mutex;

use crate::ca::Authority;
use crate::dispatch::Slots;
use crate::dns::Names;
use crate::gateway::Gateway;
use crate::history::History;
use crate::secrets::Secrets;
use crate::{random, upstream};

/// An instance or a connection is dropped after it has been idle for one to two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(20);

pub struct Container {
    pub id: String,
    pub gateway: Arc<Gateway>,
    pub authority: Authority,
    pub names: Names,
    pub secrets: Secrets,
    pub history: History,
    pub slots: Slots,
    pub instances: Arc<outbound_wasm::Pool>,
    pub connections: upstream::Pool,
    /// Held while a new snapshot is made.
    written: Mutex<(PolicySpec, Overrides)>,
    snapshot: ArcSwap<Snapshot>,
    next_request: AtomicU64,
}

/// The policy at one moment. A request keeps the one that it began with.
pub struct Snapshot {
    pub policy: Policy,
    pub version: u64,
    /// The last version that swapped to an exclusive handler.
    pub locked_at: u64,
}

#[derive(Clone, Copy)]
pub struct RequestId(u64);

impl Container {
    pub fn new(
        id: String,
        gateway: Arc<Gateway>,
        authority: Authority,
        spec: PolicySpec,
        secrets: Secrets,
    ) -> Result<Self, Invalid> {
        let overrides = Overrides::default();
        let policy = Policy::new(&spec, &overrides, &gateway.handlers.catalog())?;
        Ok(Self {
            id,
            authority,
            secrets,
            names: Names::default(),
            history: History::default(),
            slots: Slots::new(gateway.limits),
            instances: outbound_wasm::Pool::new(gateway.limits),
            connections: upstream::Pool::default(),
            written: Mutex::new((spec, overrides)),
            snapshot: ArcSwap::from_pointee(Snapshot { policy, version: 0, locked_at: 0 }),
            next_request: AtomicU64::new(u64::from_le_bytes(random::bytes())),
            gateway,
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn locked_since(&self, version: u64) -> bool {
        self.snapshot.load().locked_at > version
    }

    pub fn next_request_id(&self) -> RequestId {
        RequestId(self.next_request.fetch_add(1, Relaxed))
    }

    /// Makes `target` the runtime catch-all for a handler that knows the policy of version `known`,
    /// and returns the version that it knows afterwards.
    pub fn switch(&self, known: u64, target: &Rule) -> Result<u64, Problem> {
        let mut written = self.written.lock();
        let (spec, overrides) = &mut *written;
        let current = self.snapshot();
        // Requests that race to make the same switch all get what they asked for.
        if overrides.outbound.as_ref() == Some(&target.binding) {
            return Ok(known);
        }
        if current.version != known {
            return Err(Code::PolicyChanged
                .because("the policy changed after this request began; send it again"));
        }
        let changed = Overrides { outbound: Some(target.binding.clone()), ..overrides.clone() };
        let policy = Policy::new(spec, &changed, &self.gateway.handlers.catalog())
            .map_err(|invalid| Code::HandlerMissing.because(invalid))?;
        let version = known + 1;
        let locked_at = if target.exclusive { version } else { current.locked_at };
        self.snapshot.store(Arc::new(Snapshot { policy, version, locked_at }));
        *overrides = changed;
        Ok(version)
    }

    /// Frees what has been idle, for as long as it is polled.
    pub async fn keep_tidy(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.instances.sweep();
            self.connections.sweep();
        }
    }
}

impl std::fmt::Display for RequestId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
