use std::num::{NonZeroU16, NonZeroU32};

use serde::Deserialize;

use crate::{Invalid, Place, Policy, Role};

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
    /// Requests inside handlers at once, except those in a long wait. A chain counts once.
    pub instances: NonZeroU32,
    /// Requests that wait for one of `instances`.
    pub queue: u32,
    /// Open connections from the container.
    pub connections: NonZeroU32,
    /// Memory for its traffic: connections, requests, windows, decoders and bodies on their way.
    pub buffer_mb: NonZeroU32,
    /// Its HTTP/2 requests that are under way, and those of one connection.
    pub requests: NonZeroU32,
    pub streams: NonZeroU32,
    /// Its requests in a second, while another container is at work too.
    pub flood_per_second: Option<NonZeroU32>,
    /// The head of a request or a response, and its lines in HTTP/1.
    pub head_kb: NonZeroU16,
    pub header_lines: NonZeroU16,
    /// How long a client may take over a head or a handshake that it has begun.
    pub head_seconds: NonZeroU32,
    /// How long its connection may stay idle; and at first, on a port that is not usual for the web.
    pub idle_seconds: NonZeroU32,
    pub greeting_seconds: NonZeroU32,
    /// Of its policy: the params of one binding as JSON, all patterns, and the guards.
    pub params_kb: NonZeroU32,
    pub patterns: NonZeroU32,
    pub guards: NonZeroU32,
    /// A handler's file, and the JSON of a call to the API.
    pub wasm_mb: NonZeroU16,
    pub api_body_mb: NonZeroU16,
    /// Bodies that are held whole, for an approval or to be measured, together.
    pub held_bodies_mb: NonZeroU32,
    /// What its handlers have stored, keys and metadata included, and the number of their keys.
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
    /// The containers of one server.
    pub containers: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |value| NonZeroU32::new(value).expect("no default is zero");
        let small = |value| NonZeroU16::new(value).expect("no default is zero");
        Self {
            // An interpreter parses a megabyte of JSON well within this.
            handler_cpu_ms: limit(1000),
            // Room for a Python or JavaScript engine and a body of some size.
            handler_memory_mb: limit(128),
            handler_wait_seconds: limit(30),
            instances: limit(128),
            queue: 4096,
            // Package managers open a few hundred.
            connections: limit(4096),
            // Room for the largest window of zstd, or for a stream on each connection.
            buffer_mb: limit(384),
            requests: limit(8192),
            streams: limit(256),
            flood_per_second: None,
            // Several times what common servers accept.
            head_kb: small(256),
            header_lines: small(256),
            head_seconds: limit(60),
            // Longer than clients keep idle connections, so that it is they who close.
            idle_seconds: limit(600),
            greeting_seconds: limit(2),
            // Some 40,000 names for `allowHosts`.
            params_kb: limit(1024),
            // The large public block lists fit.
            patterns: limit(500_000),
            guards: limit(64),
            // Several times a Python interpreter.
            wasm_mb: small(64),
            api_body_mb: small(16),
            held_bodies_mb: limit(1024),
            store_mb: limit(1024),
            store_keys: limit(100_000),
            host_instances: limit(2048),
            // Some 3,000 stock handlers, each of which counts for a stack that it hardly touches.
            host_handler_memory_mb: limit(4096),
            host_connections: limit(65536),
            host_buffer_mb: limit(1536),
            host_held_bodies_mb: limit(4096),
            host_store_mb: limit(16384),
            containers: limit(50_000),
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

    /// For a policy that is new. One that is stored stays in force if a limit is lowered.
    pub fn check(&self, policy: &Policy) -> Result<(), Invalid> {
        let Some(over) = self.measure(policy).into_iter().find(Size::is_over) else {
            return Ok(());
        };
        let Size { place, count, what, limit, key } = over;
        Err(place.invalid(format_args!(
            "it has {count} {what}, over the limit of {limit}; make it smaller, or raise limits.{key}"
        )))
    }

    /// Whether `new` passes no limit by more than `old` did.
    pub fn is_no_worse(&self, new: &Policy, old: &Policy) -> bool {
        let mut sizes = self.measure(new).into_iter().zip(self.measure(old));
        sizes.all(|(new, old)| !new.is_over() || new.count <= old.count)
    }

    fn measure(&self, policy: &Policy) -> [Size; 4] {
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
        .map(|(place, count, what, limit, key)| Size { place, count, what, limit, key })
    }
}

struct Size {
    place: Place,
    count: usize,
    what: &'static str,
    limit: NonZeroU32,
    key: &'static str,
}

impl Size {
    fn is_over(&self) -> bool {
        self.count > self.limit.get() as usize
    }
}
