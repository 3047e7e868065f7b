//! The configuration file. Unknown keys are errors everywhere.

mod files;
mod history;
mod jobs;
mod limits;
mod oauth;
mod otlp;
mod proxy;
mod secret;
mod source;
mod upstream;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::{Deserializer, Visitor};
use serde::{Deserialize, Serialize};

pub use self::files::FilesConfig;
pub use self::history::{ApprovalsConfig, AuditConfig, HistoryConfig};
pub use self::jobs::{EngineName, JobLimits, JobsConfig, Tenant};
pub use self::limits::Limits;
pub use self::oauth::{ClientAuth, IdentityConfig, OAuth, OAuthGrant};
pub use self::otlp::{OtlpConfig, Signal};
pub use self::proxy::ProxyUrl;
pub use self::secret::{SecretConfig, SecretSource, check_secret_name};
pub use self::source::{Mistake, Source, decode_text, in_plain_words};
pub use self::upstream::{ConnectTarget, Nameserver, UpstreamConfig};
use crate::invalid::{Invalid, Place};
use crate::{Binding, Pattern, PolicySpec};

/// All that a configuration file can say.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub upstream: UpstreamConfig,
    pub limits: Limits,
    pub identity: IdentityConfig,
    pub history: HistoryConfig,
    pub audit: AuditConfig,
    pub approvals: ApprovalsConfig,
    pub files: FilesConfig,
    pub jobs: JobsConfig,
    pub otlp: Option<OtlpConfig>,
    pub handlers: BTreeMap<String, HandlerConfig>,
    pub secrets: BTreeMap<String, SecretConfig>,
    pub policy: PolicySpec,
}

/// The registration of a handler.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { file = \"handler.wasm\" }")]
pub struct HandlerConfig {
    pub file: PathBuf,
    #[serde(default)]
    pub grants: Grants,
    /// Whether, as a catch-all, it also beats rules by host.
    #[serde(default)]
    pub exclusive: bool,
}

/// What a handler may do besides answering and forwarding its request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a table of grants")]
pub struct Grants {
    /// Secrets that it may have the host put into a request.
    pub secrets: Vec<String>,
    /// Secrets whose value it may read.
    pub reveal: Vec<String>,
    /// Series of the history that it may tag requests with.
    pub series: Vec<String>,
    /// Bindings that it may make its container's catch-all.
    pub switch_to: Vec<Binding>,
    /// Destinations of its side requests.
    pub fetch: Vec<Pattern>,
}

impl Config {
    /// Finds the mistakes that need no file or handler to see. [`Policy::new`](crate::Policy::new)
    /// checks the policy.
    pub fn check(&self) -> Result<(), Invalid> {
        self.upstream.check(&Place::at("upstream"))?;
        self.jobs.check(&Place::at("jobs"))?;
        for (name, secret) in &self.secrets {
            let place = Place::at("secrets").key(name);
            check_secret_name(name).map_err(|error| place.invalid(error))?;
            secret.source(&place)?;
        }
        self.handlers.iter().try_for_each(|(name, handler)| handler.check(name))
    }
}

impl HandlerConfig {
    fn check(&self, name: &str) -> Result<(), Invalid> {
        let place = Place::at("handlers").key(name);
        check_name(name).map_err(|why| place.invalid(why))?;
        self.grants.check(&place.key("grants"))
    }
}

impl Grants {
    pub fn check(&self, place: &Place) -> Result<(), Invalid> {
        if let Some(index) = self.series.iter().position(|name| check_name(name).is_err()) {
            return Err(place
                .key("series")
                .index(index)
                .invalid("a series is named by 1 to 64 letters, digits, `_` and `-`"));
        }
        for (index, target) in self.switch_to.iter().enumerate() {
            if self.switch_to[..index].iter().any(|earlier| earlier.handler == target.handler) {
                let place = place.key("switchTo").index(index);
                return Err(place
                    .invalid("a switch names its target by handler, so list each handler once"));
            }
        }
        Ok(())
    }
}

/// For the name of a handler or a token.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    match (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
        true => Ok(()),
        false => Err("a name is 1 to 64 letters, digits, `_` and `-`; rename it"),
    }
}

/// Deserializes a string through `FromStr`, inside the visitor so that an error points at it.
pub(crate) fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    struct Text<T>(std::marker::PhantomData<T>);

    impl<T: FromStr<Err: Display>> Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string in quotes")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Text(std::marker::PhantomData))
}
