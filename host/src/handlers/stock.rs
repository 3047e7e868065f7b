//! The handlers that are embedded in the binary. `scripts/build-handlers` builds them.

pub use outbound_policy::ALLOW_HOSTS;
use outbound_policy::{Binding, Destination, Pattern};

pub struct Stock {
    pub name: &'static str,
    pub wasm: &'static [u8],
    pub exclusive: bool,
}

/// The param of [`ALLOW_HOSTS`] that lists its patterns.
pub const ALLOWED_HOSTNAMES: &str = "allowedHostnames";
const INJECT_SECRET: &str = "injectSecret";

macro_rules! stock {
    ($name:expr, $file:literal, $exclusive:literal) => {
        Stock {
            name: $name,
            wasm: include_bytes!(concat!("../../stock/", $file, ".wasm")),
            exclusive: $exclusive,
        }
    };
}

pub const STOCK: &[Stock] = &[
    stock!(ALLOW_HOSTS, "allow_hosts", false),
    stock!("gitScope", "git_scope", false),
    stock!(INJECT_SECRET, "inject_secret", false),
    stock!("kv", "kv", false),
    stock!("mcpTools", "mcp_tools", false),
    stock!("noHttp", "no_http", true),
    stock!("objects", "objects", false),
    stock!("rateLimit", "rate_limit", false),
    stock!("readOnly", "read_only", false),
    stock!("requireApproval", "require_approval", false),
    stock!("requireCheck", "require_check", false),
    stock!("respond", "respond", false),
    stock!("taint", "taint", false),
];

/// No handler of a user's may take such a name.
pub fn is_reserved(name: &str) -> bool {
    STOCK.iter().any(|stock| stock.name == name)
}

/// A stock handler is granted what its params name: this is the secret, if they name one.
pub fn secret_named_by(binding: &Binding) -> Option<&str> {
    binding.params.get("secret").filter(|_| binding.handler == INJECT_SECRET)?.as_str()
}

pub fn reserved(name: &str) -> String {
    format!("the name {name} is reserved for a stock handler; choose another")
}

/// Whether a binding of `allowHosts` lets `destination` through. What any other handler would do
/// cannot be known without running it.
pub fn allows(binding: &Binding, destination: &Destination) -> Option<bool> {
    let listed = binding
        .params
        .get(ALLOWED_HOSTNAMES)
        .filter(|_| binding.handler == ALLOW_HOSTS)?
        .as_array()?;
    Some(
        listed
            .iter()
            .filter_map(|text| text.as_str()?.parse::<Pattern>().ok())
            .any(|pattern| pattern.matches(destination)),
    )
}
