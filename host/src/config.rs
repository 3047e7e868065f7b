//! Reads the `--config` file, and JSON values of flags.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use outbound_control::attach::WatchedSecret;
use outbound_control::registry::Registration;
use outbound_policy::config::{FilesConfig, TomlFile};
use outbound_policy::{Config, Invalid, Place};
use rustix::fs::{Access, access};
use serde_json::{Map, Value};

/// A configuration, with its source text for error messages.
#[derive(Default)]
pub struct ConfigFile {
    pub config: Config,
    source: Option<TomlFile>,
}

impl ConfigFile {
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let bytes = std::fs::read(path).map_err(|error| {
            anyhow!("--config: {} cannot be read: {error}; check the path", path.display())
        })?;
        let source = TomlFile::new(path.display(), &bytes)?;
        let mut config = source.parse()?;
        resolve_paths(&mut config, path.parent().unwrap_or(Path::new("")));
        Ok(Self { config, source: Some(source) })
    }

    /// Converts the policy and the secrets to a registration for a running server. Also returns the
    /// secrets with the sources to watch for new values. All other settings belong to the server.
    pub fn registration(
        &self,
        explain: impl Fn(&Invalid) -> anyhow::Error,
    ) -> Result<(Registration, Vec<WatchedSecret>)> {
        let Config { handlers, secrets, policy, files, .. } = &self.config;
        if !handlers.is_empty() {
            bail!(
                "a running server has its own handlers; upload yours with `outbound handler put NAME FILE`, and use that name"
            );
        }
        if self.config
            != (Config {
                secrets: secrets.clone(),
                policy: policy.clone(),
                files: files.clone(),
                ..Config::default()
            })
        {
            bail!(
                "a container on a running server can set only [policy], [secrets] and [files]; the other tables belong in the configuration of `outbound serve`"
            );
        }
        let followed = secrets.iter().map(|(name, config)| WatchedSecret::read(name, config));
        let followed =
            followed.collect::<Result<Vec<_>, _>>().map_err(|invalid| explain(&invalid))?;
        let registration = Registration {
            policy: self
                .source
                .as_ref()
                .filter(|source| source.has(&Place::at("policy")))
                .map(|_| policy.clone()),
            secrets: followed
                .iter()
                .map(|secret| (secret.name.clone(), secret.spec.clone()))
                .collect(),
            ..Registration::default()
        };
        Ok((registration, followed))
    }

    /// Names the keys whose values differ from those in `earlier`, except in the tables `skipped`.
    pub fn changes_since(&self, earlier: &Self, skipped: &[&str]) -> Vec<String> {
        let sources = self.source.as_ref().zip(earlier.source.as_ref());
        sources.map(|(new, old)| new.changes_since(old, skipped)).unwrap_or_default()
    }

    /// Adds the file name and line to a configuration error.
    pub fn explain(&self, invalid: &Invalid) -> anyhow::Error {
        self.source
            .as_ref()
            .map_or_else(|| invalid.clone().into(), |source| source.locate(invalid).into())
    }
}

/// Parses a flag's value as a JSON object. A missing flag gives an empty object.
pub fn json_object(flag: &str, text: Option<&str>) -> Result<Map<String, Value>> {
    match text.map(serde_json::from_str).transpose() {
        Ok(None) => Ok(Map::new()),
        Ok(Some(Value::Object(object))) => Ok(object),
        Ok(Some(_)) => {
            bail!("{flag}: this is not a JSON object; write it like '{{\"key\": \"value\"}}'")
        }
        Err(error) => bail!(
            "{flag}: this is not JSON: {error}; write it in single quotes, like '{{\"key\": \"value\"}}'"
        ),
    }
}

/// Resolves relative paths against the configuration file's directory, and expands `~/`. A
/// `fromCommand` argument counts as a path only if it starts with `~/`, `./` or `../`.
fn resolve_paths(config: &mut Config, directory: &Path) {
    let resolve = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => directory.join(path),
    };
    let handlers = config.handlers.values_mut().map(|handler| &mut handler.file);
    let secrets = config.secrets.values_mut().filter_map(|secret| secret.from_file.as_mut());
    for path in config
        .upstream
        .ca_files
        .iter_mut()
        .chain(handlers)
        .chain(secrets)
        .chain(&mut config.identity.key_file)
        .chain(&mut config.approvals.webhook_secret_file)
        .chain(&mut config.jobs.inputs)
    {
        *path = resolve(path);
    }
    let home = std::env::home_dir().map(|home| home.to_string_lossy().into_owned());
    let directory = std::path::absolute(directory.join(".")).unwrap_or_default();
    let directory = directory.canonicalize().unwrap_or(directory).to_string_lossy().into_owned();
    config
        .policy
        .guards
        .iter_mut()
        .for_each(|guard| guard.anchor_paths(&directory, home.as_deref()));
    let FilesConfig { read, write, hide } = &mut config.files;
    for glob in [read, write, hide].into_iter().flatten() {
        let (start, rest) = match (Path::new(glob).strip_prefix("~"), &home) {
            (Ok(rest), Some(home)) => (home, rest),
            _ => (&directory, Path::new(glob)),
        };
        *glob = Path::new(&glob::Pattern::escape(start)).join(rest).to_string_lossy().into_owned();
    }
    for command in config.secrets.values_mut().filter_map(|secret| secret.from_command.as_mut()) {
        for (position, word) in command.iter_mut().enumerate() {
            if position == 0 && word.contains('/')
                || ["~/", "./", "../"].iter().any(|start| word.starts_with(start))
            {
                *word = resolve(Path::new(word)).to_string_lossy().into_owned();
            } else if let Some(file) = find_on_path(word).filter(|_| position == 0) {
                *word = file;
            }
        }
    }
}

/// Resolves a program on the `PATH` once. A `fromCommand` runs again later, when the workload could
/// have put a program with the same name earlier on the `PATH`.
fn find_on_path(program: &str) -> Option<String> {
    let runs = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
    let file = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(runs)?;
    std::path::absolute(file).ok()?.into_os_string().into_string().ok()
}
