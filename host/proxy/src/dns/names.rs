//! Maps synthetic addresses to names.
//!
//! A client may cache an address indefinitely, so a slot is never reused for another name. An address is returned only
//! after the stored map has its name, or at least marks its slot as used.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use outbound_policy::Host;
use outbound_policy::config::{SYNTHETIC_SLOTS as CAPACITY, SyntheticRanges};
use outbound_store::SavedNames;
use parking_lot::Mutex;

/// Slots from here on are reserved for tunnels and peers, whose connections are identified only by address.
const FOR_ANY_NAME: usize = CAPACITY / 2;
/// The fallback slot for names that have none of their own. HTTP and TLS still work, because they name their host.
pub(crate) const SHARED: usize = CAPACITY;
/// This many names, plus this many names of tunnels and peers, are each stored before they are answered. After that,
/// slots are reserved in batches, because each write stores the entire map.
const STORED_SINGLY: usize = 256;

#[derive(Default)]
pub struct Names(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    ranges: SyntheticRanges,
    by_name: HashMap<Host, usize>,
    /// `None` for a slot whose name was lost in a crash before it was stored.
    names: Vec<Option<Host>>,
    /// The stored map marks the slots below this index as used.
    reserved: usize,
    /// How many names of tunnels and peers have been added.
    direct: usize,
    has_changed: bool,
}

impl Names {
    pub(crate) fn new(ranges: SyntheticRanges) -> Self {
        Self(Slots { ranges, ..Slots::default() }.into())
    }

    pub(crate) fn addresses_of(&self, slot: usize) -> (Ipv4Addr, Ipv6Addr) {
        self.0.lock().ranges.addresses_of(slot)
    }

    /// `is_direct` is true if the name belongs to a tunnel or a peer.
    pub(crate) fn slot_for(&self, name: Host, is_direct: bool) -> usize {
        let Slots { by_name, names, reserved, direct, has_changed, .. } = &mut *self.0.lock();
        if let Some(&slot) = by_name.get(&name) {
            return slot;
        }
        let slot = names.len();
        if slot >= if is_direct { CAPACITY } else { FOR_ANY_NAME } {
            return SHARED;
        }
        names.push(Some(name.clone()));
        by_name.insert(name, slot);
        *has_changed = true;
        if is_direct && *direct < STORED_SINGLY {
            (*direct, *reserved) = (*direct + 1, slot.min(*reserved));
        }
        slot
    }

    /// Whether the slot's address can be handed out without storing the map first.
    pub(crate) fn is_reserved(&self, slot: usize) -> bool {
        slot == SHARED || slot < self.0.lock().reserved
    }

    /// Whether the map differs from the stored one.
    pub fn has_changes(&self) -> bool {
        let slots = self.0.lock();
        slots.has_changed || slots.reserved != slots.names.len()
    }

    /// Returns the map if it has changed. With `reserves`, the map also marks spare slots as used. Each call must be
    /// followed by [`note_stored`](Self::note_stored) before the next.
    pub fn take_changes(&self, reserves: bool) -> Option<SavedNames> {
        if !self.has_changes() {
            return None;
        }
        let Slots { ranges, names, reserved, has_changed, .. } = &mut *self.0.lock();
        *has_changed = false;
        let spare = if reserves && names.len() > STORED_SINGLY { names.len() / 16 } else { 0 };
        let next = CAPACITY.min(names.len() + spare);
        *reserved = next.min(*reserved);
        let text = |name: &Option<Host>| name.as_ref().map(Host::to_string).unwrap_or_default();
        Some(SavedNames { names: names.iter().map(text).collect(), next, ranges: *ranges })
    }

    pub fn note_stored(&self, saved: &SavedNames, is_stored: bool) {
        let mut slots = self.0.lock();
        match is_stored {
            true => slots.reserved = saved.next,
            false => slots.has_changed = true,
        }
    }

    pub fn restore(&self, saved: SavedNames) {
        let mut names: Vec<Option<Host>> =
            saved.names.iter().map(|name| name.parse().ok()).collect();
        names.resize(names.len().max(saved.next).min(CAPACITY), None);
        let by_name =
            names.iter().zip(0..).filter_map(|(name, slot)| Some((name.clone()?, slot))).collect();
        if !names.is_empty() {
            let (ranges, reserved) = (saved.ranges, names.len());
            *self.0.lock() = Slots { ranges, by_name, reserved, names, ..Slots::default() };
        }
    }

    /// The name behind `host` if it is a synthetic address, or else `host` itself.
    pub fn behind(&self, host: Host) -> Host {
        self.slot_of(&host).and_then(|slot| self.0.lock().names.get(slot)?.clone()).unwrap_or(host)
    }

    /// Whether `host` is a synthetic address whose name is unknown: the shared address, or a slot lost in a crash.
    pub fn is_unnamed(&self, host: &Host) -> bool {
        self.slot_of(host)
            .is_some_and(|slot| slot == SHARED || self.0.lock().names.get(slot) == Some(&None))
    }

    fn slot_of(&self, host: &Host) -> Option<usize> {
        host.ip().and_then(|ip| self.0.lock().ranges.slot_of(ip))
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn addresses_of(slot: usize) -> (Ipv4Addr, Ipv6Addr) {
        SyntheticRanges::default().addresses_of(slot)
    }

    fn host(number: usize) -> Host {
        format!("n{number}.test").parse().unwrap()
    }

    fn address(slot: usize) -> Host {
        IpAddr::V4(addresses_of(slot).0).into()
    }

    fn restored(json: &str) -> Names {
        let names = Names::default();
        names.restore(serde_json::from_str(json).unwrap());
        names
    }

    /// Resolves a name as the DNS server does. Also returns whether that wrote to `disk`.
    fn resolve(names: &Names, name: Host, is_direct: bool, disk: &mut String) -> (usize, bool) {
        let slot = names.slot_for(name, is_direct);
        let writes = !names.is_reserved(slot);
        if writes {
            store(names, true, disk);
        }
        assert!(names.is_reserved(slot));
        (slot, writes)
    }

    fn store(names: &Names, reserves: bool, disk: &mut String) {
        let saved = names.take_changes(reserves).unwrap();
        *disk = serde_json::to_string(&saved).unwrap();
        names.note_stored(&saved, true);
    }

    #[test]
    fn many_names_need_bounded_memory_and_few_writes_and_change_no_address() {
        let (names, mut disk, mut writes) = (Names::default(), String::new(), 0);
        for number in 0..3 * CAPACITY {
            let (slot, wrote) = resolve(&names, host(number), false, &mut disk);
            assert_eq!(slot, if number < FOR_ANY_NAME { number } else { SHARED });
            writes += usize::from(wrote);
        }
        assert!(writes < 2 * STORED_SINGLY, "{writes}");
        let direct = (0..CAPACITY).map(|number| names.slot_for(host(CAPACITY + number), true));
        assert!(direct.eq((FOR_ANY_NAME..CAPACITY).chain([SHARED; FOR_ANY_NAME])));
        assert_eq!(names.0.lock().by_name.len(), CAPACITY);
        for slot in 0..FOR_ANY_NAME {
            assert_eq!(names.behind(address(slot)), host(slot));
            assert_eq!(names.behind(IpAddr::V6(addresses_of(slot).1).into()), host(slot));
        }
        assert!(names.is_unnamed(&address(SHARED)) && !names.is_unnamed(&address(0)));
        let real: Host = "203.0.113.5".parse().unwrap();
        assert_eq!(names.behind(real.clone()), real);
    }

    #[test]
    fn no_crash_gives_an_address_to_another_name_or_loses_that_of_a_tunnel() {
        let (mut names, mut disk, mut given) = (Names::default(), String::new(), Vec::new());
        for number in 0..1500 {
            let is_direct = number % 100 == 57;
            given.push((resolve(&names, host(number), is_direct, &mut disk).0, is_direct));
            if number % 53 == 0 || is_direct {
                names = restored(&disk);
            }
        }
        let mut lost = 0;
        for (number, &(slot, is_direct)) in given.iter().enumerate() {
            if names.is_unnamed(&address(slot)) {
                assert!(!is_direct && number >= STORED_SINGLY);
                lost += 1;
            } else {
                assert_eq!(names.behind(address(slot)), host(number));
            }
        }
        assert!(lost > 0);

        // A clean shutdown releases the spare slots.
        let (last, _) = resolve(&names, host(2000), true, &mut disk);
        store(&names, false, &mut disk);
        assert!(names.take_changes(false).is_none());
        assert_eq!(restored(&disk).slot_for(host(2001), false), last + 1);
    }

    #[test]
    fn new_ranges_apply_only_to_a_container_that_has_been_given_no_address() {
        let ranges = r#"{"ipv4Range": "11.255.0.0/16", "ipv6Range": "3f00::/48"}"#;
        let first_addresses = |saved: &str| {
            let names = Names::new(serde_json::from_str(ranges).unwrap());
            names.restore(serde_json::from_str(saved).unwrap());
            let (mut disk, addresses) = (String::new(), names.addresses_of(0));
            resolve(&names, host(1), false, &mut disk);
            assert_eq!(restored(&disk).addresses_of(0), addresses);
            format!("{addresses:?}")
        };
        assert_eq!(first_addresses(r#"{"names": [], "next": 0}"#), "(11.255.0.1, 3f00::1:1)");
        assert_eq!(
            first_addresses(r#"{"names": ["n0.test"], "next": 1}"#),
            "(198.19.0.1, fd6f:7574:626f::1:1)"
        );
    }

    #[test]
    fn a_failed_write_reserves_nothing() {
        let names = Names::default();
        let slot = names.slot_for(host(0), false);
        names.note_stored(&names.take_changes(true).unwrap(), false);
        assert!(!names.is_reserved(slot) && names.take_changes(false).is_some());
    }

    #[test]
    fn a_stored_map_that_reused_slots_is_restored_intact() {
        let names = restored(r#"{"names": ["n0.test", "n1.test", "n2.test"], "next": 1}"#);
        assert_eq!(names.slot_for(host(3), false), 3);
        assert!((0..4).all(|slot| names.behind(address(slot)) == host(slot)));
    }
}
