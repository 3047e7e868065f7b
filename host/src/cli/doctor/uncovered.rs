//! The ways out that stay open: everywhere, and on this machine.

use std::path::Path;

use crate::sandbox::sockets;

const ALWAYS: [&str; 5] = [
    "What an allowed host does with a request, and what passes inside a WebSocket, a tunnel or a connection to a peer.",
    "Replies to whoever connects to a published port, unless the container is locked down.",
    "Code that a command writes in its project or its mounts, such as a Makefile, once you run that yourself.",
    "Workloads of the explicit proxy, which only your own firewall holds to it.",
    "A workload that keeps NET_RAW beside a real interface can write frames through an XDP socket. `outbound docker` and `podman` drop it, and `sidecar --pid` refuses it; beside another sidecar, drop it yourself.",
];
/// Of the sockets that `run` leaves in view.
const SHOWN: usize = 10;

pub fn channels() -> Vec<String> {
    let mut channels: Vec<_> = ALWAYS.map(String::from).into();
    if Path::new("/dev/vsock").exists() {
        channels.push("vsock leads to this machine's hypervisor. `run` forbids it; in a container that is up to the engine's seccomp profile.".to_owned());
    }
    let visible = sockets::left_in_view();
    if !visible.is_empty() {
        let shown: Vec<_> =
            visible.iter().take(SHOWN).map(|path| path.display().to_string()).collect();
        let more = if visible.len() > SHOWN {
            format!(" and {} more", visible.len() - SHOWN)
        } else {
            String::new()
        };
        channels.push(format!(
            "Unix sockets that `run` does not hide where a command has their directory: {}{more}.",
            shown.join(", ")
        ));
    }
    channels
}
