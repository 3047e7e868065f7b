//! What all containers of a host share, and the changes that can be made to it.
//!
//! Each change is checked, then stored, then put in force, and must not be cancelled in between.

mod containers;
mod drain;
mod handlers;
mod identity;
mod lifecycle;
mod load;
mod rejection;
mod secrets;
mod tokens;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use outbound_policy::PolicySpec;
use outbound_policy::config::Limits;
use tokio::sync::{Mutex, Semaphore};

pub use self::containers::{Registration, Run};
pub use self::drain::{Drain, Work};
pub use self::load::{LoadError, Options};
pub use self::rejection::{Precondition, Rejection};
pub use self::tokens::{Principal, Scope, Token, TokenSpec};
use crate::approvals::Approvals;
use crate::budgets::Budgets;
use crate::container::Container;
use crate::fleet::Fleet;
use crate::handlers::Registry;
use crate::history::Journal;
use crate::jobs::Jobs;
use crate::secrets::{Issuer, SecretSet};
use crate::store::State;
use crate::store::values::Values;
use crate::upstream::Upstream;

pub struct Gateway {
    pub handlers: Registry,
    pub upstream: Upstream,
    pub limits: Limits,
    /// The budgets of the audit log, and of all containers' logs.
    keep_mb: [std::num::NonZeroU32; 2],
    /// For a container without one of its own.
    pub default_policy: PolicySpec,
    /// The secrets of all containers.
    pub secrets: ArcSwap<SecretSet>,
    /// Those of the configuration. One that was set through the API hides its namesake here.
    configured_secrets: SecretSet,
    pub issuer: Issuer,
    pub journal: Arc<Journal>,
    pub exporter: Option<crate::telemetry::Exporter>,
    pub approvals: Approvals,
    /// What handlers store. A private host makes it when it is first needed.
    pub values: parking_lot::Mutex<Option<Arc<dyn Values>>>,
    /// Whether anybody could answer a request for approval.
    pub has_approvers: bool,
    /// None for the private host of `run`, which keeps nothing.
    pub state: Option<State>,
    pub fleet: Option<Fleet>,
    pub jobs: Jobs,
    /// A place for each request inside handlers.
    pub instances: Arc<Semaphore>,
    pub budgets: Budgets,
    pub handler_memory: Arc<outbound_wasm::Capacity>,
    pub lanes: Arc<outbound_lanes::Lanes>,
    pub drain: Drain,
    containers: DashMap<String, Arc<Container>>,
    tokens: ArcSwap<BTreeMap<String, Token>>,
    /// One is held while a container is made, erased or moved: that which its ID hashes to.
    turns: Vec<Mutex<()>>,
    /// Held while `secrets` or `tokens` changes.
    changing: Mutex<()>,
}

impl Gateway {
    /// The open connections, and the requests that are inside handlers.
    pub fn in_use(&self) -> (usize, usize) {
        (self.budgets.clients.used(), self.handler_memory.usage().busy_instances)
    }
}
