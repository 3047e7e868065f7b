//! The synthetic addresses that DNS gives to a container. Each name has a slot, and each slot has one address of
//! each IP version.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const DNS_PORT: u16 = 53;
/// How many names can have their own slot. All further names share one extra slot.
pub const CAPACITY: usize = 32_768;
const IPV4_BASE: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const IPV6_BASE: Ipv6Addr = Ipv6Addr::new(0xfd6f, 0x7574, 0x626f, 0, 0, 0, 1, 1);

pub fn addresses_of(slot: usize) -> (Ipv4Addr, Ipv6Addr) {
    ((IPV4_BASE.to_bits() + slot as u32).into(), (IPV6_BASE.to_bits() + slot as u128).into())
}

pub fn is_synthetic(ip: IpAddr) -> bool {
    slot_of(ip).is_some()
}

pub fn slot_of(ip: IpAddr) -> Option<usize> {
    let slot = match ip {
        IpAddr::V4(ip) => ip.to_bits().checked_sub(IPV4_BASE.to_bits())?.into(),
        IpAddr::V6(ip) => ip.to_bits().checked_sub(IPV6_BASE.to_bits())?,
    };
    usize::try_from(slot).ok().filter(|slot| *slot <= CAPACITY)
}
