//! The capabilities that init keeps, and that the command loses.

use std::io;

use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// The capabilities that a command keeps if it runs as root. As in a container, they cover files
/// and users, but not the network, mounts or other processes' memory. Other users keep none.
const KEPT_BY_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// Preserves the capabilities of a new user namespace across `exec`.
pub fn keep_across_exec() -> io::Result<()> {
    let sets = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { inheritable: sets.permitted, ..sets })?;
    each(sets.permitted).try_for_each(|capability| {
        Ok(thread::configure_capability_in_ambient_set(capability, true)?)
    })
}

/// Called between `fork` and `exec`. No program can regain the capabilities that are dropped here.
pub fn drop_for_command() -> io::Result<()> {
    let sets = thread::capabilities(None)?;
    each(sets.permitted.difference(KEPT_BY_ROOT))
        .try_for_each(thread::remove_capability_from_bounding_set)?;
    let kept =
        if rustix::process::geteuid().is_root() { KEPT_BY_ROOT } else { CapabilitySet::empty() };
    // Clearing the inheritable set also clears the ambient set.
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

fn each(set: CapabilitySet) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS)
        .map(|bit| CapabilitySet::from_bits_retain(1 << bit))
        .filter(move |&one| set.contains(one))
}
