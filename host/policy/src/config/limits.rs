use std::num::NonZeroU32;

use serde::Deserialize;

/// What one container and its handlers may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a table of limits")]
pub struct Limits {
    /// CPU time of a handler for one request, or between two chunks of a stream.
    pub handler_cpu_ms: NonZeroU32,
    /// Memory of one instance, with what the host holds for it.
    pub handler_memory_mb: NonZeroU32,
    /// How long a handler may wait on anything but the network.
    pub handler_wait_seconds: NonZeroU32,
    /// Requests inside handlers at once. A chain of handlers counts once.
    pub instances: NonZeroU32,
    /// Requests that wait for one of `instances`.
    pub queue: u32,
    /// Open connections from the container.
    pub connections: NonZeroU32,
    /// Bodies that are held whole, for an approval or to be measured, together.
    pub held_bodies_mb: NonZeroU32,
    /// What its handlers have stored, keys and metadata included, and the number of their keys.
    pub store_mb: NonZeroU32,
    pub store_keys: NonZeroU32,
    /// `instances`, for all containers together.
    pub host_instances: NonZeroU32,
    /// `connections`, for all containers together.
    pub host_connections: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |value| NonZeroU32::new(value).expect("no default is zero");
        Self {
            // An interpreter parses a megabyte of JSON well within this.
            handler_cpu_ms: limit(1000),
            // Room for a Python or JavaScript engine and a body of some size.
            handler_memory_mb: limit(128),
            handler_wait_seconds: limit(30),
            // Only a handler that waits for its response keeps an instance for long.
            instances: limit(128),
            queue: 4096,
            // Package managers open a few hundred.
            connections: limit(4096),
            held_bodies_mb: limit(1024),
            store_mb: limit(1024),
            store_keys: limit(100_000),
            // Each instance reserves 4 GiB of address space, of which a process has 128 TiB.
            host_instances: limit(2048),
            host_connections: limit(65536),
        }
    }
}
