use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{ProxyUrl, nonzero};
use crate::de::deserialize_from_text;
use crate::invalid::{Invalid, Place};
use crate::{Host, Pattern, PatternMap};

/// How the server connects to origins.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of upstream settings"
)]
pub struct UpstreamConfig {
    /// PEM files of roots to trust besides the system's.
    pub ca_files: Vec<PathBuf>,
    /// Maps a destination pattern to the address to connect to instead.
    pub connect_to: BTreeMap<String, ConnectTarget>,
    /// Exceptions to the address guard.
    pub allow_private: Vec<Pattern>,
    /// The parent proxy, or the variable that holds its URL.
    pub proxy: Option<ProxyUrl>,
    pub proxy_from_env: Option<String>,
    /// Destinations that are reached without the parent.
    pub no_proxy: Vec<Pattern>,
    /// Source addresses for upstream connections: at most one IPv4 and one IPv6.
    #[serde(deserialize_with = "source_addresses")]
    pub source_address: Vec<SourceAddress>,
    /// Used instead of the system's name servers.
    pub nameservers: Vec<Nameserver>,
    /// For resolving, connecting and the TLS handshake together.
    pub connect_timeout_seconds: NonZeroU32,
    /// From the last byte of a request to the head of its response.
    pub first_byte_timeout_seconds: NonZeroU32,
    /// How long a response body may stall with no data moving in either direction.
    pub silence_timeout_seconds: NonZeroU32,
}

/// The right-hand side of `connectTo`. Without a port, the request's own is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectTarget {
    pub host: Host,
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceAddress(pub IpAddr);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nameserver(pub SocketAddr);

impl Default for UpstreamConfig {
    fn default() -> Self {
        Self {
            ca_files: Vec::new(),
            connect_to: BTreeMap::new(),
            allow_private: Vec::new(),
            proxy: None,
            proxy_from_env: None,
            no_proxy: Vec::new(),
            source_address: Vec::new(),
            nameservers: Vec::new(),
            connect_timeout_seconds: nonzero(30),
            // A non-streaming model API can take many minutes to respond, and the client should
            // time out first.
            first_byte_timeout_seconds: nonzero(3600),
            silence_timeout_seconds: nonzero(3600),
        }
    }
}

impl UpstreamConfig {
    /// `connectTo`, indexed.
    pub fn routes(&self) -> Result<PatternMap<ConnectTarget>, Invalid> {
        PatternMap::parse(&self.connect_to, &Place::at("upstream").key("connectTo"), |target, _| {
            Ok(target.clone())
        })
    }

    pub(super) fn check(&self, place: &Place) -> Result<(), Invalid> {
        self.routes()?;
        if let Some(index) = self.allow_private.iter().position(|pattern| !pattern.is_network()) {
            return Err(place.key("allowPrivate").index(index).invalid(
                "this list holds addresses, not names; write one like \"10.1.0.0/16\", or route the name with `connectTo`",
            ));
        }
        let in_family = |v6| self.source_address.iter().filter(|ip| ip.0.is_ipv6() == v6).count();
        if in_family(true) > 1 || in_family(false) > 1 {
            return Err(place
                .key("sourceAddress")
                .invalid("give one address, or one of IPv4 and one of IPv6"));
        }
        match (&self.proxy, &self.proxy_from_env) {
            (Some(_), Some(_)) => Err(place
                .key("proxyFromEnv")
                .invalid("give only one of `proxy` and `proxyFromEnv`")),
            (None, None) if !self.no_proxy.is_empty() => Err(place
                .key("noProxy")
                .invalid("there is no parent proxy to bypass; set `proxy`, or remove this")),
            _ => Ok(()),
        }
    }
}

impl FromStr for ConnectTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Host::with_port(text) {
            Ok((host, port)) => Ok(Self { host, port }),
            Err(error) => Err(format!(
                "cannot connect to {text:?}: {error}; write it like \"127.0.0.1:8443\""
            )),
        }
    }
}

impl FromStr for SourceAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(|ip: IpAddr| Self(ip.to_canonical())).map_err(|_| {
            format!("{text:?} is not an address; write one of this machine's, without a port")
        })
    }
}

impl FromStr for Nameserver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = Host::with_port(text)
            .ok()
            .and_then(|(host, port)| Some(SocketAddr::new(host.ip()?, port.unwrap_or(53))));
        address.map(Self).ok_or_else(|| {
            format!("{text:?} is not an address; write one like \"10.0.0.2\" or \"10.0.0.2:53\"")
        })
    }
}

deserialize_from_text!(ConnectTarget, SourceAddress, Nameserver, ProxyUrl);

fn source_addresses<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<SourceAddress>, D::Error> {
    struct Addresses;

    impl<'de> Visitor<'de> for Addresses {
        type Value = Vec<SourceAddress>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an address in quotes, or a list of two")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![text.parse().map_err(E::custom)?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(Addresses)
}
