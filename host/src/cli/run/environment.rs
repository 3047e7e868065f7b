//! The command's environment, once the host has taken the secrets' values out of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;

use super::git;
use crate::attach::Footprint;
use crate::cli::variables;
use crate::engine::PROXY_VARIABLES;
use crate::sandbox::Program;
use crate::store::KEY_VARIABLE;
use crate::store::postgres::URL_VARIABLE;
use crate::trust::Trust;

/// What opens a host's state and its API.
const HOST_VARIABLES: [&str; 3] = [KEY_VARIABLE, URL_VARIABLE, variables::TOKEN];

pub fn finish(concealed: &Program, footprint: &Footprint, trust: &Trust) -> Program {
    let mut environment = without_the_hosts(concealed, footprint);
    trust.export(&mut environment);
    git::add_credential_helper(&mut environment);
    Program {
        arguments: concealed.arguments.clone(),
        environment: environment.into_iter().collect(),
    }
}

pub fn without_the_hosts(
    concealed: &Program,
    footprint: &Footprint,
) -> BTreeMap<OsString, OsString> {
    let is_withheld = |name: &OsStr, value: &OsString| {
        HOST_VARIABLES.iter().any(|own| name == *own)
            || PROXY_VARIABLES.iter().any(|proxy| name.eq_ignore_ascii_case(proxy))
            // A source that was left as it was holds a value that the host does not have now.
            || footprint.variables.iter().any(|source| name == &**source) && std::env::var_os(name).as_ref() == Some(value)
    };
    concealed
        .environment
        .iter()
        .filter(|(name, value)| !is_withheld(name, value))
        .cloned()
        .collect()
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
