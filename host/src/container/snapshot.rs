//! A container's settings at one moment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_policy::{Binding, Invalid, Overrides, Policy, PolicySpec};

use crate::gateway::Gateway;
use crate::jobs::Tie;
use crate::secrets::{Secret, SecretSet};

/// All of a container that can be changed.
#[derive(Clone, Default)]
pub struct Settings {
    /// Without one, the host's.
    pub policy: Option<PolicySpec>,
    pub overrides: Overrides,
    pub labels: BTreeMap<String, String>,
    pub secrets: Arc<SecretSet>,
    /// The process of the `run` that made the container, which ends with it.
    pub launcher: Option<i32>,
    /// The job that it was made for, and ends with.
    pub job: Option<Arc<Tie>>,
}

/// It never changes, and a request is decided on the one that it began with.
#[derive(Clone)]
pub struct Snapshot {
    pub settings: Settings,
    pub policy: Arc<Policy>,
    pub condition: Condition,
    /// Counts every change.
    pub version: u64,
    /// The version that last changed the policy.
    pub policy_version: u64,
    /// When the first allowance of `policy` ends, by the time of allowances.
    pub next_expiry_ms: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Open,
    /// Its job has ended, and what that did is being listed.
    Finished,
    /// It is no longer this host's. If it comes back, that is as another `Container`.
    Moved,
    Deleted,
}

impl Condition {
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Moved | Self::Deleted)
    }
}

impl Snapshot {
    /// Of `settings` that are new, or that were stored at `version`. A handler that `accepted` names
    /// need not exist any more: its requests then fail, and the rest of the policy holds.
    pub fn new(
        settings: Settings,
        version: u64,
        accepted: &Settings,
        gateway: &Gateway,
    ) -> Result<Self, Invalid> {
        let mut catalog = gateway.handlers.catalog();
        for binding in accepted
            .bindings(gateway)
            .filter(|binding| !catalog.contains_key(&binding.handler))
            .collect::<Vec<_>>()
        {
            // Where its binding does not say, the reading that shuts more.
            catalog.insert(binding.handler.clone(), true);
        }
        let (mut overrides, now) =
            (Cow::Borrowed(&settings.overrides), gateway.journal.clock.unix_ms());
        let is_over = |end: &Option<i64>| end.is_some_and(|end| end <= now);
        if overrides.allowances.values().any(is_over) {
            overrides.to_mut().allowances.retain(|_, end| !is_over(end));
        }
        let policy = Policy::new(settings.spec(gateway), &overrides, &catalog)?.into();
        let next_expiry_ms = overrides.allowances.values().flatten().copied().min();
        Ok(Self {
            settings,
            policy,
            condition: Condition::Open,
            version,
            policy_version: version,
            next_expiry_ms,
        })
    }
}

impl Settings {
    pub fn spec<'a>(&'a self, gateway: &'a Gateway) -> &'a PolicySpec {
        self.policy.as_ref().unwrap_or(&gateway.default_policy)
    }

    pub fn put_secret(&mut self, name: String, secret: Arc<Secret>) {
        secret.succeed(self.secrets.get(&name));
        Arc::make_mut(&mut self.secrets).insert(name, secret);
    }

    /// Those that an override hides included.
    pub fn bindings<'a>(&'a self, gateway: &'a Gateway) -> impl Iterator<Item = &'a Binding> {
        self.spec(gateway).bindings().chain(self.overrides.bindings())
    }
}
