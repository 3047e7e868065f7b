//! All that the host keeps for one container. None of it is shared with another.

mod adjust;
mod allowances;
mod change;
mod restrictions;
mod sizes;
mod snapshot;
mod storage;
mod summary;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use outbound_budget::Account;
use outbound_lanes::Lane;
use outbound_message::{Code, Problem};
use outbound_policy::WatchedPath;
use time::OffsetDateTime;
use tokio::sync::{Mutex, Semaphore, watch};

pub use self::adjust::Adjustments;
pub use self::change::Part;
use self::restrictions::RestrictionState;
pub use self::restrictions::Restrictions;
pub use self::sizes::check_secrets_growth;
pub use self::snapshot::{Condition, Settings, Snapshot};
use crate::budgets::{Accounts, ConnectionLimit, HeldBodies};
use crate::ca::Authority;
use crate::capture::OpenGates;
use crate::dispatch::actions::Awaited;
use crate::dispatch::{Flood, Slots};
use crate::dns::Names;
use crate::fleet::Tenure;
use crate::gateway::Gateway;
use crate::history::{History, Notebook, RefusalTally};
use crate::secrets::{Secrets, Wallet};
use crate::{random, upstream};

pub struct Container {
    pub id: String,
    pub identity: Identity,
    pub gateway: Arc<Gateway>,
    pub names: Names,
    pub history: History,
    pub refusals: RefusalTally,
    pub notes: Notebook,
    pub awaited: Awaited,
    pub held_bodies: HeldBodies,
    /// Where all that is done for it runs.
    pub lane: Lane,
    pub flood: Flood,
    pub slots: Slots,
    /// A place for each of its HTTP/2 requests.
    pub streams: Semaphore,
    /// Its open connections, and those that wait for a slot or are being refused.
    pub clients: ConnectionLimit,
    pub excess: Account,
    pub instances: Arc<outbound_wasm::Pool>,
    pub connections: upstream::Pool,
    /// The launchers that are connected for it.
    pub attachments: AtomicUsize,
    /// The paths that each of its sandboxes watches, for as long as that is attached.
    pub watchers: parking_lot::Mutex<Vec<Weak<[WatchedPath]>>>,
    pub gates: OpenGates,
    pub tenure: Tenure,
    wallet: Wallet,
    snapshot: ArcSwap<Snapshot>,
    restricted: RestrictionState,
    /// Held from the start of a change until it is in force.
    changing: Mutex<()>,
    changed: watch::Sender<()>,
    next_request: AtomicU64,
    /// Whether a handler of its policy uses history, and the versions of both that this is known for.
    uses_history: parking_lot::Mutex<Option<((u64, u64), bool)>>,
}

/// What lasts as long as the container, and is never given to another of the same ID.
pub struct Identity {
    /// Tells it from every other container that has had its ID.
    pub incarnation: String,
    pub created_at: OffsetDateTime,
    pub authority: Authority,
    /// The random part of its placeholders.
    pub placeholder_tag: String,
    pub proxy_password: String,
}

#[derive(Clone, Copy)]
pub struct RequestId(u64);

impl Identity {
    pub fn generate() -> anyhow::Result<Self> {
        Ok(Self {
            incarnation: random::hex::<8>(),
            created_at: crate::clock::now(),
            authority: Authority::generate()?,
            placeholder_tag: random::hex::<12>(),
            proxy_password: random::hex::<24>(),
        })
    }
}

impl Container {
    pub fn new(
        id: String,
        identity: Identity,
        gateway: Arc<Gateway>,
        snapshot: Snapshot,
        history: History,
        stored: Restrictions,
    ) -> Self {
        let noted = gateway
            .state
            .as_ref()
            .map_or(0, |state| state.noted_restrictions(&identity.incarnation));
        let restrictions = stored | Restrictions(noted);
        if let Some(state) = gateway.state.as_ref().filter(|_| restrictions.0 != noted) {
            // So that a restore keeps them.
            let _ = state.note_restrictions(&identity.incarnation, restrictions.0);
        }
        let Accounts { memory, clients, origins, excess, held_bodies } = gateway.budgets.accounts();
        let lane = gateway.lanes.lane(memory);
        Self {
            id,
            identity,
            names: Names::default(),
            history,
            refusals: RefusalTally::default(),
            notes: Notebook::default(),
            awaited: Awaited::default(),
            held_bodies,
            uses_history: parking_lot::Mutex::default(),
            slots: Slots::new(gateway.limits, gateway.instances.clone(), lane.clone()),
            lane,
            flood: Flood::new(gateway.limits.flood_per_second),
            streams: Semaphore::new(gateway.limits.requests.get() as usize),
            clients,
            excess,
            instances: outbound_wasm::Pool::new(gateway.limits, &gateway.handler_memory),
            connections: upstream::Pool::new(origins),
            attachments: AtomicUsize::new(0),
            watchers: parking_lot::Mutex::default(),
            gates: OpenGates::default(),
            tenure: Tenure::default(),
            wallet: Wallet::default(),
            snapshot: ArcSwap::from_pointee(snapshot),
            restricted: RestrictionState::new(stored, restrictions),
            changing: Mutex::new(()),
            changed: watch::Sender::new(()),
            next_request: AtomicU64::new(RequestId::random().0),
            gateway,
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        Guard::into_inner(self.current())
    }

    /// The snapshot, more cheaply, for a moment's use.
    pub fn current(&self) -> Guard<Arc<Snapshot>> {
        let snapshot = self.snapshot.load();
        if snapshot.next_expiry_ms.is_none_or(|end| end > self.allowance_time_ms()) {
            return snapshot;
        }
        self.expire_allowances();
        self.snapshot.load()
    }

    /// Whether anything may be let through under `snapshot`, which is one of its own.
    pub fn check_open(&self, snapshot: &Snapshot) -> Result<(), Problem> {
        Err(match snapshot.condition {
            Condition::Open if self.gateway.has_lease() => return self.restrictions().check(),
            Condition::Open => Code::LeaseLapsed
                .because("this host has lost touch with its fleet; try again shortly"),
            Condition::Finished => Code::Revoked.because("this container's job has ended"),
            Condition::Moved => {
                Code::Moved.because("this container has moved to another host; connect again")
            }
            Condition::Deleted => Code::Revoked.because("this container has been deleted"),
        })
    }

    pub fn has_moved(&self) -> bool {
        self.current().condition == Condition::Moved
    }

    /// Whether it has a launcher, a connection, or an operation without an outcome.
    pub async fn is_busy(&self) -> bool {
        self.attachments.load(Relaxed) > 0
            || self.clients.open() > 0
            || self.history.lock().await.book.admitted().next().is_some()
    }

    /// Has all that waits in [`until`](Self::until) look again.
    pub fn wake(&self) {
        self.changed.send_replace(());
    }

    /// Waits until the snapshot, now or after a change, makes `found` yield something.
    pub async fn until<T>(&self, mut found: impl FnMut(&Snapshot) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            let snapshot = self.snapshot();
            if let Some(found) = found(&snapshot) {
                return found;
            }
            // The sender is a field of `self`, so it is not dropped.
            let changed = changes.changed();
            match snapshot.next_expiry_ms {
                None => _ = changed.await,
                Some(end) => {
                    let left = Duration::from_millis(
                        (end - self.allowance_time_ms()).try_into().unwrap_or(0),
                    );
                    let _ = Box::pin(tokio::time::timeout(left, changed)).await;
                }
            }
        }
    }

    /// Always the newest values, so that a rotation or a removal holds at once.
    pub fn secrets(&self) -> Secrets<'_> {
        let (settings, mut shared) = (&self.current().settings, self.gateway.secrets.load_full());
        if let Some(granted) = settings.job.as_ref().and_then(|job| job.secrets.as_ref()) {
            shared = Arc::new(
                granted
                    .iter()
                    .filter_map(|name| Some((name.clone(), shared.get(name)?.clone())))
                    .collect(),
            );
        }
        Secrets::new(settings.secrets.clone(), shared, &self.identity.placeholder_tag, &self.wallet)
    }

    /// `text` without its secrets' values, its placeholders and its proxy credential, for a log.
    pub fn redact(&self, text: &str) -> String {
        let Identity { placeholder_tag, proxy_password, .. } = &self.identity;
        let mut text = self.secrets().mask(text);
        for own in [placeholder_tag, proxy_password] {
            if text.contains(own) {
                text = text.replace(own, "[secret]");
            }
        }
        text
    }

    /// Whether requests must wait for their entries to be stored, and the policy's version.
    pub fn needs_durable_history(&self) -> (bool, u64) {
        let (handlers, snapshot) = (&self.gateway.handlers, self.current());
        let (versions, mut known) =
            ((handlers.generation(), snapshot.policy_version), self.uses_history.lock());
        let uses = known.filter(|(of, _)| *of == versions).map_or_else(
            || {
                // After a crash, a job's result lists what may have been sent.
                snapshot.settings.job.is_some()
                    || snapshot.policy.rules().any(|rule| {
                        handlers
                            .get(&rule.binding.handler)
                            .is_none_or(|handler| handler.module.uses_history())
                    })
            },
            |(_, uses)| uses,
        );
        *known = Some((versions, uses));
        (uses, snapshot.policy_version)
    }

    /// For the workload's environment.
    pub fn environment(&self) -> std::collections::BTreeMap<String, String> {
        let secrets = self.secrets();
        let placeholders =
            secrets.placeholders().map(|(name, placeholder)| (name.to_owned(), placeholder));
        placeholders.chain([("OUTBOUND_CONTAINER_ID".to_owned(), self.id.clone())]).collect()
    }

    pub fn etag(&self, snapshot: &Snapshot) -> String {
        etag(&self.identity.incarnation, snapshot.version)
    }

    pub fn next_request_id(&self) -> RequestId {
        RequestId(self.next_request.fetch_add(1, Relaxed))
    }

    /// Frees the instances and connections that have been idle since the last sweep.
    pub fn sweep(&self) {
        self.instances.sweep();
        self.connections.sweep();
        self.identity.authority.sweep();
    }
}

pub fn etag(incarnation: &str, version: u64) -> String {
    format!("\"{incarnation}-{version}\"")
}

pub fn check_id(id: &str) -> Result<(), &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    match id.len() <= 128
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(allowed)
    {
        true => Ok(()),
        false => Err(
            "an ID is 1 to 128 letters, digits, `.`, `_` and `-`, and starts with a letter or a digit",
        ),
    }
}

impl RequestId {
    /// For a request that belongs to no container.
    pub fn random() -> Self {
        Self(u64::from_le_bytes(random::bytes()))
    }
}

impl std::fmt::Display for RequestId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
