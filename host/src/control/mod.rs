//! The control API: HTTP and JSON, on a Unix socket and on TCP with bearer tokens.

mod call;
mod console;
mod error;
mod forward;
mod openapi;
mod route;
mod routes;
mod server;

use std::sync::Arc;

pub use self::server::{serve_local, serve_remote};
use crate::gateway::Gateway;

pub const SOCKET_FILE: &str = "control.sock";

pub struct Api {
    gateway: Arc<Gateway>,
    /// Where workloads reach the explicit proxy, if there is one.
    proxy_address: Option<String>,
    routes: Vec<route::Route>,
    passes: console::Passes,
    /// Where the console is for this machine, from the first link on.
    local_console: tokio::sync::OnceCell<String>,
}

impl Api {
    pub fn new(gateway: Arc<Gateway>, proxy_address: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            proxy_address,
            routes: routes::all(),
            passes: Default::default(),
            local_console: Default::default(),
        })
    }
}
