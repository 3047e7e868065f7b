//! Finds the Unix sockets through which a command could escape its network namespace: those of
//! container engines, resolvers, buses, agents, terminal multiplexers and displays. Abstract
//! sockets belong to a network namespace, so they need no hiding.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// Where services keep their sockets. Every socket that is bound under these is hidden.
const SERVICE_AREAS: [&str; 6] =
    ["/run", "/var/run", "/var/lib", "/var/snap", "/var/spool", "/nix/var"];
/// Name prefixes of services' sockets and directories in the temporary directory.
const TEMPORARY_AREAS: [&str; 10] = [
    ".ICE-unix",
    ".X11-unix",
    "dbus-",
    "emacs",
    "kitty",
    "nvim",
    "podman-",
    "ssh-",
    "tmux-",
    "vscode-",
];
/// These sockets only look up users and receive logs, and programs need them.
pub const HARMLESS: [&str; 3] =
    ["/run/systemd/journal", "/run/systemd/userdb", "/var/lib/sss/pipes/nss"];

/// These paths are hidden entirely if they exist, so that a socket that is created or recreated
/// later is hidden too.
const SYSTEM: [&str; 19] = [
    "/run/avahi-daemon",
    "/run/buildkit",
    "/run/containerd",
    "/run/crio",
    "/run/dbus",
    "/run/docker",
    "/run/docker.sock",
    "/run/libvirt",
    "/run/nscd",
    "/run/podman",
    "/run/screen",
    "/run/snapd.socket",
    "/run/systemd/private",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/tailscale",
    "/tmp/.X11-unix",
    "/var/run/dbus",
    "/var/run/docker.sock",
    "/var/run/nscd",
];
const IN_RUNTIME_DIRECTORY: [&str; 8] =
    ["bus", "docker.sock", "gcr", "gnupg", "keyring", "openssh_agent", "podman", "systemd"];
const IN_HOME: [&str; 5] = [".colima", ".docker/desktop", ".docker/run", ".lima", ".ssh/agent"];

/// Variables whose value contains the path of a service's socket.
const VARIABLES: [&str; 13] = [
    "BUILDKIT_HOST",
    "CONTAINERD_ADDRESS",
    "CONTAINER_HOST",
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "DOCKER_HOST",
    "GPG_AGENT_INFO",
    "KITTY_LISTEN_ON",
    "NVIM",
    "SSH_AUTH_SOCK",
    "TMUX",
    "VSCODE_GIT_IPC_HANDLE",
    "VSCODE_IPC_HOOK_CLI",
];

/// Some of the returned paths may not exist.
pub fn paths_to_hide() -> Vec<PathBuf> {
    let own_runtime = PathBuf::from(format!("/run/user/{}", rustix::process::geteuid()));
    let runtimes: Vec<_> = env::var_os("XDG_RUNTIME_DIR")
        .map(PathBuf::from)
        .into_iter()
        .chain([own_runtime])
        .collect();
    let home = env::home_dir().filter(|home| home.parent().is_some());

    let mut paths: Vec<_> = SYSTEM.map(PathBuf::from).into();
    paths.extend(
        runtimes.iter().flat_map(|runtime| IN_RUNTIME_DIRECTORY.map(|name| runtime.join(name))),
    );
    paths.extend(in_home());

    let starts = |path: &Path, parent: &Path, prefix: &str| {
        path.strip_prefix(parent)
            .is_ok_and(|rest| rest.as_os_str().as_bytes().starts_with(prefix.as_bytes()))
    };
    let is_a_service = |path: &PathBuf| {
        SERVICE_AREAS.iter().any(|area| path.starts_with(area))
            && !HARMLESS.iter().any(|area| path.starts_with(area))
            || runtimes.iter().any(|runtime| path.starts_with(runtime))
            || TEMPORARY_AREAS.iter().any(|prefix| {
                starts(path, Path::new("/tmp"), prefix) || starts(path, &env::temp_dir(), prefix)
            })
            || home.as_ref().is_some_and(|home| starts(path, home, "."))
    };
    let named = VARIABLES.iter().filter_map(env::var_os).flat_map(|value| paths_in(&value));
    paths.extend(
        bound_sockets()
            .into_iter()
            .filter(is_a_service)
            .chain(named)
            .filter(|path| is_socket(path)),
    );
    paths
}

/// The paths to hide that are in the home directory, where the command could move them.
pub fn in_home() -> impl Iterator<Item = PathBuf> {
    env::home_dir().into_iter().flat_map(|home| IN_HOME.map(|name| home.join(name)))
}

/// The state directories of all running `outbound` servers.
pub fn server_state_directories() -> Vec<PathBuf> {
    let sockets = bound_sockets()
        .into_iter()
        .filter(|path| path.ends_with(outbound_common::paths::CONTROL_SOCKET));
    sockets
        .filter_map(|socket| Some(socket.parent()?.to_owned()))
        .filter(|directory| outbound_common::paths::is_state_directory(directory))
        .collect()
}

/// The bound sockets that are not hidden.
pub fn still_visible() -> Vec<PathBuf> {
    let hidden = [paths_to_hide(), server_state_directories()].concat();
    bound_sockets()
        .into_iter()
        .filter(|path| is_socket(path) && !hidden.iter().any(|hidden| path.starts_with(hidden)))
        .collect()
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
}

/// The sockets of this network namespace that have a path.
fn bound_sockets() -> Vec<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let path_of = |line: &[u8]| {
        Some(PathBuf::from(OsStr::from_bytes(&line[memchr::memmem::find(line, b" /")? + 1..])))
    };
    let mut paths: Vec<_> = table.split(|&byte| byte == b'\n').filter_map(path_of).collect();
    paths.sort();
    paths.dedup();
    paths
}

/// Extracts the paths from values such as `/x`, `unix:///x`, `unix:path=/x,guid=1` and `/x,1,0`.
fn paths_in(value: &OsStr) -> Vec<PathBuf> {
    let pieces = value.as_bytes().split(|byte| b":=,;".contains(byte));
    pieces
        .chain([value.as_bytes()])
        .filter(|piece| piece.starts_with(b"/"))
        .map(|piece| OsStr::from_bytes(piece).into())
        .collect()
}
