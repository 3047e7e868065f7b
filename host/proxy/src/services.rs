//! The services that all containers' requests share.

use std::sync::Arc;

use arc_swap::ArcSwap;
use outbound_common::drain::Drain;
use outbound_common::steady_clock::Uptime;
use outbound_policy::config::{Limits, SyntheticRanges};
use outbound_policy::{Config, PolicySpec};
use outbound_scheduler::Scheduler;
use outbound_store::State;
use outbound_store::postgres::Database;
use outbound_store::values::Values;
use tokio::sync::{OnceCell, Semaphore};

use crate::approvals::Approvals;
use crate::budgets::Budgets;
use crate::handlers::HandlerRegistry;
use crate::history::Journal;
use crate::lease::Lease;
use crate::secrets::{Issuer, SecretSet};
use crate::upstream::Upstream;

pub struct Services {
    pub handlers: HandlerRegistry,
    pub upstream: Arc<Upstream>,
    pub journal: Arc<Journal>,
    pub approvals: Arc<Approvals>,
    pub issuer: Issuer,
    /// `None` for the private server of `run`, which stores nothing.
    pub state: Option<Arc<State>>,
    pub limits: Limits,
    pub(crate) synthetic_ranges: SyntheticRanges,
    /// For a container that has no policy of its own.
    pub default_policy: ArcSwap<PolicySpec>,
    /// The secrets that all containers share.
    pub secrets: ArcSwap<SecretSet>,
    pub budgets: Budgets,
    pub handler_memory: Arc<outbound_wasm::Capacity>,
    pub lease: Arc<Lease>,
    pub drain: Drain,
    /// Tells the streams of history that the command of a `run` has ended, and waits until they are read.
    pub command_end: Drain,
    /// The handlers' stored values. Without a state, a temporary file is created when a handler first needs one.
    pub(crate) values: OnceCell<Arc<dyn Values>>,
    /// One permit for each request that is running in handlers.
    pub(crate) instances: Arc<Semaphore>,
    pub(crate) scheduler: Arc<Scheduler>,
}

impl Services {
    /// Starts with no shared secrets.
    pub fn new(
        config: &Config,
        handlers: HandlerRegistry,
        upstream: Arc<Upstream>,
        journal: Arc<Journal>,
        approvals: Approvals,
        issuer: Issuer,
        state: Option<Arc<State>>,
    ) -> Self {
        let mut default_policy = config.policy.clone();
        handlers.pin_catch_all(&mut default_policy);
        let is_in_fleet = state.as_ref().is_some_and(|state| state.database.is_some());
        Self {
            limits: config.limits,
            synthetic_ranges: config.dns,
            default_policy: ArcSwap::from_pointee(default_policy),
            secrets: ArcSwap::default(),
            budgets: Budgets::new(config.limits),
            handler_memory: outbound_wasm::Capacity::new(&config.limits),
            lease: Arc::new(if is_in_fleet {
                Lease::expired(Uptime::Boot)
            } else {
                Lease::permanent()
            }),
            drain: Drain::default(),
            command_end: Drain::default(),
            values: OnceCell::new_with(state.as_ref().map(|state| state.values.clone())),
            instances: Semaphore::new(config.limits.host_instances.get() as usize).into(),
            scheduler: Scheduler::new(),
            approvals: approvals.into(),
            handlers,
            upstream,
            journal,
            issuer,
            state,
        }
    }

    /// The database that this server shares with the rest of its fleet, if it is in one.
    pub fn fleet_database(&self) -> Option<&Arc<Database>> {
        self.state.as_ref()?.database.as_ref()
    }
}
