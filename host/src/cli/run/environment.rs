//! The command's arguments and environment, with no secret's value in them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};
use outbound_policy::Config;

use super::Flags;
use super::trust::Trust;
use crate::container::Container;
use crate::sandbox::Program;

/// In either case of letters. No proxy can be reached from inside, and its URL may hold a password.
const PROXY_VARIABLES: [&str; 7] = [
    "all_proxy",
    "ftp_proxy",
    "grpc_proxy",
    "http_proxy",
    "https_proxy",
    "npm_config_https_proxy",
    "npm_config_proxy",
];
/// The key that a host's stored secrets are encrypted with.
const KEY_VARIABLE: &str = "OUTBOUND_KEY";

pub fn program(
    flags: &Flags,
    config: &Config,
    container: &Container,
    trust: &Trust,
) -> Result<Program> {
    let secrets = &container.secrets;
    let conceal = |text: &OsStr| secrets.conceal(text.as_bytes()).map(OsString::from_vec);
    let is_withheld = |name: &OsStr| {
        name == KEY_VARIABLE
            || PROXY_VARIABLES.iter().any(|proxy| name.eq_ignore_ascii_case(proxy))
            || config
                .secrets
                .values()
                .any(|secret| secret.from_env.as_deref().is_some_and(|source| name == source))
    };
    // A copy of a value under another name becomes the placeholder too, or else is left out.
    let inherited = std::env::vars_os().filter(|(name, _)| !is_withheld(name));
    let mut environment: BTreeMap<_, _> =
        inherited.filter_map(|(name, value)| Some((name, conceal(&value)?))).collect();
    environment.extend(trust.variables().map(|(name, value)| (name.into(), value)));
    environment.extend(
        secrets.placeholders().map(|(name, placeholder)| (name.into(), placeholder.into())),
    );
    environment.insert("OUTBOUND_CONTAINER_ID".into(), container.id.clone().into());

    // The user's shell expands `$TOKEN` in an argument before `outbound` starts.
    let arguments = flags.command.iter().map(|argument| conceal(argument)).collect::<Option<_>>();
    let arguments = arguments.context("an argument of the command holds a secret's value; take it out, or give the secret `placeholder = true`")?;
    Ok(Program { arguments, environment: environment.into_iter().collect() })
}
