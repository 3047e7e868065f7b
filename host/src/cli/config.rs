//! Reads the file of `--config`, and JSON that is typed as a flag.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use nix::unistd::{AccessFlags, access};
use outbound_policy::config::{FilesConfig, Source};
use outbound_policy::{Config, Invalid, Place};
use serde_json::{Map, Value};

use crate::attach::Followed;
use crate::gateway::{LoadError, Registration};

/// A configuration, and the text that it came from.
#[derive(Default)]
pub struct ConfigFile {
    pub config: Config,
    source: Option<Source>,
}

impl ConfigFile {
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let bytes = std::fs::read(path).map_err(|error| {
            anyhow!("--config: {} cannot be read: {error}; check the path", path.display())
        })?;
        let source = Source::new(path.display(), &bytes)?;
        let mut config = source.parse()?;
        anchor_paths(&mut config, path.parent().unwrap_or(Path::new("")));
        Ok(Self { config, source: Some(source) })
    }

    /// The policy and the secrets, as a container's own on a running host, and the secrets that have
    /// a source to follow. The rest is the host's.
    pub fn registration(
        &self,
        explain: impl Fn(&Invalid) -> anyhow::Error,
    ) -> Result<(Registration, Vec<Followed>)> {
        let Config { handlers, secrets, policy, files, .. } = &self.config;
        if !handlers.is_empty() {
            bail!(
                "a running host has its own handlers; upload yours with `outbound handler put NAME FILE`, and use that name"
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
                "a container of a running host brings only [policy], [secrets] and [files]; the other tables belong in the configuration of `outbound serve`"
            );
        }
        let followed = secrets.iter().map(|(name, config)| Followed::read(name, config));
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

    /// A mistake, with its line.
    pub fn explain(&self, invalid: &Invalid) -> anyhow::Error {
        self.source
            .as_ref()
            .map_or_else(|| invalid.clone().into(), |source| source.locate(invalid).into())
    }
}

impl LoadError {
    pub(super) fn explained(
        self,
        explain: impl FnOnce(&Invalid) -> anyhow::Error,
    ) -> anyhow::Error {
        match self {
            Self::Configuration(invalid) => explain(&invalid),
            Self::State(error) => error,
        }
    }
}

/// The JSON object of a flag, which is empty if the flag is not given.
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

/// Makes each path of the file relative to the file, and expands `~/`. Of a command's arguments,
/// only those that start with `~/`, `./` or `../` are taken for paths.
fn anchor_paths(config: &mut Config, directory: &Path) {
    let anchored = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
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
        *path = anchored(path);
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
                *word = anchored(Path::new(word)).to_string_lossy().into_owned();
            } else if let Some(file) = locate(word).filter(|_| position == 0) {
                *word = file;
            }
        }
    }
}

/// A command is run again while the workload lives, which could put another of its name earlier on
/// the `PATH`.
fn locate(program: &str) -> Option<String> {
    let runs = |file: &PathBuf| file.is_file() && access(file, AccessFlags::X_OK).is_ok();
    let file = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(runs)?;
    std::path::absolute(file).ok()?.into_os_string().into_string().ok()
}
