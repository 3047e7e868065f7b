//! The combinations of HTTP version, TLS, secret and handler that an exchange can use.

use std::fmt;

use serde_json::{Value, json};

pub const SECRET: &str = "never-echoed-0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    Http1,
    Http2,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub client: Version,
    pub origin: Version,
    pub tls: bool,
    /// Whether [`SECRET`] may go to the origin, whose responses are then searched for it.
    pub has_secret: bool,
    /// Whether the handler waits for the response, which it then marks with `x-mark`.
    pub awaits: bool,
}

impl Route {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..32).map(|number| {
            let [client, origin, tls, has_secret, awaits] =
                [16, 8, 4, 2, 1].map(|bit| number & bit != 0);
            let version = |is_two| if is_two { Version::Http2 } else { Version::Http1 };
            Self { client: version(client), origin: version(origin), tls, has_secret, awaits }
        })
    }

    pub fn host(self) -> String {
        format!("{self}.test")
    }

    pub fn port(self) -> u16 {
        if self.tls { 443 } else { 80 }
    }

    pub fn binding(self) -> Value {
        let task = if self.awaits { "wrap" } else { "" };
        json!({"handler": "probe", "params": {"do": task, "arg": "awaited"}})
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [client, origin] = [self.client, self.origin].map(|version| version as u8 + 1);
        let tls = if self.tls { "tls" } else { "plain" };
        let secret = if self.has_secret { "secret" } else { "open" };
        let handler = if self.awaits { "await" } else { "forward" };
        write!(f, "h{client}-to-h{origin}-{tls}-{secret}-{handler}")
    }
}

impl Version {
    pub fn alpn(self) -> &'static str {
        match self {
            Self::Http1 => "http/1.1",
            Self::Http2 => "h2",
        }
    }
}
