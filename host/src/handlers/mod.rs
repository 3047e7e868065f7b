//! The handlers that a host knows, by name.

mod check;
pub mod stock;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use outbound_policy::config::{Grants, HandlerConfig, Limits};
use outbound_policy::{Binding, Catalog, Invalid, PatternSet, Place, PolicySpec, Rule};
use outbound_wasm::{Module, Runtime};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

pub use self::check::{check_bindings, no_guard};
use crate::crypto;

pub struct Registry {
    /// The handlers of the configuration, loaded or not.
    pub declared: BTreeMap<String, HandlerConfig>,
    /// Made on first use, as a policy of lists alone needs none.
    runtime: OnceLock<std::io::Result<Runtime>>,
    cache: Option<PathBuf>,
    limits: Limits,
    /// A stock handler is here once it has been asked for.
    loaded: DashMap<String, Arc<Handler>>,
    /// Keeps changes of policy and changes of handlers apart, as each is checked against the other.
    /// Requests never take it.
    changing: RwLock<()>,
    /// Counts the changes to `loaded`.
    generation: AtomicU64,
}

/// One version of a handler's code, and what it may do.
pub struct Handler {
    pub module: Module,
    pub source: Source,
    pub exclusive: bool,
    pub grants: Grants,
    /// That of `grants`, indexed.
    pub fetch: PatternSet,
}

/// Where a handler or a secret comes from, and so where it can be changed.
#[derive(Clone, Copy, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Stock,
    Configuration,
    Api,
}

impl Registry {
    pub fn new(
        cache: Option<PathBuf>,
        limits: Limits,
        declared: BTreeMap<String, HandlerConfig>,
    ) -> Self {
        Self {
            declared,
            runtime: OnceLock::new(),
            cache,
            limits,
            loaded: DashMap::new(),
            changing: RwLock::new(()),
            generation: AtomicU64::new(0),
        }
    }

    /// This can take seconds, so it is not for the request path.
    pub fn compile(&self, wasm: &[u8]) -> anyhow::Result<Module> {
        anyhow::ensure!(
            wasm.len() <= self.limits.wasm_bytes(),
            "it is larger than {} MiB; make it smaller, or raise limits.wasmMb",
            self.limits.wasm_mb
        );
        match self.runtime.get_or_init(|| Runtime::new(self.cache.as_deref())) {
            Ok(runtime) => Ok(runtime.load(wasm)?),
            Err(error) => anyhow::bail!("the Wasm runtime cannot start: {error}"),
        }
    }

    /// See [`outbound_wasm::check`].
    pub async fn check(
        &self,
        module: &Module,
        params: &[&str],
    ) -> Result<(), (Option<usize>, String)> {
        outbound_wasm::check(module, self.limits, params).await
    }

    /// Requests that hold the old version finish on it.
    pub fn register(&self, name: &str, handler: Handler) -> Arc<Handler> {
        let handler = Arc::new(handler);
        self.loaded.insert(name.to_owned(), handler.clone());
        self.generation.fetch_add(1, SeqCst);
        handler
    }

    pub fn remove(&self, name: &str) {
        self.loaded.remove(name);
        self.generation.fetch_add(1, SeqCst);
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// A handler that is ready to run.
    pub fn get(&self, name: &str) -> Option<Arc<Handler>> {
        self.loaded.get(name).map(|handler| handler.clone())
    }

    pub fn all(&self) -> Vec<(String, Arc<Handler>)> {
        self.loaded.iter().map(|entry| (entry.key().clone(), entry.clone())).collect()
    }

    /// Like [`get`](Self::get), but first compiles a stock handler if need be.
    pub fn prepare(&self, name: &str) -> anyhow::Result<Arc<Handler>> {
        match (self.get(name), stock::STOCK.iter().find(|stock| stock.name == name)) {
            (Some(handler), _) => Ok(handler),
            (None, Some(stock)) => Ok(self.register(
                name,
                Handler::new(
                    self.compile(stock.wasm)?,
                    Source::Stock,
                    stock.exclusive,
                    Grants::default(),
                ),
            )),
            (None, None) => {
                anyhow::bail!("the handler {name} is not loaded; mend its file, or upload it")
            }
        }
    }

    pub fn catalog(&self) -> Catalog {
        let stock = stock::STOCK.iter().map(|stock| (stock.name.to_owned(), stock.exclusive));
        let declared =
            self.declared.iter().map(|(name, declared)| (name.clone(), declared.exclusive));
        stock
            .chain(declared)
            .chain(self.loaded.iter().map(|entry| (entry.key().clone(), entry.exclusive)))
            .collect()
    }

    /// `binding` with its `exclusive` spelled out, so that it stays as it was meant whatever becomes
    /// of the handler's registration.
    pub fn settled(&self, binding: Binding) -> Binding {
        Binding {
            exclusive: binding.exclusive.or_else(|| self.catalog().get(&binding.handler).copied()),
            ..binding
        }
    }

    /// Does the same for the catch-all of a policy.
    pub fn settle(&self, policy: &mut PolicySpec) {
        policy.outbound = policy.outbound.take().map(|binding| self.settled(binding));
    }

    /// The bindings of a `switchTo` grant, checked.
    pub fn switch_targets(
        &self,
        grants: &Grants,
        place: &Place,
    ) -> Result<Vec<Arc<Rule>>, Invalid> {
        grants.check(place)?;
        let catalog = self.catalog();
        let target = |(index, binding)| {
            Rule::catch_all(binding, place.key("switchTo").index(index), &catalog)
        };
        grants.switch_to.iter().enumerate().map(target).collect()
    }

    /// No handler changes while this is held.
    pub async fn stay(&self) -> RwLockReadGuard<'_, ()> {
        self.changing.read().await
    }

    /// No policy and no other handler changes while this is held.
    pub async fn alone(&self) -> RwLockWriteGuard<'_, ()> {
        self.changing.write().await
    }
}

impl Handler {
    pub fn new(module: Module, source: Source, exclusive: bool, grants: Grants) -> Self {
        Self { module, source, exclusive, fetch: grants.fetch.iter().collect(), grants }
    }

    pub fn etag(&self) -> String {
        let whole = serde_json::json!([self.module.version(), self.exclusive, self.grants]);
        format!("\"{:.16}\"", crypto::sha256(whole.to_string()))
    }

    /// What the audit log says of it. Params are left out, as they may be confidential.
    pub fn audited(&self) -> serde_json::Value {
        let mut all = serde_json::json!({"version": self.module.version(), "exclusive": self.exclusive, "grants": self.grants});
        all["grants"]["switchTo"] =
            self.grants.switch_to.iter().map(|target| &*target.handler).collect();
        all
    }

    /// A stock handler has the series of its own `name`.
    pub fn may_tag(&self, series: &str, name: &str) -> bool {
        self.grants.series.iter().any(|granted| granted == series)
            || matches!(self.source, Source::Stock) && series == name
    }

    pub fn may_inject(&self, secret: &str, binding: &Binding) -> bool {
        self.grants.secrets.iter().any(|granted| granted == secret)
            || stock::secret_named_by(binding) == Some(secret)
    }
}
