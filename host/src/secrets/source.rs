//! Reads a secret's value from the environment, a file or a command.

use std::process::{Command, Stdio};

use outbound_policy::config::{SecretConfig, SecretSource, decode_text};
use outbound_policy::{Invalid, Place};

use super::{Secret, SecretSpec};

/// Reads a secret of the configuration from its source.
pub fn load(name: &str, config: &SecretConfig) -> Result<Secret, Invalid> {
    let secret = Secret::new(name, read_spec(name, config)?, &Place::at("secrets").key(name))?;
    Ok(Secret { is_configured: true, ..secret })
}

pub fn read_spec(name: &str, config: &SecretConfig) -> Result<SecretSpec, Invalid> {
    let place = Place::at("secrets").key(name);
    let SecretConfig { hosts, placeholder, headers, query_keys, allow_plaintext, .. } =
        config.clone();
    let value = read(config.source(&place)?, &place)?;
    Ok(SecretSpec {
        value,
        hosts,
        placeholder,
        headers,
        query_keys,
        allow_plaintext,
        expires_at: None,
    })
}

/// The value, without the byte order mark and white space that editors and shells put round it.
/// No message quotes it.
fn read(source: SecretSource<'_>, place: &Place) -> Result<String, Invalid> {
    let (key, described, bytes) = match source {
        SecretSource::Env(variable) => {
            let value = std::env::var_os(variable).map(|value| value.into_encoded_bytes());
            // What does not look like a name may be a value that was pasted in its place.
            let is_name = value.is_some() || !variable.contains(char::is_lowercase);
            (
                "fromEnv",
                format!("the variable {}", if is_name { variable } else { "that it names" }),
                value.ok_or_else(|| "is not set; export it first".to_owned()),
            )
        }
        SecretSource::File(path) => {
            let bytes = std::fs::read(path)
                .map_err(|error| format!("cannot be read: {error}; check the path"));
            ("fromFile", format!("the file {}", path.display()), bytes)
        }
        SecretSource::Command(program, arguments) => {
            ("fromCommand", format!("the output of {program}"), run(program, arguments))
        }
    };
    let invalid = |why: &str| place.key(key).invalid(format_args!("{described} {why}"));
    let text = decode_text(&bytes.map_err(|why| invalid(&why))?)
        .map_err(|_| invalid("is not text; save it as UTF-8"))?;
    match text.trim() {
        "" => Err(invalid("is empty; give it the secret's value")),
        value => Ok(value.to_owned()),
    }
}

/// Standard error is the user's, so that a password manager can ask and explain. Standard input is
/// not: it belongs to the workload.
fn run(program: &str, arguments: &[String]) -> Result<Vec<u8>, String> {
    match Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
    {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!(
            "is not usable, as it ended with {}; try the command by hand",
            output.status
        )),
        Err(error) => Err(format!(
            "is missing, as it cannot be started: {error}; list the program, then each argument"
        )),
    }
}
