use std::num::{NonZeroU16, NonZeroU32};

use serde::Deserialize;

use super::nonzero;
use crate::{Invalid, Place, Policy, Role};

/// Resource limits. They apply to each container, except where a field says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a table of limits")]
pub struct Limits {
    /// CPU time of a handler for one request, or between two chunks of a stream.
    pub handler_cpu_ms: NonZeroU32,
    /// Memory of one handler instance, including what the server holds on its behalf.
    pub handler_memory_mb: NonZeroU32,
    /// How long a handler may wait on anything but the network.
    pub handler_wait_seconds: NonZeroU32,
    /// Concurrent requests inside handlers, except those in a long wait. A chain of handlers counts
    /// once.
    pub instances: NonZeroU32,
    /// Requests that wait for one of `instances`.
    pub queue: u32,
    /// Open connections from the container.
    pub connections: NonZeroU32,
    /// Memory for traffic: connections, requests, flow-control windows, decoders and bodies in
    /// transit.
    pub buffer_mb: NonZeroU32,
    /// Concurrent HTTP/2 requests for the container (`requests`) and for one connection
    /// (`streams`).
    pub requests: NonZeroU32,
    pub streams: NonZeroU32,
    /// Requests per second. Applies only while another container is also active.
    pub flood_per_second: Option<NonZeroU32>,
    /// The size of a request or response head, and its number of lines in HTTP/1.
    pub head_kb: NonZeroU16,
    pub header_lines: NonZeroU16,
    /// How long a client may take to finish a head or a handshake that it has started.
    pub head_seconds: NonZeroU32,
    /// How long a connection may stay idle. On a port that is unusual for HTTP, `greeting_seconds`
    /// limits the wait for the client's first bytes.
    pub idle_seconds: NonZeroU32,
    pub greeting_seconds: NonZeroU32,
    /// Policy size: one binding's params as JSON, the total of patterns, and the number of guards.
    pub params_kb: NonZeroU32,
    pub patterns: NonZeroU32,
    pub guards: NonZeroU32,
    /// The size of a handler's file, and of the JSON body of an API call.
    pub wasm_mb: NonZeroU16,
    pub api_body_mb: NonZeroU16,
    /// The total size of bodies that are fully buffered, for an approval or to measure their
    /// length.
    pub held_bodies_mb: NonZeroU32,
    /// The size of the handlers' stores, including keys and metadata, and their number of keys.
    pub store_mb: NonZeroU32,
    pub store_keys: NonZeroU32,
    /// `instances`, for all containers together.
    pub host_instances: NonZeroU32,
    /// The memory of all instances, running and idle.
    pub host_handler_memory_mb: NonZeroU32,
    /// `connections`, for all containers together.
    pub host_connections: NonZeroU32,
    /// `buffer_mb`, `held_bodies_mb` and `store_mb`, for all containers together.
    pub host_buffer_mb: NonZeroU32,
    pub host_held_bodies_mb: NonZeroU32,
    pub host_store_mb: NonZeroU32,
    /// The number of containers on one server.
    pub containers: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let small = |value| NonZeroU16::new(value).expect("no default is zero");
        Self {
            // An interpreter parses a megabyte of JSON well within this.
            handler_cpu_ms: nonzero(1000),
            // Room for a Python or JavaScript engine and a body of some size.
            handler_memory_mb: nonzero(128),
            handler_wait_seconds: nonzero(30),
            instances: nonzero(128),
            queue: 4096,
            // Package managers open a few hundred.
            connections: nonzero(4096),
            // Room for the largest window of zstd, or for a stream on each connection.
            buffer_mb: nonzero(384),
            requests: nonzero(8192),
            streams: nonzero(256),
            flood_per_second: None,
            // Several times what common servers accept.
            head_kb: small(256),
            header_lines: small(256),
            head_seconds: nonzero(60),
            // Longer than clients keep idle connections, so that the client closes first.
            idle_seconds: nonzero(600),
            greeting_seconds: nonzero(2),
            // About 40,000 names for `allowHosts`.
            params_kb: nonzero(1024),
            // The large public block lists fit.
            patterns: nonzero(500_000),
            guards: nonzero(64),
            // Several times a Python interpreter.
            wasm_mb: small(64),
            api_body_mb: small(16),
            held_bodies_mb: nonzero(1024),
            store_mb: nonzero(1024),
            store_keys: nonzero(100_000),
            host_instances: nonzero(2048),
            // About 3,000 instances of stock handlers. Each is charged for a stack that it barely
            // uses.
            host_handler_memory_mb: nonzero(4096),
            host_connections: nonzero(65536),
            host_buffer_mb: nonzero(1536),
            host_held_bodies_mb: nonzero(4096),
            host_store_mb: nonzero(16384),
            containers: nonzero(50_000),
        }
    }
}

impl Limits {
    pub fn head_bytes(&self) -> u32 {
        u32::from(self.head_kb.get()) << 10
    }

    pub fn wasm_bytes(&self) -> usize {
        usize::from(self.wasm_mb.get()) << 20
    }

    /// Checks the size of a new policy. A stored policy still applies after a limit is lowered.
    pub fn check(&self, policy: &Policy) -> Result<(), Invalid> {
        let Some(over) = self.measure(policy).into_iter().find(PolicySize::is_over) else {
            return Ok(());
        };
        let PolicySize { place, count, what, limit, key } = over;
        Err(place.invalid(format_args!(
            "it has {count} {what}, over the limit of {limit}; make it smaller, or raise limits.{key}"
        )))
    }

    /// Whether `new` exceeds no limit by more than `old` did.
    pub fn is_no_worse(&self, new: &Policy, old: &Policy) -> bool {
        let mut sizes = self.measure(new).into_iter().zip(self.measure(old));
        sizes.all(|(new, old)| !new.is_over() || new.count <= old.count)
    }

    fn measure(&self, policy: &Policy) -> [PolicySize; 4] {
        let guards = policy.rules().filter(|rule| rule.role == Role::Guard).count();
        let largest = policy.rules().max_by_key(|rule| rule.params.len());
        let (params, kb) = largest.map_or((Place::at("policy"), 0), |rule| {
            (rule.place.key("params"), rule.params.len().div_ceil(1024))
        });
        let all_params =
            policy.rules().map(|rule| rule.params.len()).sum::<usize>().div_ceil(1 << 20);
        [
            (Place::at("policy"), policy.pattern_count(), "patterns", self.patterns, "patterns"),
            (Place::at("policy"), guards, "guards", self.guards, "guards"),
            (params, kb, "KiB", self.params_kb, "paramsKb"),
            (
                Place::at("policy"),
                all_params,
                "MiB of params",
                self.api_body_mb.into(),
                "apiBodyMb",
            ),
        ]
        .map(|(place, count, what, limit, key)| PolicySize {
            place,
            count,
            what,
            limit,
            key,
        })
    }
}

struct PolicySize {
    place: Place,
    count: usize,
    what: &'static str,
    limit: NonZeroU32,
    key: &'static str,
}

impl PolicySize {
    fn is_over(&self) -> bool {
        self.count > self.limit.get() as usize
    }
}
