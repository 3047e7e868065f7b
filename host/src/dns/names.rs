//! Which name each synthetic address stands for.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use outbound_policy::Host;
use parking_lot::Mutex;

/// A name's addresses are these plus its slot.
const IPV4_BASE: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const IPV6_BASE: Ipv6Addr = Ipv6Addr::new(0xfd6f, 0x7574, 0x626f, 0, 0, 0, 1, 1);
/// Past this many names the oldest gives up its slot. That is harmless, as requests name their own
/// hosts: the map only serves those that do not, and messages.
const CAPACITY: usize = 8192;

#[derive(Default)]
pub struct Names(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    by_name: HashMap<Host, usize>,
    names: Vec<Host>,
    next: usize,
    has_changed: bool,
}

/// The map as it is stored.
#[derive(Default, serde::Deserialize, serde::Serialize)]
pub struct SavedNames {
    /// By slot.
    names: Vec<String>,
    next: usize,
}

impl Names {
    pub(super) fn addresses_of(&self, name: Host) -> (Ipv4Addr, Ipv6Addr) {
        let Slots { by_name, names, next, has_changed } = &mut *self.0.lock();
        let slot = by_name.get(&name).copied().unwrap_or_else(|| {
            let slot = std::mem::replace(next, (*next + 1) % CAPACITY);
            match names.get_mut(slot) {
                Some(oldest) => drop(by_name.remove(&std::mem::replace(oldest, name.clone()))),
                None => names.push(name.clone()),
            }
            by_name.insert(name, slot);
            *has_changed = true;
            slot
        });
        ((IPV4_BASE.to_bits() + slot as u32).into(), (IPV6_BASE.to_bits() + slot as u128).into())
    }

    /// The map, if it has changed since this was last called.
    pub fn take_changes(&self) -> Option<SavedNames> {
        let Slots { names, next, has_changed, .. } = &mut *self.0.lock();
        std::mem::take(has_changed)
            .then(|| SavedNames { names: names.iter().map(Host::to_string).collect(), next: *next })
    }

    pub fn mark_changed(&self) {
        self.0.lock().has_changed = true;
    }

    pub fn restore(&self, saved: SavedNames) {
        let names: Vec<Host> =
            saved.names.iter().map_while(|name| name.parse().ok()).take(CAPACITY).collect();
        let by_name = names.iter().cloned().zip(0..).collect();
        *self.0.lock() = Slots {
            by_name,
            next: saved.next.min(names.len()) % CAPACITY,
            names,
            has_changed: false,
        };
    }

    /// The name that `host` was handed out for, if it is a synthetic address; else `host` itself.
    pub fn behind(&self, host: Host) -> Host {
        let slot = host.ip().and_then(slot_of);
        slot.and_then(|slot| self.0.lock().names.get(slot).cloned()).unwrap_or(host)
    }
}

pub fn is_synthetic(ip: IpAddr) -> bool {
    slot_of(ip).is_some()
}

fn slot_of(ip: IpAddr) -> Option<usize> {
    let slot = match ip {
        IpAddr::V4(ip) => ip.to_bits().checked_sub(IPV4_BASE.to_bits())?.into(),
        IpAddr::V6(ip) => ip.to_bits().checked_sub(IPV6_BASE.to_bits())?,
    };
    usize::try_from(slot).ok().filter(|slot| *slot < CAPACITY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_names_take_bounded_room_and_never_share_an_address() {
        let names = Names::default();
        let host = |number: usize| format!("n{number}.test").parse::<Host>().unwrap();
        for number in 0..2 * CAPACITY + 5 {
            let (v4, v6) = names.addresses_of(host(number));
            assert_eq!(names.addresses_of(host(number)), (v4, v6));
            assert_eq!(names.behind(IpAddr::V4(v4).into()), host(number));
            assert_eq!(names.behind(IpAddr::V6(v6).into()), host(number));
        }
        assert_eq!(names.0.lock().by_name.len(), CAPACITY);
        let real: Host = "203.0.113.5".parse().unwrap();
        assert_eq!(names.behind(real.clone()), real);
    }
}
