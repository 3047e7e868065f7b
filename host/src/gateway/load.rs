//! Makes a gateway from a configuration and from what was stored, and finds every mistake on the way.

use std::collections::HashSet;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use outbound_policy::config::HandlerConfig;
use outbound_policy::{Config, Invalid, Overrides, Place, Policy, Rule, suggestion};
use tokio::sync::Semaphore;

use super::Gateway;
use crate::approvals::{Approvals, Webhook};
use crate::fleet::{Fleet, Membership};
use crate::handlers::{Handler, Registry, Source, check_bindings, stock};
use crate::history::{Clock, History, Journal, Keeping, RecordFile};
use crate::jobs::Jobs;
use crate::log::{self, Level};
use crate::secrets::{Issuer, Secret, SecretSet};
use crate::store::archive::SqliteArchive;
use crate::store::{State, Stored};
use crate::telemetry::Exporter;
use crate::upstream::{StandIn, Upstream};

const TURNS: usize = 256;

#[derive(Default)]
pub struct Options {
    /// For compiled handlers. No workload may be able to write to it.
    pub cache: Option<PathBuf>,
    pub state: Option<State>,
    /// Where the state is a fleet's.
    pub membership: Option<Membership>,
    /// The state's, where jobs have their files.
    pub directory: Option<PathBuf>,
    /// Whether it has a state, and yet lives only for one job.
    pub is_brief: bool,
    /// Where this host listens, which no workload may reach.
    pub own_addresses: Vec<SocketAddr>,
    /// Where a private host writes its audit log.
    pub record: Option<RecordFile>,
    /// Whether a private host has a console.
    pub has_console: bool,
    /// Whether it only replays, on a clock that is set for it and without its secrets.
    pub is_replay: bool,
    /// For a test of a handler: what answers in the place of every origin.
    pub stand_in: Option<StandIn>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Configuration(#[from] Invalid),
    #[error(transparent)]
    State(#[from] anyhow::Error),
}

impl Gateway {
    pub async fn load(config: &Config, options: Options) -> Result<Arc<Self>, LoadError> {
        let otlp =
            config.otlp.as_ref().filter(|_| !options.is_replay && options.stand_in.is_none());
        let is_watched = options.has_console || otlp.is_some();
        let has_approvers = options.state.is_some() && !options.is_brief
            || options.has_console
            || options.stand_in.is_some();
        let upstream = Upstream::new(
            &config.upstream,
            crate::hop::head_limits(&config.limits),
            options.own_addresses,
            options.stand_in,
        )?;
        let mut stored = options.state.as_ref().map(State::load).transpose()?.unwrap_or_default();
        check_no_clash(config, &stored)?;
        let handlers = Registry::new(options.cache, config.limits, config.handlers.clone());
        // So that no swap waits for that.
        if options.state.is_some() && !options.is_brief {
            stock::STOCK.iter().try_for_each(|stock| handlers.prepare(stock.name).map(drop))?;
        }
        restore_handlers(&handlers, &mut stored);
        let database = options.state.as_ref().and_then(|state| state.database.clone());
        // Containers that are running must not lose their host over one handler or secret.
        let may_be_missing = match &database {
            Some(database) => !database.containers("", &[], 1).await?.is_empty(),
            None => !stored.containers.is_empty(),
        };
        let rules = load_declared(&handlers, config, may_be_missing).await?;
        if options.state.is_none() {
            check_secrets_exist(config, &rules)?;
        }
        let issuer = Issuer::new(&config.identity)?;
        let has_key = options.state.is_some() || issuer.key.initialized();
        let configured_secrets =
            if options.is_replay { SecretSet::new() } else { check_secrets(config, has_key)? };
        let webhook = Webhook::new(&config.approvals, options.directory.as_deref(), has_approvers)?;
        // Last, so that nobody unlocks a password manager only to be told of a typo.
        read_sources(&configured_secrets, &mut stored.secrets, may_be_missing)?;
        let mut default_policy = config.policy.clone();
        handlers.settle(&mut default_policy);

        let keeping = match &options.state {
            Some(state) => Keeping::Lasting(state.archive.clone()),
            None if options.record.is_some()
                || has_approvers
                || is_watched
                || handlers.all().iter().any(|(_, handler)| handler.module.uses_history()) =>
            {
                Keeping::Temporary(
                    Arc::new(SqliteArchive::temporary()?),
                    options.record,
                    is_watched,
                )
            }
            None => Keeping::Nothing,
        };
        let clock = match &database {
            Some(database) => Some(Clock::shared(database.clock().await?)),
            None => options.is_replay.then(Clock::stopped),
        };
        let journal = Journal::start(keeping, config, clock)?;
        let exporter = match otlp {
            Some(otlp) => Some(Exporter::new(otlp, journal.audit_head().await?.sequence)?),
            None => None,
        };
        let living: HashSet<_> =
            stored.containers.iter().map(|stored| &*stored.identity.incarnation).collect();
        if database.is_none() {
            History::erase_all_but(&journal, &living)?;
        }
        let values = options.state.as_ref().map(|state| state.values.clone());
        // On a full disk the host must still start.
        if let Some(Err(error)) =
            values.as_ref().map(|values| values.keep_only(&|container| living.contains(container)))
        {
            log::line(Level::Warn, format_args!("cannot tidy the handlers' store: {error:#}"));
        }

        let places = |limit: usize| Arc::new(Semaphore::new(limit));
        let gateway = Arc::new(Self {
            handlers,
            upstream,
            limits: config.limits,
            keep_mb: [config.audit.keep_mb, config.history.keep_mb],
            default_policy,
            secrets: ArcSwap::from_pointee(stored.secrets),
            configured_secrets,
            issuer,
            journal,
            exporter,
            approvals: Approvals::new(stored.approvals, webhook),
            values: values.into(),
            has_approvers,
            state: options.state,
            fleet: database
                .zip(options.membership)
                .map(|(database, terms)| Fleet::new(database, terms)),
            jobs: Jobs::new(config.jobs.clone(), options.directory),
            instances: places(config.limits.host_instances.get() as usize),
            budgets: crate::budgets::Budgets::new(config.limits),
            handler_memory: outbound_wasm::Capacity::new(&config.limits),
            lanes: outbound_lanes::Lanes::new(),
            drain: super::Drain::default(),
            containers: dashmap::DashMap::new(),
            tokens: ArcSwap::from_pointee(stored.tokens),
            turns: (0..TURNS).map(|_| tokio::sync::Mutex::default()).collect(),
            changing: tokio::sync::Mutex::default(),
        });
        let _ =
            gateway.state.as_ref().map(|state| state.reserve_lockdowns(stored.containers.len()));
        for stored in stored.containers {
            gateway.insert(gateway.revive(stored)?);
        }
        gateway.journal.establish().await;
        Ok(gateway)
    }
}

/// What the file hid could not be deleted, and would come back when the file dropped the name.
fn check_no_clash(config: &Config, stored: &Stored) -> Result<(), Invalid> {
    let clash = stored.handlers.iter().find(|handler| config.handlers.contains_key(&handler.name));
    clash.map_or(Ok(()), |handler| Err(Place::at("handlers").key(&handler.name).invalid("the state has one of this name, from the API; choose another, or start without this and delete that one")))
}

fn check_secrets(config: &Config, has_identity_key: bool) -> Result<SecretSet, Invalid> {
    let check = |(name, config): (&String, _)| {
        match Secret::configured(name, config)? {
        secret if secret.needs_identity() && !has_identity_key => Err(Place::at("secrets").key(name).key("oauth").invalid(
            "this needs an identity token, and a private host has no key to sign one; set identity.keyFile, or give the client its secret",
        )),
        secret => Ok((name.clone(), secret.into())),
    }
    };
    config.secrets.iter().map(check).collect()
}

/// Adds the configured secrets to those of the API, which win.
fn read_sources(
    configured: &SecretSet,
    all: &mut SecretSet,
    may_fail: bool,
) -> Result<(), Invalid> {
    for (name, secret) in configured {
        let is_hidden = all.contains_key(name);
        match secret.read_source(name) {
            _ if is_hidden => log::line(
                Level::Warn,
                format_args!(
                    "the secret {name} has the value that was set through the API; `outbound secret delete {name}` brings back the configured one"
                ),
            ),
            Err(why) if may_fail => log::line(
                Level::Error,
                format_args!("requests that need the secret {name} will fail: {why}"),
            ),
            read => read?,
        }
        all.entry(name.clone()).or_insert_with(|| secret.clone());
    }
    Ok(())
}

fn restore_handlers(registry: &Registry, stored: &mut Stored) {
    for handler in stored.handlers.drain(..) {
        match registry.compile(&handler.wasm) {
            Ok(module) => drop(registry.register(
                &handler.name,
                Handler::new(module, Source::Api, handler.exclusive, handler.grants),
            )),
            Err(error) => report_missing(&handler.name, error),
        }
    }
}

/// Loads the handlers of the configuration, and returns its rules, which they have checked.
async fn load_declared(
    registry: &Registry,
    config: &Config,
    may_be_missing: bool,
) -> Result<Vec<Arc<Rule>>, Invalid> {
    let policy = Policy::new(&config.policy, &Overrides::default(), &registry.catalog())?;
    config.limits.check(&policy)?;
    let mut rules: Vec<_> = policy.rules().cloned().collect();
    for (name, declared) in &config.handlers {
        let place = Place::at("handlers").key(name);
        if stock::is_reserved(name) {
            return Err(place.invalid(stock::reserved(name)));
        }
        rules.extend(registry.switch_targets(&declared.grants, &place.key("grants"))?);
    }
    for (name, declared) in &config.handlers {
        let own: Vec<_> =
            rules.iter().filter(|rule| rule.binding.handler == *name).cloned().collect();
        let load = async {
            let of_file = |why| {
                Place::at("handlers")
                    .key(name)
                    .key("file")
                    .invalid(format_args!("{}: {why}", declared.file.display()))
            };
            registry.register(name, load_file(registry, declared).await.map_err(of_file)?);
            check_bindings(registry, &own).await
        };
        match load.await {
            Err(why) if may_be_missing => {
                registry.remove(name);
                report_missing(name, why);
            }
            loaded => loaded?,
        }
    }
    let others: Vec<_> = rules
        .iter()
        .filter(|rule| !config.handlers.contains_key(&rule.binding.handler))
        .cloned()
        .collect();
    check_bindings(registry, &others).await.map(|()| rules)
}

async fn load_file(registry: &Registry, declared: &HandlerConfig) -> Result<Handler, String> {
    let wasm = std::fs::read(&declared.file)
        .map_err(|error| format!("cannot be read: {error}; check the path"))?;
    let module = registry.compile(&wasm).map_err(|error| error.to_string())?;
    registry.check(&module, &[]).await.map_err(|(_, why)| format!("the handler {why}"))?;
    Ok(Handler::new(module, Source::Configuration, declared.exclusive, declared.grants.clone()))
}

pub(super) fn report_missing(name: &str, why: impl std::fmt::Display) {
    log::line(
        Level::Error,
        format_args!("requests for the handler {name} will fail until it is mended: {why}"),
    );
}

/// No secret can be added to a private host later, so one that is missing now is a mistake.
fn check_secrets_exist(config: &Config, rules: &[Arc<Rule>]) -> Result<(), Invalid> {
    let in_params = rules.iter().filter_map(|rule| {
        Some((stock::secret_named_by(&rule.binding)?, rule.place.key("params").key("secret")))
    });
    let in_grants = config.handlers.iter().flat_map(|(handler, declared)| {
        [("secrets", &declared.grants.secrets), ("reveal", &declared.grants.reveal)]
            .into_iter()
            .flat_map(move |(key, names)| {
                let place = Place::at("handlers").key(handler).key("grants").key(key);
                names.iter().enumerate().map(move |(index, name)| (&**name, place.index(index)))
            })
    });
    let Some((name, place)) =
        in_params.chain(in_grants).find(|(name, _)| !config.secrets.contains_key(*name))
    else {
        return Ok(());
    };
    Err(place.invalid(match suggestion(name, config.secrets.keys().map(String::as_str)) {
        Some(meant) => format!("there is no secret {name:?}; did you mean {meant:?}?"),
        None => format!("there is no secret {name:?}; add it under [secrets], or with --secret"),
    }))
}
