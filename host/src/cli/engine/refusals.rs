//! What would give a container a way round the server.

use anyhow::{Result, bail};

use crate::engine::{Created, Flag, Invocation};

/// Those flags that take effect before there is a container to check.
pub fn check_flags(invocation: &Invocation) -> Result<()> {
    if invocation.values("log-driver").any(|driver| driver.starts_with("passthrough")) {
        bail!(
            "--log-driver=passthrough is refused: the container is made before it has this terminal; leave it out"
        );
    }
    match invocation.flags.iter().find_map(|flag| Some((flag, power_of(flag, invocation)?))) {
        Some((flag, power)) => refuse(flag.to_string().trim_end_matches("=true"), power),
        None => Ok(()),
    }
}

/// `network` is the mode that it was asked to have.
pub fn check_created(created: &Created, network: &str, invocation: &Invocation) -> Result<()> {
    let added: Vec<_> = invocation.added_capabilities().collect();
    if let Some((flag, power)) = created.way_round(network, &added) {
        return refuse(&flag, power);
    }
    if created.restarts() {
        bail!(
            "--restart is refused: the container's network ends with its first run; restart this whole command instead, or use `outbound sidecar`"
        );
    }
    Ok(())
}

fn refuse(flag: &str, power: &str) -> Result<()> {
    bail!(
        "{flag} is refused: the workload could {power}, so outbound would not be its only way out; leave it out of the flags and of the engine's settings, such as containers.conf"
    )
}

fn power_of(Flag { name, value }: &Flag, invocation: &Invocation) -> Option<&'static str> {
    let mut modes = value
        .split(',')
        .map(|part| part.trim_matches('"'))
        .map(|part| part.strip_prefix("name=").unwrap_or(part));
    let is_anothers = modes.any(|mode| {
        mode == "host" || ["container:", "ns:"].iter().any(|start| mode.starts_with(start))
    });
    match &**name {
        "use-api-socket" if invocation.has(name) => Some("start other containers"),
        "network" if is_anothers => Some("use a network that is not its own"),
        "pod" | "pod-id-file" => Some("use a network that is not its own"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_anothers_network_is_refused() {
        let check = |flags: &str| {
            check_flags(&Invocation::of(&format!("run {flags} image --net host")).unwrap())
        };
        for flags in [
            "--net host",
            "--network=name=host,alias=a",
            "--network container:a",
            "--network ns:/a",
            "--pod a",
        ] {
            assert!(check(flags).unwrap_err().to_string().contains("is refused"), "{flags}");
        }
        for flags in ["--network hosts", "--name host"] {
            check(flags).unwrap();
        }
    }
}
