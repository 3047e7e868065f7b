//! Hot swaps of handlers' code, and changes to their grants.

use std::sync::Arc;

use bytes::Bytes;
use outbound_policy::config::{Grants, check_name};
use outbound_policy::{Binding, Place, Role};
use outbound_wasm::Module;

use super::{Gateway, Precondition, Rejection};
use crate::container::Container;
use crate::handlers::{Handler, Source, check_bindings, no_guard, stock};

impl Gateway {
    /// Registers uploaded code, or replaces the code of a handler. Says whether it is new.
    pub async fn upload(
        self: &Arc<Self>,
        name: &str,
        wasm: Bytes,
        exclusive: Option<bool>,
        expected: &Precondition,
    ) -> Result<(Arc<Handler>, bool), Rejection> {
        self.check_changeable(name)?;
        let module = self.compile(wasm.clone()).await?;
        let _alone = self.handlers.alone().await;
        let old = self.handlers.get(name);
        expected.check(old.as_ref().map(|old| old.etag()).as_deref())?;
        self.check_uses(name, &module).await?;
        let exclusive = exclusive.or(old.as_ref().map(|old| old.exclusive)).unwrap_or(false);
        let grants = old.as_ref().map(|old| old.grants.clone()).unwrap_or_default();
        let handler = Handler::new(module, Source::Api, exclusive, grants);
        Ok((self.commit_handler(name, handler, Some(wasm)).await?, old.is_none()))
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
        Ok(self.handlers.register(
            name,
            Handler::new(
                module,
                Source::Configuration,
                declared.exclusive,
                declared.grants.clone(),
            ),
        ))
    }

    pub async fn set_grants(
        &self,
        name: &str,
        grants: Grants,
        expected: &Precondition,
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
        )
        .await
    }

    pub async fn delete_handler(
        &self,
        name: &str,
        expected: &Precondition,
    ) -> Result<(), Rejection> {
        let _alone = self.handlers.alone().await;
        self.changeable(name, expected)?;
        if let Some((user, _)) =
            self.uses_of(name).iter().find(|(user, _)| *user != grants_of(name))
        {
            return Err(Rejection::Conflict(format!(
                "{name} is named by {user}; change that first"
            )));
        }
        if let Some(state) = &self.state {
            state.delete_handler(name).await?;
        }
        self.handlers.remove(name);
        Ok(())
    }

    async fn commit_handler(
        &self,
        name: &str,
        handler: Handler,
        wasm: Option<Bytes>,
    ) -> Result<Arc<Handler>, Rejection> {
        if let Some(state) = &self.state {
            state.put_handler(name, &handler, wasm).await?;
        }
        Ok(self.handlers.register(name, handler))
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
        let guards = |container: &Arc<Container>| {
            container
                .current()
                .policy
                .rules()
                .any(|rule| rule.role == Role::Guard && rule.binding.handler == name)
        };
        if module.is_standard()
            && (self.default_policy.guards.iter().any(|guard| guard.handler == name)
                || self.containers().iter().any(guards))
        {
            return Err(Rejection::Conflict(no_guard(name)));
        }
        let mut uses: Vec<_> = self
            .uses_of(name)
            .into_iter()
            .map(|(user, binding)| (serde_json::Value::Object(binding.params).to_string(), user))
            .collect();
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

    /// The bindings that name a handler, and whose they are.
    fn uses_of(&self, name: &str) -> Vec<(String, Binding)> {
        let mut uses = Vec::new();
        let mut add = |user: String, bindings: &mut dyn Iterator<Item = &Binding>| {
            uses.extend(
                bindings
                    .filter(|binding| binding.handler == name)
                    .map(|binding| (user.clone(), binding.clone())),
            );
        };
        add("the host's policy".to_owned(), &mut self.default_policy.bindings());
        for container in self.containers() {
            add(
                format!("the container {}", container.id),
                &mut container.snapshot().settings.bindings(self),
            );
        }
        for (holder, handler) in self.handlers.all() {
            add(grants_of(&holder), &mut handler.grants.switch_to.iter());
        }
        uses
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
