//! Making, finding and erasing containers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use anyhow::Context;
use outbound_policy::{Place, PolicySpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;

use super::{Gateway, Precondition, Rejection};
use crate::container::{
    Adjustments, Container, Identity, Part, Restrictions, Settings, Snapshot, check_id,
};
use crate::handlers::check_bindings;
use crate::history::{AdminChange, History, SERVER};
use crate::jobs::Tie;
use crate::secrets::{Secret, SecretSpec, Secrets, Wallet};
use crate::store::StoredContainer;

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
    #[serde(skip)]
    pub job: Option<Arc<Tie>>,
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

    /// The incarnation of a container, whichever host has it.
    pub async fn incarnation_of(&self, id: &str) -> Result<String, Rejection> {
        match (self.container(id), self.fleet.as_ref().filter(|_| check_id(id).is_ok())) {
            (Err(missing), Some(fleet)) => {
                let found =
                    fleet.database.find_container(id).await.map_err(Rejection::unavailable)?;
                found.map(|found| found.incarnation).ok_or(missing)
            }
            (container, _) => container.map(|container| container.identity.incarnation.clone()),
        }
    }

    pub async fn turn(&self, id: &str) -> MutexGuard<'_, ()> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(id);
        self.turns[hash as usize % self.turns.len()].lock().await
    }

    pub async fn all_turns(&self) -> Vec<MutexGuard<'_, ()>> {
        let mut held = Vec::new();
        for turn in &self.turns {
            held.push(turn.lock().await);
        }
        held
    }

    /// What was stored, with its history. It blocks.
    pub fn revive(self: &Arc<Self>, stored: StoredContainer) -> anyhow::Result<Arc<Container>> {
        let StoredContainer { id, identity, version, settings, names, restrictions } = stored;
        let snapshot = Snapshot::new(settings.clone(), version, &settings, self);
        let snapshot =
            snapshot.with_context(|| format!("the stored policy of {id} is not valid"))?;
        let history = History::restore(&self.journal, &id, &identity.incarnation);
        let history = history.with_context(|| format!("the history of {id} cannot be read"))?;
        let container = Container::new(id, identity, self.clone(), snapshot, history, restrictions);
        container.names.restore(names);
        Ok(container.into())
    }

    pub fn insert(&self, container: Arc<Container>) {
        self.containers.insert(container.id.clone(), container);
    }

    pub fn remove(&self, container: &Container) {
        self.containers.remove_if(&container.id, |_, known| std::ptr::eq(&**known, container));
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
        let _turn = self.turn(id).await;
        if let Ok(container) = self.container(id) {
            // A run that only attaches changes nothing, not even the etag.
            if let Some(run) = registration.run.as_ref().filter(|_| registration.is_empty()) {
                return run
                    .check(&container.snapshot().settings, self)
                    .map(|()| (container, false));
            }
            let part = match () {
                () if registration.policy.is_some() => Part::Container,
                () if registration.adjustments().is_some() => Part::Hosts,
                () if !registration.secrets.is_empty() => Part::Secret,
                () => Part::Other,
            };
            let update = |old: &Snapshot, settings: &mut Settings| {
                expected.check(Some(&container.etag(old)))?;
                match &registration.run {
                    // An orchestrator that registers a run's container has taken it over.
                    None => settings.launcher = None,
                    Some(_) if container.is_blocked() => {
                        return Err(Rejection::Conflict(format!(
                            "{id} is blocked until its policy is set again"
                        )));
                    }
                    Some(_) => {}
                }
                registration.apply(settings, self)
            };
            container.change(by, part, update).await?;
            return Ok((container, false));
        }
        if self.fleet.is_some() && self.incarnation_of(id).await.is_ok() {
            return Err(Rejection::Overtaken);
        }
        expected.check(None)?;
        if self.containers.len() >= self.limits.containers.get() as usize {
            return Err(Rejection::TooMany(format!(
                "there are already {} containers; delete some, or raise limits.containers",
                self.limits.containers
            )));
        }
        let _handlers = self.handlers.stay().await;
        let mut settings = Settings {
            launcher: registration.run.as_ref().and_then(|run| run.launcher),
            job: registration.job.clone(),
            ..Settings::default()
        };
        registration.apply(&mut settings, self)?;
        settings.check_growth(&Settings::default())?;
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
        let container = Arc::new(Container::new(
            id.to_owned(),
            identity,
            self.clone(),
            snapshot,
            history,
            Restrictions::default(),
        ));
        if let Some(state) = &self.state {
            state.reserve_lockdowns(self.containers.len() + 1)?;
            state.put_container(&container, &container.snapshot()).await?;
        }
        self.insert(container.clone());
        let snapshot = container.snapshot();
        let Settings { labels, policy, .. } = &snapshot.settings;
        let handlers: Vec<_> = snapshot.policy.rules().map(|rule| &rule.binding.handler).collect();
        let details = serde_json::json!({"labels": labels, "ownPolicy": policy.is_some(), "handlers": handlers});
        self.journal
            .audit_and_wait(AdminChange {
                by,
                action: "container.create",
                container: id,
                name: None,
                details,
            })
            .await;
        container
            .audit_settings(
                by,
                &Settings { labels: labels.clone(), ..Settings::default() },
                &snapshot.settings,
            )
            .await;
        Ok((container, true))
    }

    /// Erases `container`, if `allowed` agrees.
    pub async fn erase(
        &self,
        container: &Container,
        by: &str,
        allowed: impl FnOnce(&Snapshot) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let turn = self.turn(&container.id).await;
        container.erase(allowed).await?;
        self.remove(container);
        // The database has dropped them with it.
        if self.fleet.is_some() {
            self.forget_approvals(container).await;
        }
        drop(turn);
        self.journal
            .audit_and_wait(AdminChange {
                by,
                action: "container.delete",
                container: &container.id,
                ..AdminChange::default()
            })
            .await;
        self.forget_tokens_of(container).await;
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
            .erase(container, SERVER, |snapshot| {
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
