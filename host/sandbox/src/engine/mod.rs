//! Docker and Podman, as `outbound docker`, `outbound podman` and jobs use them.

mod arguments;
mod cleanup;
mod client;
mod created;
pub mod mounts;
mod netns_container;
pub mod program;

use std::path::Path;

pub use self::arguments::{Flag, Invocation};
pub use self::cleanup::Cleanup;
pub use self::client::{Engine, Image};
pub use self::created::{CreatedContainer, MachineMount, is_raw_device};
pub use self::netns_container::{NETNS_CONTAINER_ARGUMENT, NetnsContainer, netns_container_main};

/// Variables to remove, in both lower and upper case. No other proxy can be reached from inside,
/// and a proxy's URL may contain a password.
pub const PROXY_VARIABLES: [&str; 7] = [
    "all_proxy",
    "ftp_proxy",
    "grpc_proxy",
    "http_proxy",
    "https_proxy",
    "npm_config_https_proxy",
    "npm_config_proxy",
];

/// [`PROXY_VARIABLES`] in both lower and upper case.
pub fn proxy_variables() -> impl Iterator<Item = String> {
    PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_uppercase()])
}

/// The flag for a read-only mount.
pub fn bind(source: &Path, target: &Path) -> String {
    let field = |key: &str, path: &Path| csv_field(&format!("{key}={}", path.display()));
    format!("--mount=type=bind,{},{},readonly", field("source", source), field("target", target))
}

pub fn csv_field(text: &str) -> String {
    if text.contains([',', '"']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.to_owned()
    }
}
