//! The configuration file and the flags, as one configuration.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use outbound_policy::config::{Grants, HandlerConfig, SecretConfig, Source, check_secret_name};
use outbound_policy::{Binding, Config, Invalid, Pattern, Place};
use serde_json::Value;

use super::Flags;
use crate::handlers::stock::{self, ALLOW_HOSTS, ALLOWED_HOSTNAMES};
use crate::random;
use crate::secrets::known;

pub struct Settings {
    pub id: String,
    pub config: Config,
    source: Option<Source>,
    /// The places in `config` that a flag filled, and that flag.
    from_flags: Vec<(Place, String)>,
}

impl Settings {
    pub fn gather(flags: &Flags) -> Result<Self> {
        let source = flags.config.as_deref().map(read).transpose()?;
        let mut config = source.as_ref().map(Source::parse).transpose()?.unwrap_or_default();
        anchor_paths(
            &mut config,
            flags.config.as_deref().and_then(Path::parent).unwrap_or(Path::new("")),
        );
        let policy = &config.policy;
        let file_decides = policy.enable_internet
            || policy.outbound.is_some()
            || !policy.outbound_by_host.is_empty();

        let mut settings =
            Self { id: container_id(flags.id.as_deref())?, config, source, from_flags: Vec::new() };
        let mut allowed = flags
            .allow
            .iter()
            .map(|text| text.trim().parse().context("--allow"))
            .collect::<Result<Vec<Pattern>>>()?;
        let mut secrets = Vec::new();
        for flag in &flags.secret {
            secrets.push(settings.add_secret(flag, &mut allowed)?);
        }
        if let Some(handler) = &flags.handler {
            settings.set_handler(handler, flags.params.as_deref(), secrets)?;
        }
        settings.allow(allowed, file_decides);
        Ok(settings)
    }

    /// A mistake, told by the flag or the line that it came from.
    pub fn explain(&self, invalid: &Invalid) -> anyhow::Error {
        let flag = self
            .from_flags
            .iter()
            .find(|(place, _)| invalid.place.steps().starts_with(place.steps()));
        match (flag, &self.source) {
            (Some((_, flag)), _) => anyhow!("{flag}: {}", invalid.message),
            (None, Some(source)) => source.locate(invalid).into(),
            (None, None) => invalid.clone().into(),
        }
    }

    /// Adds the secret's hosts to `allowed`, and returns its name.
    fn add_secret(&mut self, flag: &str, allowed: &mut Vec<Pattern>) -> Result<String> {
        let (name, hosts) =
            flag.split_once('@').map_or((flag, None), |(name, hosts)| (name, Some(hosts)));
        // The flag may be a value that the shell put there, so it is quoted only once it is known
        // to be a name.
        let is_known = std::env::var_os(name).is_some()
            || known::hosts_of(name).is_some()
            || self.config.secrets.contains_key(name);
        let looks_like_a_name = name.len() <= 64 && !name.contains(char::is_lowercase);
        if check_secret_name(name).is_err() || !(is_known || looks_like_a_name) {
            bail!(
                "--secret takes the name of an exported variable, not its value: write `--secret API_TOKEN@api.example.com`, without `$` or `=`"
            );
        }
        let described = format!("--secret {name}");
        let hosts: Vec<Pattern> = match (
            hosts,
            self.config.secrets.get(name),
            known::hosts_of(name),
        ) {
            (Some(hosts), _, _) => hosts
                .split(',')
                .map(|host| host.trim().parse())
                .collect::<Result<_, _>>()
                .context(described.clone())?,
            (None, Some(configured), _) => configured.hosts.clone(),
            (None, None, Some(known)) => {
                known.iter().map(|host| host.parse()).collect::<Result<_, _>>()?
            }
            (None, None, None) => bail!(
                "{described}: its hosts are not known; name them, as in `--secret {name}@api.example.com`"
            ),
        };
        allowed.extend(hosts.iter().cloned());
        let secret = self.config.secrets.entry(name.to_owned()).or_insert_with(|| {
            self.from_flags.push((Place::at("secrets").key(name), described));
            SecretConfig { from_env: Some(name.to_owned()), ..SecretConfig::default() }
        });
        secret.placeholder = true;
        secret.hosts.extend(hosts);
        Ok(name.to_owned())
    }

    /// A handler from a file may inject the `secrets` that the same command line names.
    fn set_handler(
        &mut self,
        handler: &str,
        params: Option<&str>,
        secrets: Vec<String>,
    ) -> Result<()> {
        let params = match params.map(serde_json::from_str).transpose() {
            Ok(None) => serde_json::Map::new(),
            Ok(Some(Value::Object(params))) => params,
            Ok(Some(_)) => {
                bail!("--params: this is not a JSON object; write it like '{{\"key\": \"value\"}}'")
            }
            Err(error) => bail!(
                "--params: this is not JSON: {error}; write it in single quotes, like '{{\"key\": \"value\"}}'"
            ),
        };
        let is_taken =
            |name: &str| stock::is_reserved(name) || self.config.handlers.contains_key(name);
        let mut name = handler.to_owned();
        if !is_taken(handler) && (handler.contains(['/', '.']) || Path::new(handler).is_file()) {
            let file = PathBuf::from(handler);
            name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            while is_taken(&name) {
                name.push_str("-file");
            }
            self.from_flags.push((Place::at("handlers").key(&name), "--handler".to_owned()));
            let grants = Grants { secrets, ..Grants::default() };
            self.config
                .handlers
                .insert(name.clone(), HandlerConfig { file, grants, exclusive: false });
        }
        let place = Place::at("policy").key("outbound");
        self.from_flags.extend([
            (place.key("params"), "--params".to_owned()),
            (place, "--handler".to_owned()),
        ]);
        self.config.policy.outbound = Some(Binding { params, ..Binding::to(&name) });
        Ok(())
    }

    /// The flags make up `allowedHosts`, or add to it. But where the file lets requests out without
    /// that list, making one would shut those ways, so there they only add to the catch-all.
    fn allow(&mut self, patterns: Vec<Pattern>, file_decides: bool) {
        if patterns.is_empty() {
            return;
        }
        let policy = &mut self.config.policy;
        if policy.allowed_hosts.is_some() || !file_decides {
            policy.allowed_hosts.get_or_insert_default().extend(patterns.iter().cloned());
        } else if !policy.enable_internet && policy.outbound.is_none() {
            let params =
                [(ALLOWED_HOSTNAMES.to_owned(), Value::Array(Vec::new()))].into_iter().collect();
            policy.outbound = Some(Binding { params, ..Binding::to(ALLOW_HOSTS) });
        }
        let catch_all = policy.outbound.as_mut().filter(|binding| binding.handler == ALLOW_HOSTS);
        if let Some(Value::Array(listed)) =
            catch_all.and_then(|binding| binding.params.get_mut(ALLOWED_HOSTNAMES))
        {
            listed.extend(patterns.iter().map(|pattern| Value::String(pattern.to_string())));
        }
    }
}

fn read(path: &Path) -> Result<Source> {
    let bytes = std::fs::read(path).map_err(|error| {
        anyhow!("--config: {} cannot be read: {error}; check the path", path.display())
    })?;
    Ok(Source::new(path.display(), &bytes)?)
}

/// Makes each path of the file relative to the file, and expands `~/`.
fn anchor_paths(config: &mut Config, directory: &Path) {
    let anchored = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => directory.join(path),
    };
    let handlers = config.handlers.values_mut().map(|handler| &mut handler.file);
    let secrets = config.secrets.values_mut().filter_map(|secret| secret.from_file.as_mut());
    for path in config.upstream.ca_files.iter_mut().chain(handlers).chain(secrets) {
        *path = anchored(path);
    }
    let programs =
        config.secrets.values_mut().filter_map(|secret| secret.from_command.as_mut()?.first_mut());
    for program in programs.filter(|program| program.contains('/')) {
        *program = anchored(Path::new(program)).to_string_lossy().into_owned();
    }
}

fn container_id(given: Option<&str>) -> Result<String> {
    let Some(id) = given else { return Ok(format!("run-{}", random::hex::<6>())) };
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if id.len() > 128
        || !id.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !id.chars().all(allowed)
    {
        bail!(
            "--id: an ID is 1 to 128 letters, digits, `.`, `_` and `-`, and starts with a letter or a digit"
        );
    }
    Ok(id.to_owned())
}
