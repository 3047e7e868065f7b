//! A container's settings at one moment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_policy::{Invalid, Overrides, Policy, PolicySpec};
use outbound_store::JobBinding;

use crate::secrets::{Secret, SecretSet};
use crate::services::Services;

/// The changeable settings of a container.
#[derive(Clone, Default)]
pub struct Settings {
    /// `None` means the server's default policy.
    pub policy: Option<PolicySpec>,
    pub overrides: Overrides,
    pub labels: BTreeMap<String, String>,
    pub secrets: Arc<SecretSet>,
    /// The PID of the `run` that created the container. The container ends with that process.
    pub launcher: Option<i32>,
    /// The job that the container was created for. The container ends with that job.
    pub job: Option<Arc<JobBinding>>,
}

/// An immutable copy of the settings. Each request is decided with the snapshot that was current when it began.
#[derive(Clone)]
pub struct Snapshot {
    pub settings: Settings,
    pub policy: Arc<Policy>,
    pub lifecycle: Lifecycle,
    /// Counts every change.
    pub version: u64,
    /// The version that last changed the policy.
    pub policy_version: u64,
    /// When the first allowance in `policy` expires, by [`allowance_time_ms`](super::Container::allowance_time_ms).
    pub next_expiry_ms: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifecycle {
    Open,
    /// The container's job has ended, and its result is being collected.
    Finished,
    /// Another server owns the container now. If it moves back, a new `Container` is created.
    Moved,
    Deleted,
}

impl Lifecycle {
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Moved | Self::Deleted)
    }
}

impl Snapshot {
    /// Builds a snapshot of new or restored `settings`. A handler named in `accepted` may be missing: its requests then
    /// fail, and the rest of the policy still applies.
    pub fn new(
        settings: Settings,
        version: u64,
        accepted: &Settings,
        services: &Services,
    ) -> Result<Self, Invalid> {
        let mut catalog = services.handlers.catalog();
        let default_policy = services.default_policy.load_full();
        let accepted_policy = accepted.policy.as_ref().unwrap_or(&default_policy);
        for binding in accepted_policy.bindings().chain(accepted.overrides.bindings()) {
            // Assumes that a missing handler is exclusive, which is the stricter choice.
            catalog.entry(binding.handler.clone()).or_insert(true);
        }
        let (mut overrides, now) =
            (Cow::Borrowed(&settings.overrides), services.journal.clock.unix_ms());
        let has_ended = |end: &Option<i64>| end.is_some_and(|end| end <= now);
        if overrides.allowances.values().any(has_ended) {
            overrides.to_mut().allowances.retain(|_, end| !has_ended(end));
        }
        let policy =
            Policy::new(settings.policy.as_ref().unwrap_or(&default_policy), &overrides, &catalog)?
                .into();
        let next_expiry_ms = overrides.allowances.values().flatten().copied().min();
        Ok(Self {
            settings,
            policy,
            lifecycle: Lifecycle::Open,
            version,
            policy_version: version,
            next_expiry_ms,
        })
    }
}

impl Settings {
    pub fn spec(&self, services: &Services) -> Arc<PolicySpec> {
        self.policy.clone().map_or_else(|| services.default_policy.load_full(), Arc::new)
    }

    pub fn put_secret(&mut self, name: String, secret: Arc<Secret>) {
        secret.inherit_from(self.secrets.get(&name));
        Arc::make_mut(&mut self.secrets).insert(name, secret);
    }
}
