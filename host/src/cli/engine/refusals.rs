//! The flags with which a container would have a way round the host.

use anyhow::{Result, bail};

use crate::engine::{Flag, Invocation};

/// What each would let the workload do.
const CAPABILITIES: [(&str, &str); 6] = [
    ("ALL", "remove the rules that capture its network"),
    ("NET_ADMIN", "remove the rules that capture its network"),
    ("SYS_ADMIN", "leave its namespaces"),
    ("SYS_MODULE", "change the kernel"),
    ("SYS_RAWIO", "change the kernel"),
    ("DAC_READ_SEARCH", "open any file of the machine"),
];

pub fn check(invocation: &Invocation) -> Result<()> {
    let by_capability = invocation.added_capabilities().find_map(|added| {
        let (name, power) = CAPABILITIES.into_iter().find(|(name, _)| *name == added)?;
        Some((format!("--cap-add={name}"), power))
    });
    let by_flag = || {
        invocation
            .flags
            .iter()
            .find_map(|flag| Some((flag.to_string(), power_of(flag, invocation)?)))
    };
    if let Some((flag, power)) = by_capability.or_else(by_flag) {
        let flag = flag.strip_suffix("=true").unwrap_or(&flag);
        bail!(
            "{flag} is refused: the workload could {power}, so the host would not be its only way out; leave it out"
        );
    }
    if invocation.values("restart").any(|policy| !["", "no", "never"].contains(&policy)) {
        bail!(
            "--restart is refused: the container's network ends with its first run; restart this whole command instead, or use `outbound sidecar`"
        );
    }
    Ok(())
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
        "privileged" if invocation.has(name) => Some("remove the rules that capture its network"),
        "use-api-socket" if invocation.has(name) => Some("start other containers"),
        "network" if is_anothers => Some("use a network that is not its own"),
        "pod" | "pod-id-file" => Some("use a network that is not its own"),
        "pid" if is_anothers => Some("reach processes outside, and their sockets"),
        "security-opt"
            if ["systempaths=unconfined", "unmask="]
                .iter()
                .any(|start| value.starts_with(start)) =>
        {
            Some("change the kernel's settings")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_way_round_is_refused() {
        let check = |flags: &str| {
            check(&Invocation::of(&format!("run {flags} image --privileged")).unwrap())
        };
        for flags in [
            "--privileged",
            "--privileged=1",
            "--net host",
            "--network=name=host,alias=a",
            "--network container:a",
            "--network ns:/a",
            "--cap-add net_admin",
            "--cap-add=CHOWN,CAP_NET_ADMIN",
            "--cap-add all",
            "--pid=host",
            "--pod a",
            "--security-opt unmask=ALL",
            "--restart always",
        ] {
            assert!(check(flags).unwrap_err().to_string().contains("is refused"), "{flags}");
        }
        for flags in [
            "--privileged=false",
            "--network hosts",
            "--cap-add SYS_PTRACE",
            "--name host",
            "--restart no",
        ] {
            check(flags).unwrap();
        }
    }
}
