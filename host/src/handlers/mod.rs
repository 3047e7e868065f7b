//! The handlers that a host knows, by name.

mod check;
pub mod stock;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use outbound_policy::config::Grants;
use outbound_policy::{Binding, Catalog, PatternSet, Rule};
use outbound_wasm::{Module, Runtime};

pub use self::check::check_bindings;

pub struct Registry {
    /// Made on first use, as a policy of lists alone needs none.
    runtime: OnceLock<std::io::Result<Runtime>>,
    cache: Option<PathBuf>,
    /// A stock handler is here once it has been asked for.
    loaded: DashMap<String, Arc<Handler>>,
}

/// A handler's code, and what it may do.
pub struct Handler {
    pub module: Module,
    pub exclusive: bool,
    pub permissions: Permissions,
}

/// Grants, checked.
#[derive(Default)]
pub struct Permissions {
    secrets: Vec<String>,
    reveal: Vec<String>,
    pub switch_to: Vec<Arc<Rule>>,
    pub fetch: PatternSet,
}

impl Registry {
    /// Compiled code is kept in `cache`, which no workload may be able to write.
    pub fn new(cache: Option<PathBuf>) -> Self {
        Self { runtime: OnceLock::new(), cache, loaded: DashMap::new() }
    }

    /// This can take seconds, so it is not for the request path.
    pub fn compile(&self, wasm: &[u8]) -> anyhow::Result<Module> {
        match self.runtime.get_or_init(|| Runtime::new(self.cache.as_deref())) {
            Ok(runtime) => Ok(runtime.load(wasm)?),
            Err(error) => anyhow::bail!("the Wasm runtime cannot start: {error}"),
        }
    }

    pub fn register(&self, name: &str, handler: Handler) {
        self.loaded.insert(name.to_owned(), Arc::new(handler));
    }

    /// A handler that is ready to run.
    pub fn get(&self, name: &str) -> Option<Arc<Handler>> {
        self.loaded.get(name).map(|handler| handler.clone())
    }

    /// Like [`get`](Self::get), but first compiles a stock handler if need be.
    pub fn prepare(&self, name: &str) -> anyhow::Result<Arc<Handler>> {
        if let Some(stock) =
            stock::STOCK.iter().find(|stock| stock.name == name && !self.loaded.contains_key(name))
        {
            let module = self.compile(stock.wasm)?;
            self.register(
                name,
                Handler { module, exclusive: stock.exclusive, permissions: Permissions::default() },
            );
        }
        self.get(name).ok_or_else(|| anyhow::anyhow!("there is no handler {name:?}"))
    }

    pub fn catalog(&self) -> Catalog {
        let stock = stock::STOCK.iter().map(|stock| (stock.name.to_owned(), stock.exclusive));
        stock
            .chain(self.loaded.iter().map(|entry| (entry.key().clone(), entry.exclusive)))
            .collect()
    }
}

impl Permissions {
    /// `switch_to` is that of `grants`, checked.
    pub fn new(grants: &Grants, switch_to: Vec<Arc<Rule>>) -> Self {
        Self {
            secrets: grants.secrets.clone(),
            reveal: grants.reveal.clone(),
            switch_to,
            fetch: grants.fetch.iter().collect(),
        }
    }

    pub fn may_inject(&self, secret: &str, binding: &Binding) -> bool {
        self.secrets.iter().any(|granted| granted == secret)
            || stock::secret_named_by(binding) == Some(secret)
    }

    pub fn may_reveal(&self, secret: &str) -> bool {
        self.reveal.iter().any(|granted| granted == secret)
    }
}
