use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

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
    /// Whether the container's environment holds a stand-in under the secret's name.
    #[serde(default)]
    pub placeholder: bool,
    /// Headers, besides the usual ones, in which the placeholder is swapped.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Query keys whose values have the placeholder swapped.
    #[serde(default)]
    pub query_keys: Vec<String>,
    /// Whether the value may travel without TLS.
    #[serde(default)]
    pub allow_plaintext: bool,
    /// Whether the workload may send credentials of its own to the `hosts`.
    #[serde(default)]
    pub other_credentials: bool,
}

/// The one source of a secret.
#[derive(Clone, Debug)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    Command { program: String, arguments: Vec<String>, refresh: Duration },
}

/// Well within the life that is left to the cached tokens that cloud tools print.
const REFRESH_SECONDS: u32 = 60;

impl SecretConfig {
    /// None for an OAuth client without a secret of its own.
    pub fn source(&self, place: &Place) -> Result<Option<SecretSource>, Invalid> {
        if self.refresh_seconds.is_some() && self.from_command.is_none() {
            return Err(place.key("refreshSeconds").invalid(
                "this is for `fromCommand` alone, as a file is read whenever it changes; remove it",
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

/// A secret's name is also the variable that holds its placeholder.
pub fn check_secret_name(name: &str) -> Result<(), &'static str> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    match starts_well
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    {
        true => Ok(()),
        false => Err(
            "a secret's name starts with a letter and has only letters, digits, `_` and `-`, as in API_TOKEN",
        ),
    }
}
