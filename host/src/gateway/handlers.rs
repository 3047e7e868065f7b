//! Hot swaps of handlers' code, and changes to their grants.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use outbound_policy::config::{Grants, check_name};
use outbound_policy::{Binding, Overrides, Place, PolicySpec};
use outbound_wasm::Module;
use serde_json::Value;

use super::load::report_missing;
use super::{Gateway, Precondition, Rejection};
use crate::handlers::{Handler, Source, check_bindings, no_guard, stock};
use crate::history::AdminChange;
use crate::store::StoredHandler;

/// No more can be uploaded once there are this many, as each keeps its compiled code in memory.
const MAX_HANDLERS: usize = 1024;

/// A binding that names a handler.
struct Use {
    /// Whose it is.
    user: String,
    binding: Binding,
    is_guard: bool,
}

impl Gateway {
    /// Registers uploaded code, or replaces the code of a handler. Says whether it is new.
    pub async fn upload(
        self: &Arc<Self>,
        name: &str,
        wasm: Bytes,
        exclusive: Option<bool>,
        expected: &Precondition,
        by: &str,
    ) -> Result<(Arc<Handler>, bool), Rejection> {
        self.check_changeable(name)?;
        let module = self.compile(wasm.clone()).await?;
        let _alone = self.handlers.alone().await;
        let old = self.handlers.get(name);
        expected.check(old.as_ref().map(|old| old.etag()).as_deref())?;
        if old.is_none() && self.handlers.all().len() >= MAX_HANDLERS {
            return Err(Rejection::TooMany(format!(
                "there are already {MAX_HANDLERS} handlers; delete some"
            )));
        }
        self.check_uses(name, &module).await?;
        let exclusive = exclusive.or(old.as_ref().map(|old| old.exclusive)).unwrap_or(false);
        let grants = old.as_ref().map(|old| old.grants.clone()).unwrap_or_default();
        let handler = Handler::new(module, Source::Api, exclusive, grants);
        Ok((self.commit_handler(name, handler, Some(wasm), by).await?, old.is_none()))
    }

    /// Replaces the code of a handler of the configuration.
    pub(super) async fn reload(
        self: &Arc<Self>,
        name: &str,
        wasm: Bytes,
    ) -> Result<Arc<Handler>, Rejection> {
        let module = self.compile(wasm).await?;
        let _alone = self.handlers.alone().await;
        self.check_uses(name, &module).await?;
        let declared = &self.handlers.declared[name];
        let handler = Handler::new(
            module,
            Source::Configuration,
            declared.exclusive,
            declared.grants.clone(),
        );
        let handler = self.replace_handler(name, handler);
        self.audit_handler("file", "handler.put", name, handler.audited()).await;
        Ok(handler)
    }

    pub async fn set_grants(
        &self,
        name: &str,
        grants: Grants,
        expected: &Precondition,
        by: &str,
    ) -> Result<Arc<Handler>, Rejection> {
        let _alone = self.handlers.alone().await;
        let old = self.changeable(name, expected)?;
        check_bindings(
            &self.handlers,
            &self.handlers.switch_targets(&grants, &Place::at("grants"))?,
        )
        .await?;
        self.commit_handler(
            name,
            Handler::new(old.module.clone(), Source::Api, old.exclusive, grants),
            None,
            by,
        )
        .await
    }

    pub async fn delete_handler(
        &self,
        name: &str,
        expected: &Precondition,
        by: &str,
    ) -> Result<(), Rejection> {
        let _alone = self.handlers.alone().await;
        self.changeable(name, expected)?;
        if let Some(Use { user, .. }) =
            self.uses_of(name).await?.iter().find(|found| found.user != grants_of(name))
        {
            return Err(Rejection::Conflict(format!(
                "{name} is named by {user}; change that first"
            )));
        }
        if let Some(state) = &self.state {
            state.delete_handler(name).await?;
        }
        self.handlers.remove(name);
        self.audit_handler(by, "handler.delete", name, Value::Null).await;
        Ok(())
    }

    /// Puts in force what is stored. If that `is_whole`, any other that came through the API goes.
    pub async fn adopt_handlers(
        self: &Arc<Self>,
        mut stored: BTreeMap<String, Option<StoredHandler>>,
        is_whole: bool,
    ) {
        for (name, _) in self
            .handlers
            .all()
            .into_iter()
            .filter(|(_, known)| is_whole && matches!(known.source, Source::Api))
        {
            stored.entry(name).or_default();
        }
        for (name, stored) in
            stored.into_iter().filter(|(name, _)| self.check_changeable(name).is_ok())
        {
            let known = self.handlers.get(&name);
            let handler = match stored {
                Some(StoredHandler { wasm, exclusive, grants, .. }) => {
                    let is_same = |known: &&Arc<Handler>| {
                        wasm.is_empty() || known.module.version() == crate::crypto::sha256(&wasm)
                    };
                    let module = match known.as_ref().filter(is_same) {
                        Some(known) => Ok(known.module.clone()),
                        None => self.compile(wasm.into()).await,
                    };
                    // The old code must not go on in its place.
                    module
                        .inspect_err(|why| report_missing(&name, why))
                        .ok()
                        .map(|module| Handler::new(module, Source::Api, exclusive, grants))
                }
                None => None,
            };
            let _alone = self.handlers.alone().await;
            match handler {
                Some(handler) if known.is_some_and(|known| known.etag() == handler.etag()) => {}
                Some(handler) => drop(self.replace_handler(&name, handler)),
                None => {
                    self.handlers.remove(&name);
                    self.containers.iter().for_each(|container| container.wake());
                }
            }
        }
    }

    async fn commit_handler(
        &self,
        name: &str,
        handler: Handler,
        wasm: Option<Bytes>,
        by: &str,
    ) -> Result<Arc<Handler>, Rejection> {
        let action = if wasm.is_some() { "handler.put" } else { "handler.grant" };
        if let Some(state) = &self.state {
            state.put_handler(name, &handler, wasm).await?;
        }
        let handler = self.replace_handler(name, handler);
        self.audit_handler(by, action, name, handler.audited()).await;
        Ok(handler)
    }

    /// Open flows are then judged by the new version.
    fn replace_handler(&self, name: &str, handler: Handler) -> Arc<Handler> {
        let handler = self.handlers.register(name, handler);
        self.containers.iter().for_each(|container| container.wake());
        handler
    }

    async fn audit_handler(&self, by: &str, action: &str, name: &str, details: Value) {
        self.journal
            .audit_and_wait(AdminChange { by, action, container: "", name: Some(name), details })
            .await;
    }

    /// On a thread of its own and under no lock, as it can take seconds.
    async fn compile(self: &Arc<Self>, wasm: Bytes) -> Result<Module, Rejection> {
        let gateway = self.clone();
        let compiled = tokio::task::spawn_blocking(move || gateway.handlers.compile(&wasm)).await;
        compiled
            .map_err(anyhow::Error::from)
            .flatten()
            .map_err(|error| Rejection::Wasm(error.to_string()))
    }

    /// New code must start, and must accept the params of every binding that will run it.
    async fn check_uses(&self, name: &str, module: &Module) -> Result<(), Rejection> {
        let uses = self.uses_of(name).await?;
        if module.is_standard() && uses.iter().any(|found| found.is_guard) {
            return Err(Rejection::Conflict(no_guard(name)));
        }
        let with_params =
            |found: Use| (Value::Object(found.binding.params).to_string(), found.user);
        let mut uses: Vec<_> = uses.into_iter().map(with_params).collect();
        uses.sort();
        uses.dedup_by(|a, b| a.0 == b.0);
        let params: Vec<_> = uses.iter().map(|(params, _)| &**params).collect();
        self.handlers.check(module, &params).await.map_err(|(refused, why)| match refused {
            Some(index) => Rejection::Conflict(format!(
                "the new code refuses the params that {} gives it: {why}",
                uses[index].1
            )),
            None => Rejection::Wasm(format!("the handler {why}")),
        })
    }

    async fn uses_of(&self, name: &str) -> Result<Vec<Use>, Rejection> {
        let mut uses = Vec::new();
        let mut add = |user: String, policy: Option<&PolicySpec>, overrides: &Overrides| {
            let guards = overrides
                .guards
                .as_deref()
                .or(policy.map(|policy| &*policy.guards))
                .unwrap_or_default();
            let bindings =
                policy.into_iter().flat_map(PolicySpec::bindings).chain(overrides.bindings());
            uses.extend(bindings.filter(|binding| binding.handler == name).map(|binding| Use {
                user: user.clone(),
                binding: binding.clone(),
                is_guard: guards.contains(binding),
            }));
        };
        add("the host's policy".to_owned(), Some(&self.default_policy), &Overrides::default());
        if let Some(fleet) = &self.fleet {
            for found in
                fleet.database.containers_naming(name).await.map_err(Rejection::unavailable)?
            {
                let outline = found.outline().map_err(Rejection::unavailable)?;
                add(
                    format!("the container {}", found.id),
                    outline.policy.as_ref(),
                    &outline.overrides,
                );
            }
        }
        for container in self.containers() {
            let settings = &container.snapshot().settings;
            add(
                format!("the container {}", container.id),
                settings.policy.as_ref(),
                &settings.overrides,
            );
        }
        for (holder, handler) in self.handlers.all() {
            let targets = handler.grants.switch_to.iter().filter(|binding| binding.handler == name);
            uses.extend(targets.map(|binding| Use {
                user: grants_of(&holder),
                binding: binding.clone(),
                is_guard: false,
            }));
        }
        Ok(uses)
    }

    fn changeable(&self, name: &str, expected: &Precondition) -> Result<Arc<Handler>, Rejection> {
        self.check_changeable(name)?;
        let handler = self.handlers.get(name).ok_or_else(|| Rejection::missing("handler", name))?;
        expected.check(Some(&handler.etag())).map(|()| handler)
    }

    fn check_changeable(&self, name: &str) -> Result<(), Rejection> {
        check_name(name).map_err(|why| Place::at("name").invalid(why))?;
        if stock::is_reserved(name) {
            Err(Rejection::Conflict(format!(
                "{name} is a stock handler, which cannot be changed; use another name for your own"
            )))
        } else if self.handlers.declared.contains_key(name) {
            Err(Rejection::Conflict(format!(
                "the handler {name} comes from the configuration file; change it there"
            )))
        } else {
            Ok(())
        }
    }
}

fn grants_of(handler: &str) -> String {
    format!("a grant of the handler {handler}")
}
