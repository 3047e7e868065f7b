//! Turns a configuration into a container, and finds every mistake in it on the way.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use outbound_policy::config::HandlerConfig;
use outbound_policy::{Catalog, Config, Invalid, Overrides, Place, Policy, Rule, suggestion};

use super::settings::Settings;
use crate::ca::Authority;
use crate::container::Container;
use crate::gateway::Gateway;
use crate::handlers::{Handler, Permissions, Registry, check_bindings, stock};
use crate::secrets::Secrets;
use crate::upstream::Upstream;

pub async fn container(settings: &Settings, cache: Option<PathBuf>) -> Result<Container> {
    let (config, authority) = (&settings.config, Authority::generate()?);
    let load = async {
        let upstream = Upstream::new(&config.upstream)?;
        let handlers = handlers(config, cache).await?;
        // Last, so that nobody unlocks a password manager only to be told of a typo.
        let secrets = Secrets::load(&config.secrets)?;
        let gateway = Arc::new(Gateway { handlers, upstream, limits: config.limits });
        Container::new(settings.id.clone(), gateway, authority, config.policy.clone(), secrets)
    };
    load.await.map_err(|invalid| settings.explain(&invalid))
}

/// Compiles the handlers that can come to run, and has them check their params.
async fn handlers(config: &Config, cache: Option<PathBuf>) -> Result<Registry, Invalid> {
    let registry = Registry::new(cache);
    let mut catalog = registry.catalog();
    catalog.extend(config.handlers.iter().map(|(name, handler)| (name.clone(), handler.exclusive)));
    let mut rules: Vec<_> =
        Policy::new(&config.policy, &Overrides::default(), &catalog)?.rules().cloned().collect();

    let pool = outbound_wasm::Pool::new(config.limits);
    for (name, registration) in &config.handlers {
        let place = Place::at("handlers").key(name);
        if stock::is_reserved(name) {
            return Err(place.invalid(format_args!(
                "the name {name} is reserved for a stock handler; choose another"
            )));
        }
        let permissions = permissions(config, registration, &place.key("grants"), &catalog)?;
        rules.extend(permissions.switch_to.iter().cloned());

        let of_file = |why: String| {
            place.key("file").invalid(format_args!("{}: {why}", registration.file.display()))
        };
        let wasm = std::fs::read(&registration.file)
            .map_err(|error| of_file(format!("cannot be read: {error}; check the path")))?;
        let module = registry.compile(&wasm).map_err(|error| of_file(error.to_string()))?;
        pool.check(&module, &[]).await.map_err(|(_, why)| of_file(format!("the handler {why}")))?;
        registry.register(name, Handler { module, exclusive: registration.exclusive, permissions });
    }
    check_bindings(&registry, &pool, &rules).await?;
    for rule in &rules {
        if let Some(secret) = stock::secret_named_by(&rule.binding) {
            check_secret_exists(config, secret, &rule.place.key("params").key("secret"))?;
        }
    }
    Ok(registry)
}

fn permissions(
    config: &Config,
    registration: &HandlerConfig,
    place: &Place,
    catalog: &Catalog,
) -> Result<Permissions, Invalid> {
    let grants = &registration.grants;
    for (key, names) in [("secrets", &grants.secrets), ("reveal", &grants.reveal)] {
        for (index, name) in names.iter().enumerate() {
            check_secret_exists(config, name, &place.key(key).index(index))?;
        }
    }
    let target =
        |(index, binding)| Rule::catch_all(binding, place.key("switchTo").index(index), catalog);
    Ok(Permissions::new(
        grants,
        grants.switch_to.iter().enumerate().map(target).collect::<Result<_, _>>()?,
    ))
}

/// No secret can be added to a private host later, so one that is missing now is a mistake.
fn check_secret_exists(config: &Config, name: &str, place: &Place) -> Result<(), Invalid> {
    if config.secrets.contains_key(name) {
        return Ok(());
    }
    Err(place.invalid(match suggestion(name, config.secrets.keys().map(String::as_str)) {
        Some(meant) => format!("there is no secret {name:?}; did you mean {meant:?}?"),
        None => format!("there is no secret {name:?}; add it under [secrets], or with --secret"),
    }))
}
