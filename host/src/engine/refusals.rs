//! Refuses flags and settings that would let a container bypass the proxy.

use anyhow::{Result, bail};
use outbound_sandbox::engine::{CreatedContainer, Flag, Invocation};

/// Checks the flags that take effect before there is a container to inspect.
pub fn check_flags(invocation: &Invocation) -> Result<()> {
    if invocation.values("log-driver").any(|driver| driver.starts_with("passthrough")) {
        bail!(
            "--log-driver=passthrough is refused: the container is created before it is attached to this terminal; leave it out"
        );
    }
    let needs_run = |flag: &&Flag| {
        flag.name.starts_with("preserve-fd") || flag.name == "passwd" && !invocation.has("passwd")
    };
    if let Some(flag) = invocation.flags.iter().find(needs_run) {
        bail!(
            "{flag} is refused: the container is created and checked before it is started, and `podman create` has no such flag; leave it out"
        );
    }
    match invocation.flags.iter().find_map(|flag| Some((flag, bypass_of(flag, invocation)?))) {
        Some((flag, bypass)) => refuse(flag.to_string().trim_end_matches("=true"), bypass),
        None => Ok(()),
    }
}

/// `network` is the network mode that the container was created with.
pub fn check_created(
    created: &CreatedContainer,
    network: &str,
    invocation: &Invocation,
) -> Result<()> {
    let added: Vec<_> = invocation.added_capabilities().collect();
    if let Some((flag, bypass)) = created.find_bypass(network, &added) {
        return refuse(&flag, bypass);
    }
    if created.restarts() {
        bail!(
            "--restart is refused: the container's network ends with its first run; restart this whole command instead, or use `outbound sidecar`"
        );
    }
    Ok(())
}

fn refuse(flag: &str, bypass: &str) -> Result<()> {
    bail!(
        "{flag} is refused: the workload could {bypass}, so outbound would not be its only way out; leave it out of the flags and of the engine's settings, such as containers.conf"
    )
}

fn bypass_of(Flag { name, value }: &Flag, invocation: &Invocation) -> Option<&'static str> {
    let mut modes = value
        .split(',')
        .map(|part| part.trim_matches('"'))
        .map(|part| part.strip_prefix("name=").unwrap_or(part));
    let is_foreign = modes.any(|mode| {
        mode == "host" || ["container:", "ns:"].iter().any(|start| mode.starts_with(start))
    });
    match &**name {
        "use-api-socket" if invocation.has(name) => Some("start other containers"),
        "network" if is_foreign => Some("use a network that is not its own"),
        "pod" | "pod-id-file" => Some("use a network that is not its own"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_join_a_foreign_network_is_refused() {
        let check = |flags: &str| {
            check_flags(&Invocation::from_line(&format!("run {flags} image --net host")).unwrap())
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
