//! Captures the tap device of a virtual machine. The rules affect only that device, so its
//! namespace may have other devices, and may be the machine's own.

use std::io;

use netlink_bindings::nftables::{CmpOps, MetaKeys};

use super::gate::{self, InboundGate};
use super::links::{self, Interface};
use super::nft::{self, Chain, MANGLE, Table};
use super::steps::{Field, Rule, Step, capture, icmpv6_types, is_original, tcp, to_dns, udp};
use super::{
    CaptureError, DIVERTED, DNS_PORT, Family, LISTENER_PORT, Listeners, SocketRole, packet_log,
    routes,
};

/// The ICMPv6 types for neighbour solicitation and advertisement, IPv6's equivalent of ARP.
const NEIGHBOURS: (u8, u8) = (135, 136);

/// The installed rules. They stay when this is dropped, which leaves the guest with no network.
pub struct Firewall {
    link: Interface,
    families: &'static [Family],
    changes: links::InterfaceChanges,
}

/// Captures traffic from the device `name` in the calling thread's network namespace.
pub fn install(name: &str) -> Result<(Listeners, Firewall), CaptureError> {
    let changes = links::InterfaceChanges::follow().map_err(CaptureError::Routes)?;
    let link = find(name)?;
    let families =
        Family::set_up_all(|family| routes::make_all_local(family, routes::TABLE, None))?;
    let mut listeners = super::sockets::open(families, Some(name))?;
    let firewall = Firewall { link, families, changes };
    nft::check_available().map_err(CaptureError::NoNftables)?;
    for (role, group) in
        [SocketRole::InboundLog, SocketRole::RefusalLog].into_iter().zip(firewall.log_groups())
    {
        listeners.add(role, packet_log::open(group).map_err(CaptureError::NoFirewall)?);
    }
    nft::install(&[firewall.table()]).map_err(CaptureError::NoFirewall)?;
    families
        .iter()
        .try_for_each(|&family| firewall.routing_rule().add(family))
        .map_err(CaptureError::Routes)?;
    Ok((listeners, firewall))
}

fn find(name: &str) -> Result<Interface, CaptureError> {
    let link =
        links::all().map_err(CaptureError::Routes)?.into_iter().find(|link| link.name == name);
    Err(CaptureError::Interface(match link {
        None => format!("there is no interface {name} in that network namespace"),
        Some(link) if !link.is_tap() => format!(
            "{name} is not a tap device, and capturing it would cut off all of its traffic; name the guest's tap device"
        ),
        Some(link) if link.is_enslaved => format!(
            "{name} is a port of a bridge, which would let the guest's frames bypass the rules; remove it from the bridge with `ip link set {name} nomaster`"
        ),
        Some(link) => return Ok(link),
    }))
}

impl Firewall {
    pub fn remove_when_device_is_gone(self) -> io::Result<()> {
        while links::all()?.iter().any(|link| link.index == self.link.index) {
            self.changes.next()?;
        }
        // If a new device has the same name, its own rules replace these, and must not be removed.
        if links::all()?.iter().all(|link| link.name != self.link.name) {
            self.families.iter().try_for_each(|&family| self.routing_rule().remove(family))?;
            nft::remove(&self.table())?;
        }
        Ok(())
    }

    /// For inbound connections, and for refused packets.
    fn log_groups(&self) -> [u16; 2] {
        [0, 1].map(|last| (self.link.index as u16) << 1 | last | 1 << 15)
    }

    /// Also matches the device. If it matched only the mark, `src_valid_mark` would make the kernel
    /// treat the guest's address as spoofed.
    fn routing_rule(&self) -> routes::RoutingRule<'_> {
        routes::RoutingRule { from: &self.link.name, mark: Some(DIVERTED), priority: 1 }
    }

    pub fn gate(&self) -> InboundGate {
        let (index, [group, _]) = (self.link.index, self.log_groups());
        InboundGate::new(move |mark| {
            let from_guest = vec![
                accept_other_devices(MetaKeys::Iif, index),
                gate::pass(mark),
                vec![Step::Accept],
            ];
            let to_guest = [
                vec![accept_other_devices(MetaKeys::Oif, index), gate::pass(mark)],
                gate::admit(mark, group),
                // Protocols other than TCP and UDP can reach the guest, but its replies are
                // blocked.
                vec![
                    vec![tcp(), Step::Accept],
                    vec![is_original(), gate::set_pass_tag(), Step::Accept],
                    vec![Step::Accept],
                ],
            ];
            vec![
                Chain::new("prerouting", libc::NF_INET_PRE_ROUTING, gate::PRIORITY, from_guest),
                Chain::new(
                    "postrouting",
                    libc::NF_INET_POST_ROUTING,
                    gate::PRIORITY,
                    to_guest.concat(),
                ),
            ]
        })
    }

    fn table(&self) -> Table {
        let accept_other_devices = |key| accept_other_devices(key, self.link.index);
        let divert = || Step::SetMeta(MetaKeys::Mark, DIVERTED);
        let prerouting = [
            vec![
                accept_other_devices(MetaKeys::Iif),
                gate::consume_pass_tag(&[Step::Accept]),
                vec![gate::is_inbound(), tcp(), Step::Reset],
                vec![gate::is_inbound(), Step::Drop],
            ],
            capture(self.families, &[tcp(), divert()], LISTENER_PORT),
            capture(self.families, &[udp(), to_dns(), divert()], DNS_PORT),
            vec![
                icmpv6_types(NEIGHBOURS.0, NEIGHBOURS.1, &[]),
                vec![Step::Log(self.log_groups()[1]), Step::Reject],
            ],
        ]
        .concat();
        let forward =
            vec![accept_other_devices(MetaKeys::Iif), vec![gate::is_inbound(), Step::Accept]];
        let postrouting = vec![
            accept_other_devices(MetaKeys::Oif),
            gate::consume_pass_tag(&[Step::Accept]),
            gate::for_resets(&[Step::Accept]),
            vec![gate::is_inbound(), Step::Drop],
            vec![is_original(), Step::Drop],
            vec![Step::Accept],
        ];
        let chains = vec![
            Chain::new("prerouting", libc::NF_INET_PRE_ROUTING, MANGLE, prerouting),
            Chain::new("forward", libc::NF_INET_FORWARD, MANGLE, forward),
            Chain::new("postrouting", libc::NF_INET_POST_ROUTING, MANGLE, postrouting),
        ];
        Table::inet(&format!("{}-{}", nft::NAME, self.link.name), chains)
    }
}

/// Accepts packets that do not use the device with this `index`.
fn accept_other_devices(key: MetaKeys, index: u32) -> Rule {
    vec![Step::Compare(Field::Meta(key), CmpOps::Neq, index.to_ne_bytes().into()), Step::Accept]
}
