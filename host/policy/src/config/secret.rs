use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::OAuth;
use crate::Pattern;
use crate::invalid::{Invalid, Place};

/// Where a secret's value comes from, and where it may go.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table with a source, such as `fromEnv`, and `hosts`"
)]
pub struct SecretConfig {
    pub from_env: Option<String>,
    pub from_file: Option<PathBuf>,
    /// A program and its arguments, run without a shell.
    pub from_command: Option<Vec<String>>,
    /// How long the output of `from_command` is used before the command is run again.
    pub refresh_seconds: Option<u32>,
    pub oauth: Option<OAuth>,
    /// The only destinations that the value is sent to.
    pub hosts: Vec<Pattern>,
    /// Whether the container gets an environment variable, named after the secret, that holds a
    /// placeholder.
    #[serde(default)]
    pub placeholder: bool,
    /// Additional headers in which the placeholder is replaced with the value.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Query parameters in which the placeholder is replaced with the value.
    #[serde(default)]
    pub query_keys: Vec<String>,
    /// The starts of paths, such as `/bot`, directly after which the placeholder is replaced with the value.
    #[serde(default)]
    pub path_prefixes: Vec<String>,
    /// Fields of a form or a JSON object in which the placeholder is replaced with the value.
    #[serde(default)]
    pub body_fields: Vec<String>,
    /// Whether the value may be sent without TLS.
    #[serde(default)]
    pub allow_plaintext: bool,
    /// Whether the workload may send its own credentials to `hosts`.
    #[serde(default)]
    pub other_credentials: bool,
}

#[derive(Clone, Debug)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    Command { program: String, arguments: Vec<String>, refresh: Duration },
}

/// Much shorter than the remaining lifetime of the cached tokens that cloud tools print.
const REFRESH_SECONDS: u32 = 60;

impl SecretConfig {
    /// Returns `None` for an OAuth client that has no client secret.
    pub fn source(&self, place: &Place) -> Result<Option<SecretSource>, Invalid> {
        if self.refresh_seconds.is_some() && self.from_command.is_none() {
            return Err(place.key("refreshSeconds").invalid(
                "this applies only to `fromCommand`, because a file is read again whenever it changes; remove it",
            ));
        }
        match (&self.from_env, &self.from_file, self.from_command.as_deref()) {
            (Some(variable), None, None) if variable.is_empty() => {
                Err(place.key("fromEnv").invalid("name the variable that holds the value"))
            }
            (Some(variable), None, None) => Ok(Some(SecretSource::Env(variable.clone()))),
            (None, Some(file), None) => Ok(Some(SecretSource::File(file.clone()))),
            (None, None, Some([program, arguments @ ..])) => Ok(Some(SecretSource::Command {
                program: program.clone(),
                arguments: arguments.to_vec(),
                refresh: Duration::from_secs(
                    self.refresh_seconds.unwrap_or(REFRESH_SECONDS).into(),
                ),
            })),
            (None, None, Some([])) => Err(place
                .key("fromCommand")
                .invalid("name a program, as in [\"gh\", \"auth\", \"token\"]")),
            (None, None, None) if self.oauth.is_some() => Ok(None),
            _ => Err(place.invalid("give exactly one of `fromEnv`, `fromFile` and `fromCommand`")),
        }
    }
}

/// A secret's name is also the name of the environment variable that holds its placeholder.
pub fn check_secret_name(name: &str) -> Result<(), &'static str> {
    let has_valid_start = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    match has_valid_start
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    {
        true => Ok(()),
        false => Err(
            "a secret's name starts with a letter and has only letters, digits, `_` and `-`, as in API_TOKEN",
        ),
    }
}

// No `Debug`, so that the value cannot end up in a log.
/// A secret's value and settings.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `value` and `hosts`"
)]
pub struct SecretSpec {
    /// Required, except for an OAuth client that has no client secret.
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// The only destinations that the value is sent to.
    pub hosts: Vec<Pattern>,
    /// Whether the container gets an environment variable, named after the secret, that holds a
    /// placeholder.
    #[serde(default)]
    pub placeholder: bool,
    /// Additional headers in which the placeholder is replaced with the value.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Query parameters in which the placeholder is replaced with the value.
    #[serde(default)]
    pub query_keys: Vec<String>,
    /// The starts of paths, such as `/bot`, directly after which the placeholder is replaced with the value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path_prefixes: Vec<String>,
    /// Fields of a form or a JSON object in which the placeholder is replaced with the value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub body_fields: Vec<String>,
    #[serde(default)]
    pub allow_plaintext: bool,
    /// Whether the workload may send its own credentials to `hosts`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_credentials: bool,
    /// An RFC 3339 time after which the value is no longer used.
    #[serde(default, with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<OffsetDateTime>,
}

impl SecretSpec {
    /// Copies the settings of a configured secret, and leaves `value` unset.
    pub fn configured(config: &SecretConfig) -> Self {
        let config = config.clone();
        Self {
            value: None,
            oauth: config.oauth,
            hosts: config.hosts,
            placeholder: config.placeholder,
            headers: config.headers,
            query_keys: config.query_keys,
            path_prefixes: config.path_prefixes,
            body_fields: config.body_fields,
            allow_plaintext: config.allow_plaintext,
            other_credentials: config.other_credentials,
            expires_at: None,
        }
    }
}
