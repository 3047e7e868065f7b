//! The command's environment, once the host has taken the secrets' values out of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;

use super::Settings;
use crate::attach::{Admission, Footprint};
use crate::cli::variables;
use crate::engine::PROXY_VARIABLES;
use crate::secrets::recognize;
use crate::store::KEY_VARIABLE;
use crate::store::postgres::URL_VARIABLE;

/// What opens a host's state and its API.
const HOST_VARIABLES: [&str; 3] = [KEY_VARIABLE, URL_VARIABLE, variables::TOKEN];

const AWS_KEY: &str = "AWS_SECRET_ACCESS_KEY";

pub type Environment = BTreeMap<OsString, OsString>;

pub fn without_the_hosts(admission: &Admission, settings: &Settings) -> Environment {
    let sources = [
        Footprint::of(&settings.file.config, None).variables,
        admission.footprint.variables.clone(),
    ]
    .concat();
    let is_withheld = |name: &OsStr, value: &OsString| {
        HOST_VARIABLES.iter().any(|own| name == *own)
            || PROXY_VARIABLES.iter().any(|proxy| name.eq_ignore_ascii_case(proxy))
            // A source that was left as it was holds a value that the host does not have now.
            || sources.iter().any(|source| name == &**source) && is_as_inherited(name, value)
    };
    admission
        .program
        .environment
        .iter()
        .filter(|(name, value)| !is_withheld(name, value))
        .cloned()
        .collect()
}

/// Removes the variables that look like credentials, unless they are `named`, and returns their names.
pub fn withhold_credentials(environment: &mut Environment, named: &[String]) -> Vec<String> {
    // A key's ID is of no use alone, and the key is of no use without it.
    let has_aws_key = environment
        .get(OsStr::new(AWS_KEY))
        .is_some_and(|value| !is_as_inherited(AWS_KEY.as_ref(), value))
        || named.iter().any(|name| name == AWS_KEY);
    // One that the host has changed holds a placeholder.
    let is_withheld = |name: &OsString, value: &mut OsString| {
        is_as_inherited(name, value)
            && !(has_aws_key && name == "AWS_ACCESS_KEY_ID")
            && !named.iter().any(|named| name == &**named)
            && recognize::is_credential_variable(&name.to_string_lossy(), &value.to_string_lossy())
    };
    let withheld: Vec<_> = environment
        .extract_if(.., is_withheld)
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .collect();
    // Git refuses to run if one of these is missing.
    let for_git = withheld.iter().filter(|name| name.starts_with("GIT_CONFIG_VALUE_"));
    environment.extend(for_git.map(|name| (name.into(), OsString::new())));
    withheld
}

fn is_as_inherited(name: &OsStr, value: &OsString) -> bool {
    std::env::var_os(name).as_ref() == Some(value)
}

/// Overwrites this process's arguments, for when one holds a value. Anyone can read them who can see
/// the process, as the command can where it could not be given a `/proc` of its own.
pub fn blank_own_arguments() -> io::Result<()> {
    /// The positions of `arg_start` and `arg_end` among the fields after the name.
    const FIELDS: [usize; 2] = [45, 46];
    let status = std::fs::read_to_string("/proc/self/stat")?;
    let fields: Vec<_> =
        status.rsplit(") ").next().unwrap_or_default().split_whitespace().collect();
    let [Some(start @ 1..), Some(end)] = FIELDS.map(|at| fields.get(at)?.parse::<usize>().ok())
    else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let kept = std::env::args_os().next().map_or(0, |program| program.len());
    // SAFETY: the kernel says that this is the writable memory of the arguments. They have been
    // parsed into copies, and each stays a terminated string.
    unsafe {
        std::ptr::with_exposed_provenance_mut::<u8>(start + kept)
            .write_bytes(0, end.saturating_sub(start + kept))
    };
    Ok(())
}
