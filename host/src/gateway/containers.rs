//! Making, finding and erasing containers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use outbound_policy::{Place, PolicySpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Gateway, Precondition, Rejection};
use crate::container::{Adjustments, Condition, Container, Identity, Settings, Snapshot, check_id};
use crate::handlers::check_bindings;
use crate::history::History;
use crate::secrets::{Secret, SecretSpec, Secrets, Wallet};

/// What a container is made with. For one that exists, what is left out stays as it is.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `policy`, `secrets` or `labels`")]
pub struct Registration {
    /// Without one, the container follows the host's.
    pub policy: Option<PolicySpec>,
    /// Added to the container's own secrets.
    pub secrets: BTreeMap<String, SecretSpec>,
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(skip)]
    pub run: Option<Run>,
}

/// What `outbound run` brings to a registration.
#[derive(Clone)]
pub struct Run {
    pub adjustments: Adjustments,
    /// The process with which a new container ends.
    pub launcher: Option<i32>,
    pub arguments: Vec<OsString>,
}

impl Gateway {
    pub fn container(&self, id: &str) -> Result<Arc<Container>, Rejection> {
        self.containers
            .get(id)
            .map(|entry| entry.clone())
            .ok_or_else(|| Rejection::missing("container", id))
    }

    /// In no particular order.
    pub fn containers(&self) -> Vec<Arc<Container>> {
        self.containers.iter().map(|entry| entry.clone()).collect()
    }

    /// Makes a container or updates it, and says whether it is new.
    pub async fn register(
        self: &Arc<Self>,
        id: &str,
        registration: Registration,
        expected: &Precondition,
        by: &str,
    ) -> Result<(Arc<Container>, bool), Rejection> {
        check_id(id).map_err(|why| Place::at("id").invalid(why))?;
        let _turn = self.registering.lock().await;
        if let Ok(container) = self.container(id) {
            // A run that only attaches changes nothing, not even the etag.
            if let Some(run) = registration.run.as_ref().filter(|_| registration.is_empty()) {
                return run
                    .check(&container.snapshot().settings, self)
                    .map(|()| (container, false));
            }
            let update = |old: &Snapshot, settings: &mut Settings| {
                expected.check(Some(&container.etag(old)))?;
                match &registration.run {
                    // An orchestrator that registers a run's container has taken it over.
                    None => settings.launcher = None,
                    Some(_) if old.condition == Condition::Blocked => {
                        return Err(Rejection::Conflict(format!(
                            "{id} is blocked until its policy is set again"
                        )));
                    }
                    Some(_) => {}
                }
                registration.apply(settings, self)
            };
            container.change(by, update).await?;
            return Ok((container, false));
        }
        expected.check(None)?;
        let _handlers = self.handlers.stay().await;
        let mut settings = Settings {
            launcher: registration.run.as_ref().and_then(|run| run.launcher),
            ..Settings::default()
        };
        registration.apply(&mut settings, self)?;
        let snapshot = Snapshot::new(settings, 1, &Settings::default(), self)?;
        // The host's own policy was checked when it started.
        if snapshot.settings.policy.is_some() {
            self.limits.check(&snapshot.policy)?;
            check_bindings(&self.handlers, &snapshot.policy.rules().cloned().collect::<Vec<_>>())
                .await?;
        }
        let identity =
            Identity::generate().map_err(|error| Rejection::Unwritable(format!("{error:#}")))?;
        let history = History::new(&self.journal, id, &identity.incarnation);
        let container =
            Arc::new(Container::new(id.to_owned(), identity, self.clone(), snapshot, history));
        if let Some(state) = &self.state {
            state.put_container(&container, &container.snapshot()).await?;
        }
        self.containers.insert(id.to_owned(), container.clone());
        Ok((container, true))
    }

    /// Erases `container`, if `allowed` agrees.
    pub async fn erase(
        &self,
        container: &Container,
        allowed: impl FnOnce(&Snapshot) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let _turn = self.registering.lock().await;
        container.erase(allowed).await?;
        self.containers.remove(&container.id);
        self.forget_lapsed_tokens().await;
        Ok(())
    }

    /// Erases a container that `run` made, unless a launcher is attached to it.
    pub async fn erase_if_abandoned(&self, container: &Container) {
        let is_abandoned = |snapshot: &Snapshot| {
            snapshot.settings.launcher.is_some()
                && container.attachments.load(std::sync::atomic::Ordering::SeqCst) == 0
        };
        // If it cannot be stored now, the upkeep tries again.
        let _ = self
            .erase(container, |snapshot| {
                is_abandoned(snapshot).then_some(()).ok_or(Rejection::Precondition)
            })
            .await;
    }
}

impl Registration {
    fn is_empty(&self) -> bool {
        self.policy.is_none()
            && self.secrets.is_empty()
            && self.labels.is_none()
            && self.adjustments().is_none()
    }

    fn adjustments(&self) -> Option<&Adjustments> {
        self.run
            .as_ref()
            .map(|run| &run.adjustments)
            .filter(|adjustments| **adjustments != Adjustments::default())
    }

    fn apply(self, settings: &mut Settings, gateway: &Gateway) -> Result<(), Rejection> {
        settings.policy = self.policy.clone().or(settings.policy.take());
        if let Some(adjustments) = self.adjustments() {
            adjustments
                .apply(settings.policy.get_or_insert_with(|| gateway.default_policy.clone()));
        }
        if let Some(policy) = &mut settings.policy {
            gateway.handlers.settle(policy);
        }
        for (name, spec) in self.secrets {
            let secret = Secret::new(&name, spec, &Place::at("secrets").key(&name))?;
            settings.put_secret(name, secret.into());
        }
        if let Some(labels) = self.labels {
            settings.labels = labels;
        }
        self.run.map_or(Ok(()), |run| run.check(settings, gateway))
    }
}

impl Run {
    /// Refuses a run that would not be confined as its command line says.
    fn check(&self, settings: &Settings, gateway: &Gateway) -> Result<(), Rejection> {
        let wallet = Wallet::default();
        let secrets =
            Secrets::new(settings.secrets.clone(), gateway.secrets.load_full(), "", &wallet);
        let why = if self
            .arguments
            .iter()
            .any(|argument| secrets.conceal(argument.as_encoded_bytes()).is_none())
        {
            "an argument of the command holds a secret's value; take it out, or give the secret `placeholder = true`"
        } else if self.adjustments.outbound.is_some() && settings.overrides.outbound.is_some() {
            "--handler would not count, as the container has a runtime catch-all; use `outbound container set-handler`"
        } else if self.adjustments.is_bound && settings.overrides.allowed_hosts.is_some() {
            "--allow would not count, as the container has a runtime list; use `outbound container allow`"
        } else {
            return Ok(());
        };
        Err(Rejection::Conflict(why.to_owned()))
    }
}
