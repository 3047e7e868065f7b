//! Merges the configuration file and the flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use outbound_common::{check_id, random};
use outbound_policy::config::{Grants, HandlerConfig, SecretConfig, check_secret_name};
use outbound_policy::{Binding, Host, Invalid, Pattern, Place};
use outbound_proxy::container::Adjustments;
use outbound_proxy::handlers::stock;
use outbound_proxy::secrets::known;
use tracing::warn;

use super::Flags;
use crate::author;
use crate::config::{ConfigFile, json_object};

pub struct Settings {
    pub id: String,
    /// Includes the secrets and the handler from the flags.
    pub file: ConfigFile,
    pub adjustments: Adjustments,
    /// The source and toolchain paths that `--handler` was built from.
    pub sources: Vec<PathBuf>,
    /// Each configuration key that a flag sets, with that flag.
    from_flags: Vec<(Place, String)>,
}

impl Settings {
    pub fn gather(flags: &Flags) -> Result<Self> {
        let id = flags.id.clone().unwrap_or_else(|| format!("run-{}", random::hex::<6>()));
        check_id(&id).map_err(|why| anyhow!("--id: {why}"))?;
        let (allow, tunnels) =
            (patterns("--allow", &flags.allow)?, remote_patterns("--tunnel", &flags.tunnel)?);
        let adjustments = Adjustments {
            outbound: None,
            has_allow_flag: !allow.is_empty(),
            allow,
            tunnels,
            peers: Vec::new(),
        };
        let mut settings = Self {
            id,
            file: ConfigFile::read(flags.config.as_deref())?,
            adjustments,
            sources: Vec::new(),
            from_flags: Vec::new(),
        };
        let secrets =
            flags.secret.iter().map(|flag| settings.add_secret(flag)).collect::<Result<_>>()?;
        if let Some(handler) = &flags.handler {
            settings.set_handler(handler, flags.params.as_deref(), secrets)?;
        }
        let mut remote =
            settings.adjustments.allow.iter().chain(&settings.file.config.policy.tunnels);
        if let Some(hint) = remote.find_map(loopback_hint) {
            warn!("{hint}");
        }
        Ok(settings)
    }

    /// Attributes a configuration error to the flag or the line that caused it.
    pub fn explain(&self, invalid: &Invalid) -> anyhow::Error {
        match self
            .from_flags
            .iter()
            .find(|(place, _)| invalid.place.steps().starts_with(place.steps()))
        {
            Some((_, flag)) => anyhow!("{flag}: {}", invalid.message),
            None => self.file.explain(invalid),
        }
    }

    /// Adds the secret, allows its hosts, and returns its name.
    fn add_secret(&mut self, flag: &str) -> Result<String> {
        let (name, hosts) =
            flag.split_once('@').map_or((flag, None), |(name, hosts)| (name, Some(hosts)));
        // The shell may have expanded the argument to the secret's value, so do not print it until
        // it is known to be a name.
        let is_known = std::env::var_os(name).is_some()
            || known::hosts_of(name).is_some()
            || self.file.config.secrets.contains_key(name);
        let looks_like_a_name = name.len() <= 64 && !name.contains(char::is_lowercase);
        if check_secret_name(name).is_err() || !(is_known || looks_like_a_name) {
            bail!(
                "--secret takes the name of one exported variable, not its value: write `--secret API_TOKEN@api.example.com`, without `$` or `=`"
            );
        }
        let described = format!("--secret {name}");
        let hosts: Vec<Pattern> = match (
            hosts,
            self.file.config.secrets.get(name),
            known::hosts_of(name),
        ) {
            (Some(hosts), _, _) => hosts
                .split(',')
                .map(|host| host.trim().parse())
                .collect::<Result<_, _>>()
                .context(described.clone())?,
            (None, Some(configured), _) => configured.hosts.clone(),
            (None, None, Some(known)) => {
                for host in known::storage_hosts_of(name) {
                    self.adjustments.allow.push(host.parse()?);
                }
                known.iter().map(|host| host.parse()).collect::<Result<_, _>>()?
            }
            (None, None, None) => bail!(
                "{described}: its hosts are not known; name them, as in `--secret {name}@api.example.com`"
            ),
        };
        self.adjustments.allow.extend(hosts.iter().cloned());
        let secret = self.file.config.secrets.entry(name.to_owned()).or_insert_with(|| {
            self.from_flags.push((Place::at("secrets").key(name), described));
            SecretConfig { from_env: Some(name.to_owned()), ..SecretConfig::default() }
        });
        secret.placeholder = true;
        secret.hosts.extend(hosts);
        Ok(name.to_owned())
    }

    /// A handler that is loaded from a file is granted the `secrets` from the same command line.
    fn set_handler(
        &mut self,
        handler: &str,
        params: Option<&str>,
        secrets: Vec<String>,
    ) -> Result<()> {
        let params = json_object("--params", params)?;
        let is_taken =
            |name: &str| stock::is_reserved(name) || self.file.config.handlers.contains_key(name);
        let mut name = handler.to_owned();
        if !is_taken(handler) && (handler.contains(['/', '.']) || Path::new(handler).exists()) {
            let file = author::sandboxed_wasm_of(Path::new(handler)).context("--handler")?;
            name = author::name_of(Path::new(handler));
            self.sources =
                [Some(handler.into()), author::shared_toolchains()].into_iter().flatten().collect();
            while is_taken(&name) {
                name.push_str("-file");
            }
            self.from_flags.push((Place::at("handlers").key(&name), "--handler".to_owned()));
            let grants = Grants { secrets, ..Grants::default() };
            self.file
                .config
                .handlers
                .insert(name.clone(), HandlerConfig { file, grants, exclusive: false });
        }
        let place = Place::at("policy").key("outbound");
        self.from_flags.extend([
            (place.key("params"), "--params".to_owned()),
            (place, "--handler".to_owned()),
        ]);
        self.adjustments.outbound = Some(Binding { params, ..Binding::to(&name) });
        Ok(())
    }
}

fn patterns(flag: &'static str, texts: &[String]) -> Result<Vec<Pattern>> {
    texts.iter().map(|text| text.trim().parse().context(flag)).collect()
}

/// Parses the patterns of a flag that would have no effect on a loopback address.
pub fn remote_patterns(flag: &'static str, texts: &[String]) -> Result<Vec<Pattern>> {
    let patterns = patterns(flag, texts)?;
    match patterns.iter().find_map(loopback_hint) {
        Some(hint) => bail!("{flag}: {hint}"),
        None => Ok(patterns),
    }
}

/// Explains how to reach this machine's loopback, if `pattern` names it.
fn loopback_hint(pattern: &Pattern) -> Option<String> {
    let (host, port) = Host::with_port(&pattern.to_string()).ok()?;
    let target = match (host.name(), host.ip()) {
        (Some(name), _) if name.rsplit('.').next() == Some("localhost") => "localhost".to_owned(),
        (_, Some(ip)) if ip.is_loopback() => host.to_string(),
        _ => return None,
    };
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!(
        "{pattern} is the sandbox's own loopback, which is not filtered; to reach this machine's, set `connectTo = {{ \"host.internal{port}\" = \"{target}{port}\" }}` under [upstream] in the server's --config file, and use `host.internal{port}` instead"
    ))
}
