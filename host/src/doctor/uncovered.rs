//! The channels that `outbound` does not filter, in general and on this machine.

use std::path::Path;

use outbound_sandbox::process::sockets;

const ALWAYS: [&str; 5] = [
    "What an allowed host does with a request, and what passes inside a WebSocket, a tunnel or a connection to a peer.",
    "Replies to whoever connects to a published port, unless the container is locked down.",
    "Code that a command writes in its project or its mounts, such as a Makefile, once you run that yourself.",
    "Workloads that use the explicit proxy can bypass it, unless your own firewall prevents that.",
    "A workload that has NET_RAW and a real interface can send frames through an XDP socket. `outbound docker` and `podman` drop it, and `sidecar --pid` refuses it; with any other sidecar setup, drop it yourself.",
];
/// The maximum number of visible sockets to list.
const MAX_SOCKETS_SHOWN: usize = 10;

pub fn channels() -> Vec<String> {
    let mut channels: Vec<_> = ALWAYS.map(String::from).into();
    if Path::new("/dev/vsock").exists() {
        channels.push("vsock leads to this machine's hypervisor. `run` forbids it; in a container that is up to the engine's seccomp profile.".to_owned());
    }
    let visible = sockets::still_visible();
    if !visible.is_empty() {
        let shown: Vec<_> =
            visible.iter().take(MAX_SOCKETS_SHOWN).map(|path| path.display().to_string()).collect();
        let more = if visible.len() > MAX_SOCKETS_SHOWN {
            format!(" and {} more", visible.len() - MAX_SOCKETS_SHOWN)
        } else {
            String::new()
        };
        channels.push(format!(
            "Unix sockets that `run` does not hide if the command can access their directory: {}{more}.",
            shown.join(", ")
        ));
    }
    channels
}
