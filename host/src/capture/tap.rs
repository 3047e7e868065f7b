//! The tap device of a virtual machine. The rules are about that device alone, so its namespace may
//! hold others, and may be the machine's own.

use std::io;

use netlink_bindings::nftables::{CmpOps, MetaKeys};

use super::gate::{self, Gate};
use super::links::{self, Link};
use super::nft::{self, Chain, MANGLE, Table};
use super::steps::{Field, Rule, Step, capture, icmpv6_types, is_original, tcp, to_dns, udp};
use super::{
    CaptureError, DIVERTED, DNS_PORT, Family, LISTENER_PORT, Listeners, Role, arrivals, routes,
};

/// The types of ICMPv6 that do the work of ARP.
const NEIGHBOURS: (u8, u8) = (135, 136);

/// The rules that are in place. They stay when this is dropped, so the guest then has no network.
pub struct Firewall {
    link: Link,
    families: &'static [Family],
    changes: links::Changes,
}

/// Captures what arrives from the device `name` of the calling thread's network namespace.
pub fn install(name: &str) -> Result<(Listeners, Firewall), CaptureError> {
    let changes = links::Changes::follow().map_err(CaptureError::Routes)?;
    let link = find(name)?;
    let families = Family::all_with(|family| routes::make_all_local(family, routes::TABLE, None))?;
    let mut listeners = Listeners::open(families, Some(name))?;
    let firewall = Firewall { link, families, changes };
    nft::check_available().map_err(CaptureError::NoNftables)?;
    listeners.add(
        Role::Arrivals,
        arrivals::open(firewall.log_group()).map_err(CaptureError::NoFirewall)?,
    );
    nft::install(&[firewall.table()]).map_err(CaptureError::NoFirewall)?;
    families
        .iter()
        .try_for_each(|&family| firewall.detour().add(family))
        .map_err(CaptureError::Routes)?;
    Ok((listeners, firewall))
}

fn find(name: &str) -> Result<Link, CaptureError> {
    let link =
        links::all().map_err(CaptureError::Routes)?.into_iter().find(|link| link.name == name);
    Err(CaptureError::Interface(match link {
        None => format!("there is no interface {name} in that network namespace"),
        Some(link) if !link.is_tap() => format!(
            "{name} is no tap device, and all that arrives from it would be cut off; name the guest's tap"
        ),
        Some(link) if link.is_enslaved => format!(
            "{name} is a port of a bridge, which would carry the guest's frames past the rules; take it out with `ip link set {name} nomaster`"
        ),
        Some(link) => return Ok(link),
    }))
}

impl Firewall {
    /// Waits until the device is gone, and takes its rules away.
    pub fn outlive(self) -> io::Result<()> {
        while links::all()?.iter().any(|link| link.index == self.link.index) {
            self.changes.next()?;
        }
        // A new device of that name has, or will have, rules of its own in their place.
        if links::all()?.iter().all(|link| link.name != self.link.name) {
            self.families.iter().try_for_each(|&family| self.detour().remove(family))?;
            nft::remove(&self.table())?;
        }
        Ok(())
    }

    fn log_group(&self) -> u16 {
        self.link.index as u16 | 1 << 15
    }

    /// With the mark alone, `src_valid_mark` would have the kernel take the guest's address for a forged one.
    fn detour(&self) -> routes::Detour<'_> {
        routes::Detour { from: &self.link.name, mark: Some(DIVERTED), priority: 1 }
    }

    pub fn gate(&self) -> Gate {
        let (index, group) = (self.link.index, self.log_group());
        Gate::new(move |mark| {
            let from_guest =
                vec![elsewhere(MetaKeys::Iif, index), gate::pass(mark), vec![Step::Accept]];
            let to_guest = [
                vec![elsewhere(MetaKeys::Oif, index), gate::pass(mark)],
                gate::admit(mark, group),
                // Other protocols can reach the guest, which cannot answer them.
                vec![
                    vec![tcp(), Step::Accept],
                    vec![is_original(), gate::give_ticket(), Step::Accept],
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
        let elsewhere = |key| elsewhere(key, self.link.index);
        let divert = || Step::SetMeta(MetaKeys::Mark, DIVERTED);
        let prerouting = [
            vec![
                elsewhere(MetaKeys::Iif),
                gate::take_ticket(&[Step::Accept]),
                vec![gate::is_inbound(), tcp(), Step::Reset],
                vec![gate::is_inbound(), Step::Drop],
            ],
            capture(self.families, &[tcp(), divert()], LISTENER_PORT),
            capture(self.families, &[udp(), to_dns(), divert()], DNS_PORT),
            vec![icmpv6_types(NEIGHBOURS.0, NEIGHBOURS.1, &[]), vec![Step::Reject]],
        ]
        .concat();
        let forward = vec![elsewhere(MetaKeys::Iif), vec![gate::is_inbound(), Step::Accept]];
        let postrouting = vec![
            elsewhere(MetaKeys::Oif),
            gate::take_ticket(&[Step::Accept]),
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

/// Leaves alone what does not use the device of this `index`.
fn elsewhere(key: MetaKeys, index: u32) -> Rule {
    vec![Step::Compare(Field::Meta(key), CmpOps::Neq, index.to_ne_bytes().into()), Step::Accept]
}
