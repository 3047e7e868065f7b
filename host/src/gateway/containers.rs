//! Making, finding and erasing containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_policy::{Place, PolicySpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Gateway, Precondition, Rejection};
use crate::container::{Adjustments, Container, Identity, Settings, Snapshot, check_id};
use crate::handlers::check_bindings;
use crate::secrets::{Secret, SecretSpec};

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
    pub adjustments: Adjustments,
    /// The process with which a new container ends.
    #[serde(skip)]
    pub launcher: Option<i32>,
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
    ) -> Result<(Arc<Container>, bool), Rejection> {
        check_id(id).map_err(|why| Place::at("id").invalid(why))?;
        let _turn = self.registering.lock().await;
        if let Ok(container) = self.container(id) {
            let update = |old: &Snapshot, settings: &mut Settings| {
                expected.check(Some(&container.etag(old)))?;
                registration.apply(settings, self)
            };
            container.change(update).await?;
            return Ok((container, false));
        }
        expected.check(None)?;
        let _handlers = self.handlers.stay().await;
        let mut settings = Settings { launcher: registration.launcher, ..Settings::default() };
        registration.apply(&mut settings, self)?;
        let snapshot = Snapshot::new(settings, 1, &Settings::default(), self)?;
        // The host's own policy was checked when it started.
        if snapshot.settings.policy.is_some() {
            check_bindings(&self.handlers, &snapshot.policy.rules().cloned().collect::<Vec<_>>())
                .await?;
        }
        let identity =
            Identity::generate().map_err(|error| Rejection::Unwritable(format!("{error:#}")))?;
        let container = Arc::new(Container::new(id.to_owned(), identity, self.clone(), snapshot));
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
    fn apply(self, settings: &mut Settings, gateway: &Gateway) -> Result<(), Rejection> {
        settings.policy = self.policy.or(settings.policy.take());
        if self.adjustments != Adjustments::default() {
            self.adjustments
                .apply(settings.policy.get_or_insert_with(|| gateway.default_policy.clone()));
        }
        for (name, spec) in self.secrets {
            let secret = Secret::new(&name, spec, &Place::at("secrets").key(&name))?;
            Arc::make_mut(&mut settings.secrets).insert(name, secret.into());
        }
        if let Some(labels) = self.labels {
            settings.labels = labels;
        }
        Ok(())
    }
}
