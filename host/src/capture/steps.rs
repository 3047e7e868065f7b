//! The words that rules are written in.

use std::net::{IpAddr, Ipv6Addr};

use netlink_bindings::nftables::{CmpOps, CtKeys, MetaKeys};

use super::{DNS_PORT, Family};

/// The mark of a connection whose packets may use a real interface. Setting it takes `NET_ADMIN`.
pub(super) const PASSING: u32 = 0x6f62_0002;

#[derive(Clone, Copy)]
pub(super) enum Field {
    Meta(MetaKeys),
    Connection(CtKeys),
    /// By the offset in that header.
    Network(u32),
    Transport(u32),
}

/// One test or action of a rule.
#[derive(Clone)]
pub(super) enum Step {
    Has(Field),
    Compare(Field, CmpOps, Vec<u8>),
    /// One byte, a mask, and what it must leave.
    Bits(Field, u8, u8),
    SetMeta(MetaKeys, u32),
    MarkConnection(u32),
    /// To this port of the listener's address. Where nothing listens, the next rule follows.
    Tproxy(Family, u16),
    Untrack,
    Log(u16),
    Accept,
    Drop,
    Reject,
}

pub(super) type Rule = Vec<Step>;

pub(super) fn is(field: Field, value: impl Into<Vec<u8>>) -> Step {
    Step::Compare(field, CmpOps::Eq, value.into())
}

pub(super) fn meta(key: MetaKeys, value: u32) -> Step {
    is(Field::Meta(key), value.to_ne_bytes())
}

pub(super) fn protocol(number: i32) -> Step {
    is(Field::Meta(MetaKeys::L4Proto), [number as u8])
}

pub(super) fn tcp() -> Step {
    protocol(libc::IPPROTO_TCP)
}

pub(super) fn udp() -> Step {
    protocol(libc::IPPROTO_UDP)
}

pub(super) fn to_port(port: u16) -> Step {
    is(Field::Transport(2), port.to_be_bytes())
}

pub(super) fn to_dns() -> Step {
    to_port(DNS_PORT)
}

pub(super) fn of(family: Family) -> Step {
    is(Field::Meta(MetaKeys::Nfproto), [family.number()])
}

pub(super) fn is_passing() -> Step {
    is(Field::Connection(CtKeys::Mark), PASSING.to_ne_bytes())
}

/// `prefix` is the first bytes of an address.
pub(super) fn to(family: Family, prefix: impl Into<Vec<u8>>) -> Step {
    is(Field::Network(if family.own.is_ipv4() { 16 } else { 24 }), prefix)
}

/// Leaves alone what the container sends to itself.
pub(super) fn stays_inside(families: &[Family]) -> Vec<Rule> {
    let rules = |&family: &Family| {
        let loopback =
            if family.own.is_ipv4() { vec![127] } else { Ipv6Addr::LOCALHOST.octets().into() };
        [loopback, octets(family.own)]
            .map(|prefix| vec![of(family), to(family, prefix), Step::Accept])
    };
    families.iter().flat_map(rules).collect()
}

/// Hands what passes `tests` to the socket on `port`.
pub(super) fn capture(families: &[Family], tests: &[Step], port: u16) -> Vec<Rule> {
    let rule =
        |&family| [&[of(family)], tests, &[Step::Tproxy(family, port), Step::Accept]].concat();
    families.iter().map(rule).collect()
}

/// Logs the first packet of each inbound connection to `group`, and lets its replies pass. A TCP
/// connection that is older than the rules has none, whichever side speaks next.
pub(super) fn welcome(group: u16) -> Vec<Rule> {
    const NEW: u32 = 1 << 3;
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    let rest = [
        is(Field::Connection(CtKeys::State), NEW.to_ne_bytes()),
        Step::MarkConnection(PASSING),
        Step::Log(group),
        Step::Accept,
    ];
    let opening = [tcp(), Step::Bits(Field::Transport(13), SYN | ACK, SYN)];
    vec![[&opening[..], &rest].concat(), [&[udp()][..], &rest].concat()]
}

/// Accepts the messages of ICMPv6 from type `least` to type `most`, after `actions`.
pub(super) fn icmpv6_types(least: u8, most: u8, actions: &[Step]) -> Rule {
    let kind = |operation, bound| Step::Compare(Field::Transport(0), operation, vec![bound]);
    let tests = [protocol(libc::IPPROTO_ICMPV6), kind(CmpOps::Gte, least), kind(CmpOps::Lte, most)];
    [&tests[..], actions, &[Step::Accept]].concat()
}

pub(super) fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
