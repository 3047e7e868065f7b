use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use crate::de::from_text;
use crate::special_purpose;

/// How many names can have their own slot. All further names share one extra slot.
pub const SYNTHETIC_SLOTS: usize = 32_768;

/// Where the addresses that DNS gives to a container come from. Each name has a slot, and each slot
/// has one address of each IP version.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of DNS settings"
)]
pub struct SyntheticRanges {
    ipv4_range: Range<false>,
    ipv6_range: Range<true>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Range<const IS_V6: bool>(IpNet);

impl SyntheticRanges {
    pub fn addresses_of(&self, slot: usize) -> (Ipv4Addr, Ipv6Addr) {
        let (v4, v6) =
            (self.ipv4_range.first() + slot as u128, self.ipv6_range.first() + slot as u128);
        ((v4 as u32).into(), v6.into())
    }

    pub fn slot_of(&self, ip: IpAddr) -> Option<usize> {
        let first = if ip.is_ipv6() { self.ipv6_range.first() } else { self.ipv4_range.first() };
        usize::try_from(bits(ip).checked_sub(first)?).ok().filter(|slot| *slot <= SYNTHETIC_SLOTS)
    }
}

impl Default for SyntheticRanges {
    fn default() -> Self {
        Self { ipv4_range: Range::DEFAULT, ipv6_range: Range::DEFAULT }
    }
}

impl<const IS_V6: bool> Range<IS_V6> {
    const DEFAULT: Self = Self(match IS_V6 {
        true => {
            IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfd6f, 0x7574, 0x626f, 0, 0, 0, 0, 0), 48))
        }
        false => IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 0), 16)),
    });

    /// The address of the first slot. The container's own IPv6 addresses come before it.
    fn first(self) -> u128 {
        bits(self.0.network()) + if IS_V6 { 0x1_0001 } else { 1 }
    }
}

impl<const IS_V6: bool> std::str::FromStr for Range<IS_V6> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (longest, example) = if IS_V6 { (96, "3f00::/48") } else { (16, "11.255.0.0/16") };
        let fits = |net: &IpNet| net.addr().is_ipv6() == IS_V6 && net.prefix_len() <= longest;
        let range = text.parse().ok().filter(fits).map(|net| Self(net.trunc())).ok_or_else(|| {
            format!("{text:?} is not a CIDR block of /{longest} or larger; write one like \"{example}\"")
        })?;
        match special_purpose(range.0.network()) {
            Some(kind) if range != Self::DEFAULT => Err(format!(
                "{text:?} is a {kind} range, which a container may need; choose a public one, like \"{example}\""
            )),
            _ => Ok(range),
        }
    }
}

impl<'de, const IS_V6: bool> Deserialize<'de> for Range<IS_V6> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer)
    }
}

impl<const IS_V6: bool> Serialize for Range<IS_V6> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}
