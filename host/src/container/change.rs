//! The one way in which a container changes: checked, then stored, then put in force.
//!
//! These must run to their end, or what is stored and what is in force could differ. A caller that
//! may be cancelled runs them in a task.

use std::collections::HashSet;
use std::sync::Arc;

use outbound_message::{Code, Problem};
use outbound_policy::{Binding, Policy, Role, Rule, WatchedPath};
use serde_json::{Value, json};

use super::{Condition, Container, Restrictions, Settings, Snapshot};
use crate::gateway::Rejection;
use crate::handlers::check_bindings;
use crate::history::AdminChange;
use crate::log::{self, Level};

/// What a change sets, as a flag of [`Restrictions`]. If it cannot be stored, the container is blocked until that
/// part is set: the change may have been meant to take something away.
#[derive(Clone, Copy)]
pub enum Part {
    /// It neither blocks the container nor unblocks it.
    Other = 0,
    /// The whole policy, or the deletion.
    Container = 2,
    CatchAll = 4,
    /// The lists, and the rules by host.
    Hosts = 8,
    Guards = 16,
    Secret = 32,
    SecretDeletion = 64,
}

impl Part {
    fn unblocks(self) -> Restrictions {
        match self {
            Self::Container => Restrictions::BLOCKED,
            Self::CatchAll => Restrictions(self as u8 | Self::Container as u8),
            _ => Restrictions(self as u8),
        }
    }
}

impl Container {
    /// Applies `edit` to a copy of the settings, wholly or not at all. The history says that it was `by` this one.
    pub async fn change(
        &self,
        by: &str,
        part: Part,
        edit: impl FnOnce(&Snapshot, &mut Settings) -> Result<(), Rejection>,
    ) -> Result<Arc<Snapshot>, Rejection> {
        let gateway = &self.gateway;
        let _handlers = gateway.handlers.stay().await;
        let _turn = self.changing.lock().await;
        let old = self.living()?;
        if old.condition == Condition::Finished {
            return Err(Rejection::Conflict(format!("the job of {} has ended", self.id)));
        }
        let mut settings = old.settings.clone();
        edit(&old, &mut settings)?;
        settings.check_growth(&old.settings)?;

        let version = old.version + 1;
        let new = if (&settings.policy, &settings.overrides)
            == (&old.settings.policy, &old.settings.overrides)
        {
            Snapshot { settings, version, ..(*old).clone() }
        } else {
            let new = Snapshot::new(settings, version, &old.settings, gateway)?;
            // What is over a limit that has been lowered can still be locked down, or made smaller.
            if let Err(invalid) = gateway.limits.check(&new.policy)
                && !gateway.limits.is_no_worse(&new.policy, &old.policy)
            {
                return Err(invalid.into());
            }
            self.check_is_watched(&new.policy)?;
            let checked: HashSet<_> =
                old.policy.rules().map(|rule| what_is_checked(rule)).collect();
            let is_new = |rule: &&Arc<Rule>| !checked.contains(&what_is_checked(rule));
            check_bindings(
                &gateway.handlers,
                &new.policy.rules().filter(is_new).cloned().collect::<Vec<_>>(),
            )
            .await?;
            new
        };
        if let Some(state) = &gateway.state {
            state.put_container(self, &new).await.map_err(|why| self.block(part, why))?;
        }
        let new = self.publish(new);
        let unblocked = self.lift(part.unblocks()).await;
        if new.policy_version != old.policy_version {
            self.note_change(super::summary::of_change(&old.settings, &new.settings), by).await;
        } else if matches!(unblocked, Ok(true)) {
            self.note_change("lifted the block".to_owned(), by).await;
        }
        self.audit_settings(by, &old.settings, &new.settings).await;
        unblocked.map(|_| new)
    }

    pub(super) async fn note_change(&self, change: String, by: &str) {
        let version = self.current().policy_version;
        self.history.note_policy(version, (change, by), || self.needs_durable_history().0).await;
    }

    /// Adds a line to the audit log for each secret that differs, and for the labels.
    pub async fn audit_settings(&self, by: &str, old: &Settings, new: &Settings) {
        let is_kept =
            |name, secret| old.secrets.get(name).is_some_and(|old| Arc::ptr_eq(old, secret));
        let set = new.secrets.iter().filter(|(name, secret)| !is_kept(*name, secret));
        let set = set.map(|(name, secret)| ("secret.set", Some(&**name), secret.audited()));
        let deleted = old.secrets.keys().filter(|name| !new.secrets.contains_key(*name));
        let deleted = deleted.map(|name| ("secret.delete", Some(&**name), Value::Null));
        let labels = (old.labels != new.labels)
            .then(|| ("container.label", None, json!({"labels": new.labels})));
        for (action, name, details) in set.chain(deleted).chain(labels).collect::<Vec<_>>() {
            self.gateway
                .journal
                .audit_and_wait(AdminChange { by, action, container: &self.id, name, details })
                .await;
        }
    }

    /// Makes `target` the runtime catch-all for `handler`, which knows the policy of version `known`,
    /// and returns the version that it knows afterwards.
    pub async fn switch(&self, handler: &str, known: u64, target: Binding) -> Result<u64, Problem> {
        let mut was_set = false;
        let by = format!("handler:{handler}");
        let changed = self.change(&by, Part::CatchAll, |old, settings| {
            // Requests that race to make the same switch all get what they asked for.
            was_set = settings.overrides.outbound.as_ref() == Some(&target);
            if was_set || old.policy_version != known || self.restrictions().check().is_err() {
                return Err(Rejection::Precondition);
            }
            if settings
                .overrides
                .outbound
                .as_ref()
                .is_some_and(|set| set.exclusive == Some(true) && set.handler != handler)
            {
                return Err(Rejection::Conflict(
                    "the container has an exclusive catch-all, which no other handler can replace"
                        .to_owned(),
                ));
            }
            settings.overrides.outbound = Some(target);
            Ok(())
        });
        match changed.await {
            Ok(new) => Ok(new.policy_version),
            Err(_) if was_set => Ok(known),
            Err(Rejection::Unwritable(_) | Rejection::Overtaken) => {
                Err(Code::StateUnwritable.because("the switch could not be stored"))
            }
            Err(Rejection::Conflict(why)) => Err(Code::NotGranted.because(why)),
            Err(Rejection::Invalid(invalid)) => Err(Code::HandlerMissing.because(invalid)),
            Err(_) => Err(Code::PolicyChanged
                .because("the policy changed after this request began; send it again")),
        }
    }

    /// Erases the container, if `allowed` agrees. Its open connections are denied from then on.
    pub async fn erase(
        &self,
        allowed: impl FnOnce(&Snapshot) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let _turn = self.changing.lock().await;
        let old = self.living()?;
        allowed(&old)?;
        if let Some(state) = &self.gateway.state {
            let deleted = state.delete_container(&self.id, &self.identity.incarnation).await;
            deleted.map_err(|why| self.block(Part::Container, why))?;
        }
        self.publish(Snapshot {
            settings: Settings::default(),
            condition: Condition::Deleted,
            ..(*old).clone()
        });
        self.awaited.abandon();
        self.history.erase().await;
        self.erase_storage();
        let _ = self.note_restrictions(0);
        Ok(())
    }

    /// Denies all from now on, if `allowed` agrees, as the container goes to another host.
    pub async fn move_away(
        &self,
        allowed: impl FnOnce(&Snapshot) -> Result<(), &'static str>,
    ) -> Result<(), &'static str> {
        let _turn = self.changing.lock().await;
        let old = self.living().map_err(|_| "gone from there")?;
        allowed(&old)?;
        self.publish(Snapshot { condition: Condition::Moved, ..(*old).clone() });
        self.awaited.abandon();
        Ok(())
    }

    /// Denies all from now on, as its job has ended.
    pub async fn finish(&self) {
        let _turn = self.changing.lock().await;
        if let Ok(old) = self.living() {
            self.publish(Snapshot { condition: Condition::Finished, ..(*old).clone() });
        }
    }

    /// Registers what a sandbox watches, for as long as the result is kept. The policy may have gained a path
    /// since the sandbox was planned, or while it was detached.
    pub async fn add_watcher(
        &self,
        watched: Vec<WatchedPath>,
    ) -> Result<Arc<[WatchedPath]>, Rejection> {
        let (_turn, watched) = (self.changing.lock().await, Arc::from(watched));
        self.watchers.lock().retain(|watcher| watcher.strong_count() > 0);
        self.watchers.lock().push(Arc::downgrade(&watched));
        self.check_is_watched(&self.current().policy).map(|()| watched)
    }

    /// Stores the names that DNS has handed out, if there are new ones.
    pub async fn save_names(&self) {
        if self.names.has_changes() {
            self.store_names(false).await;
        }
    }

    /// With `reserves`, the next few names need not wait for a write.
    pub async fn store_names(&self, reserves: bool) {
        let Some(state) = &self.gateway.state else { return };
        let _turn = self.changing.lock().await;
        if let Some(names) = self.names.take_changes(reserves) {
            let is_stored =
                self.living().is_ok() && state.put_names(&self.id, &names).await.is_ok();
            self.names.note_stored(&names, is_stored);
        }
    }

    /// A sandbox starts with the paths that it watches, and cannot add any.
    fn check_is_watched(&self, policy: &Policy) -> Result<(), Rejection> {
        let watchers: Vec<_> =
            self.watchers.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        let needed = if watchers.is_empty() { Vec::new() } else { policy.watched_paths() };
        match needed.iter().find(|path| watchers.iter().any(|watched| !watched.contains(path))) {
            None => Ok(()),
            Some(WatchedPath { access, pattern }) => Err(Rejection::Conflict(format!(
                "{} is running and does not watch {pattern} for {}; start it again with a guard that names this path",
                self.id,
                access.action()
            ))),
        }
    }

    pub(super) fn living(&self) -> Result<Arc<Snapshot>, Rejection> {
        let snapshot = self.snapshot();
        match snapshot.condition {
            Condition::Deleted => Err(Rejection::missing("container", &self.id)),
            Condition::Moved => Err(Rejection::Overtaken),
            _ => Ok(snapshot),
        }
    }

    /// For a change that could not be stored. Returns `why`, with what follows from it.
    fn block(&self, part: Part, why: Rejection) -> Rejection {
        if matches!(part, Part::Other) {
            return why;
        }
        self.restrict(Restrictions(part as u8));
        let text = format!("{} is blocked until the change that failed is repeated", self.id);
        log::line(Level::Error, &text);
        match why {
            Rejection::Unwritable(cause) => Rejection::Unwritable(format!("{cause}; {text}")),
            other => other,
        }
    }

    fn publish(&self, snapshot: Snapshot) -> Arc<Snapshot> {
        let snapshot = Arc::new(snapshot);
        self.snapshot.store(snapshot.clone());
        self.wake();
        snapshot
    }
}

fn what_is_checked(rule: &Rule) -> (&str, &str, bool) {
    (&rule.binding.handler, &rule.params, rule.role == Role::Guard)
}
