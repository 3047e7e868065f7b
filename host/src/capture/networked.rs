//! A namespace that someone else made, and that may have real interfaces.
//!
//! Its own routes stay. TCP and DNS are marked, which routes them to `lo` and so to the listeners. Only
//! two kinds of connection may use a real interface: inbound ones while the [gate](super::gate) is open,
//! and those that the sidecar makes for peers.
//!
//! A packet socket writes past all that. So what the IP rules let out gets a secret stamp, and each
//! interface drops what lacks it. The stamp is wiped there, before a sniffer could read it.

use std::io;

use netlink_bindings::nftables::{CmpOps, CtKeys, MetaKeys};

use super::gate::{self, Gate};
use super::links::{self, Link};
use super::nft::{self, Chain, LAST, MANGLE, RAW, Table};
use super::steps::{
    Field, Rule, Step, capture, icmpv6_types, is, is_original, meta, octets, of, protocol,
    stays_inside, tcp, to, to_dns, to_port, udp,
};
use super::{
    CaptureError, DIVERTED, DNS_PORT, Family, IPV4, LISTENER_PORT, LOOPBACK, Listeners, Role,
    arrivals, routes,
};
use crate::random;

/// Docker's, which listens on a port of its choice there and asks the world about any name.
const ENGINE_RESOLVER: [u8; 4] = [127, 0, 0, 11];
/// The mark of a connection that the sidecar made. Setting it takes `NET_ADMIN`.
const TO_PEER: u32 = 0x6f62_0003;
const LOG_GROUP: u16 = 0x6f62;
const NF_NETDEV_EGRESS: i32 = 1;
/// The types of ICMPv6 by which a kernel finds its neighbours and joins their groups.
const HOUSEKEEPING: (u8, u8) = (130, 143);
/// Before the namespace's own routing rules, and after them.
const DIVERTING: u32 = 1;
const FALLING_BACK: u32 = 40_000;

/// The rules that are in place. They stay when this is dropped, so the namespace then has no network.
pub struct Firewall {
    /// The mark of the sidecar's own sockets. The rules wipe it, too.
    pub exemption: u32,
    stamp: [(MetaKeys, u32); 2],
    covered: Vec<Link>,
    changes: links::Changes,
}

/// Captures the calling thread's network namespace, in the place of an earlier sidecar if there was one.
pub fn install() -> Result<(Listeners, Firewall), CaptureError> {
    install_on(real_links)
}

/// Whether the kernel takes all of the rules. It spoils the namespace, which must be one to throw away.
pub fn try_out() -> Result<(), CaptureError> {
    let (_, firewall) = install_on(links::all)?;
    firewall.gate().open().map(drop).map_err(CaptureError::NoFirewall)
}

fn install_on(links: fn() -> io::Result<Vec<Link>>) -> Result<(Listeners, Firewall), CaptureError> {
    let families = Family::all_with(routes::add_own_address)?;
    let mut listeners = Listeners::open(families, None)?;
    nft::check_available().map_err(CaptureError::NoNftables)?;
    listeners.add(Role::Arrivals, arrivals::open(LOG_GROUP).map_err(CaptureError::NoFirewall)?);
    // The top bit keeps a secret apart from no mark and from the known one.
    let secret = || u32::from_ne_bytes(random::bytes()) | 1 << 31;
    let firewall = Firewall {
        exemption: secret(),
        stamp: [(MetaKeys::Mark, secret()), (MetaKeys::Priority, secret())],
        changes: links::Changes::follow().map_err(CaptureError::Routes)?,
        covered: links().map_err(CaptureError::Routes)?,
    };
    nft::install(&[firewall.for_ip(families), firewall.for_frames()])
        .map_err(CaptureError::NoFirewall)?;
    let route = |&family: &Family| {
        routes::make_all_local(family, routes::TABLE, Some(family.own))?;
        routes::Detour { from: "lo", mark: Some(DIVERTED), priority: DIVERTING }.add(family)?;
        routes::Detour { from: "lo", mark: None, priority: FALLING_BACK }.add(family)
    };
    families.iter().try_for_each(route).map_err(CaptureError::Routes)?;
    Ok((listeners, firewall))
}

/// Whether the calling thread's namespace has an interface that could carry a frame out. The kernel
/// puts some tunnel devices into every namespace, which are down.
pub fn has_interface() -> io::Result<bool> {
    Ok(real_links()?.iter().any(|link| link.is_up || link.kind == "veth"))
}

fn real_links() -> io::Result<Vec<Link>> {
    Ok(links::all()?.into_iter().filter(|link| link.index != LOOPBACK).collect())
}

impl Firewall {
    /// Covers each interface that is added, until that fails.
    pub fn keep_up(mut self) -> io::Error {
        let mut follow = || -> io::Result<std::convert::Infallible> {
            loop {
                self.changes.next()?;
                let links = real_links()?;
                if links != self.covered {
                    self.covered = links;
                    match nft::install(&[self.for_frames()]) {
                        // One has gone again, which is the next change.
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {
                            self.covered.clear()
                        }
                        result => result?,
                    }
                }
            }
        };
        let Err(error) = follow();
        error
    }

    pub fn gate(&self) -> Gate {
        Gate::new(|mark| {
            let known = || vec![gate::pass(mark)];
            let never_new = vec![
                vec![meta(MetaKeys::Iif, LOOPBACK), Step::Accept],
                vec![of(IPV4), to(IPV4, ENGINE_RESOLVER), Step::Accept],
                // Whoever reaches the server's sockets is taken for this container.
                vec![tcp(), to_port(LISTENER_PORT), Step::Accept],
                vec![udp(), to_dns(), Step::Accept],
            ];
            let rest = || vec![vec![Step::Accept]];
            let input = [known(), never_new, gate::admit(mark, LOG_GROUP), rest()].concat();
            vec![
                Chain::new("input", libc::NF_INET_LOCAL_IN, gate::PRIORITY, input),
                Chain::new(
                    "output",
                    libc::NF_INET_LOCAL_OUT,
                    gate::PRIORITY,
                    [known(), rest()].concat(),
                ),
            ]
        })
    }

    fn for_ip(&self, families: &[Family]) -> Table {
        let output = Chain::new("output", libc::NF_INET_LOCAL_OUT, MANGLE, self.output(families));
        let chains = vec![
            Chain::new("untracked", libc::NF_INET_LOCAL_OUT, RAW, self.untracked()),
            Chain { reroutes: true, ..output },
            Chain::new("postrouting", libc::NF_INET_POST_ROUTING, LAST, self.postrouting()),
            Chain::new("prerouting", libc::NF_INET_PRE_ROUTING, MANGLE, prerouting(families)),
            Chain::new("input", libc::NF_INET_LOCAL_IN, MANGLE, input()),
            Chain::new("forward", libc::NF_INET_FORWARD, MANGLE, Vec::new()),
        ];
        Table::inet(nft::NAME, chains)
    }

    /// What is not tracked is not translated either, which is how Docker takes DNS to its resolver.
    fn untracked(&self) -> Vec<Rule> {
        let from_dns = is(Field::Transport(0), DNS_PORT.to_be_bytes());
        vec![
            // A socket can set its own priority.
            gate::take_ticket(&[]),
            vec![meta(MetaKeys::Mark, self.exemption), Step::Accept],
            vec![udp(), to_dns(), Step::Untrack],
            vec![tcp(), to_dns(), Step::Untrack],
            vec![meta(MetaKeys::Oif, LOOPBACK), udp(), from_dns, Step::Untrack],
            vec![Step::Accept],
        ]
    }

    fn output(&self, families: &[Family]) -> Vec<Rule> {
        let divert = |tests: &[Step]| {
            [tests, &[Step::SetMeta(MetaKeys::Mark, DIVERTED), Step::Accept]].concat()
        };
        // To the address of one of its interfaces. What has no route at all also goes to `lo`, but from OWN.
        let to_itself = |&family: &Family| {
            let source = Field::Network(if family.own.is_ipv4() { 12 } else { 8 });
            vec![
                of(family),
                meta(MetaKeys::Oif, LOOPBACK),
                Step::Compare(source, CmpOps::Neq, octets(family.own)),
                Step::Accept,
            ]
        };
        [
            vec![
                vec![
                    meta(MetaKeys::Mark, self.exemption),
                    Step::SetMeta(MetaKeys::Mark, 0),
                    Step::MarkConnection(TO_PEER),
                    Step::Accept,
                ],
                vec![is_to_peer(), Step::Accept],
                gate::take_ticket(&[Step::Accept]),
                gate::for_resets(&[from_a_process(), Step::Drop]),
                gate::for_resets(&[Step::Accept]),
                vec![gate::is_inbound(), tcp(), Step::Reset],
                vec![gate::is_inbound(), Step::Drop],
                divert(&[udp(), to_dns()]),
                divert(&[tcp(), to_dns()]),
                vec![of(IPV4), to(IPV4, ENGINE_RESOLVER), Step::Reject],
            ],
            stays_inside(families),
            families.iter().map(to_itself).collect(),
            vec![
                divert(&[tcp()]),
                vec![protocol(libc::IPPROTO_ICMPV6), from_a_process(), Step::Reject],
                icmpv6_types(HOUSEKEEPING.0, HOUSEKEEPING.1, &[]),
                vec![Step::Reject],
            ],
        ]
        .concat()
    }

    /// A socket that is bound to an interface gets this far in spite of its mark.
    fn postrouting(&self) -> Vec<Rule> {
        let stamp = self.stamp.map(|(key, value)| Step::SetMeta(key, value));
        vec![
            vec![meta(MetaKeys::Oif, LOOPBACK), Step::Accept],
            [&[is_to_peer()][..], &stamp, &[Step::Accept]].concat(),
            [&[gate::is_inbound()][..], &stamp, &[Step::Accept]].concat(),
            icmpv6_types(HOUSEKEEPING.0, HOUSEKEEPING.1, &stamp),
        ]
    }

    fn for_frames(&self) -> Table {
        let is_stamped = self.stamp.map(|(key, value)| meta(key, value));
        let wipe = self.stamp.map(|(key, _)| Step::SetMeta(key, 0));
        let is_arp = is(Field::Meta(MetaKeys::Protocol), (libc::ETH_P_ARP as u16).to_be_bytes());
        let rules = vec![
            [&is_stamped[..], &wipe, &[Step::Accept]].concat(),
            vec![from_a_process(), Step::Drop],
            vec![is_arp, Step::Accept],
        ];
        let chain = |link: &Link| Chain {
            device: Some(link.name.clone()),
            ..Chain::new(&format!("egress-{}", link.index), NF_NETDEV_EGRESS, LAST, rules.clone())
        };
        Table {
            family: libc::NFPROTO_NETDEV,
            name: nft::NAME.to_owned(),
            chains: self.covered.iter().map(chain).collect(),
        }
    }
}

fn prerouting(families: &[Family]) -> Vec<Rule> {
    let diverted = [meta(MetaKeys::Iif, LOOPBACK), meta(MetaKeys::Mark, DIVERTED), tcp()];
    // With no sidecar there is no listener, and the sender is told so at once.
    let rest = vec![[&diverted[..], &[Step::Reject]].concat(), vec![Step::Accept]];
    [capture(families, &diverted, LISTENER_PORT), rest].concat()
}

fn input() -> Vec<Rule> {
    let from_inside = || meta(MetaKeys::Iif, LOOPBACK);
    vec![
        vec![is_to_peer(), Step::Accept],
        gate::take_ticket(&[Step::Accept]),
        vec![from_inside(), udp(), to_dns(), Step::Accept],
        vec![from_inside(), tcp(), to_dns(), Step::Accept],
        vec![of(IPV4), to(IPV4, ENGINE_RESOLVER), Step::Drop],
        vec![from_inside(), Step::Accept],
        icmpv6_types(HOUSEKEEPING.0, HOUSEKEEPING.1, &[]),
        vec![tcp(), is_original(), gate::mark_ended(), Step::Reset],
    ]
}

fn is_to_peer() -> Step {
    is(Field::Connection(CtKeys::Mark), TO_PEER.to_ne_bytes())
}

/// What the kernel sends by itself has no owner.
fn from_a_process() -> Step {
    Step::Has(Field::Meta(MetaKeys::Skuid))
}
