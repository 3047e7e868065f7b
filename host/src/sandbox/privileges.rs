//! What init may do, and what the command may not.

use std::collections::BTreeMap;
use std::io;

use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// What a command that runs as root keeps: power over files and users, as in a container, and none
/// over the network, mounts or other processes' memory. Any other user keeps nothing.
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

/// Lets the capabilities that came with a new user namespace outlive `exec`.
pub fn keep_across_exec() -> io::Result<()> {
    let sets = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { inheritable: sets.permitted, ..sets })?;
    each(sets.permitted).try_for_each(|capability| {
        Ok(thread::configure_capability_in_ambient_set(capability, true)?)
    })
}

/// Called between `fork` and `exec`. No program can win back what is dropped here.
pub fn drop_for_command() -> io::Result<()> {
    let sets = thread::capabilities(None)?;
    each(sets.permitted.difference(KEPT_BY_ROOT))
        .try_for_each(thread::remove_capability_from_bounding_set)?;
    let kept =
        if rustix::process::geteuid().is_root() { KEPT_BY_ROOT } else { CapabilitySet::empty() };
    // The ambient set empties with the inheritable one.
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Closes the ways out that no namespace covers: vsock, which reaches a hypervisor; io_uring, which
/// can open one unseen; and typing into the terminal, for the user's shell to run afterwards.
pub fn filter_system_calls() -> anyhow::Result<()> {
    let when = |argument, value: u64| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            value,
        )?])
    };
    let ioctls = vec![when(1, libc::TIOCSTI as _)?, when(1, libc::TIOCLINUX as _)?];
    let mut rules = BTreeMap::from([
        (libc::SYS_socket, vec![when(0, libc::AF_VSOCK as u64)?]),
        (libc::SYS_io_uring_setup, Vec::new()),
        (libc::SYS_ioctl, ioctls.clone()),
    ]);
    if cfg!(target_arch = "x86_64") {
        // The x32 interface passes for the same architecture, with other numbers.
        const X32: i64 = 0x4000_0000;
        const X32_IOCTL: i64 = 514;
        let twins: Vec<_> =
            rules.iter().map(|(number, rules)| (number | X32, rules.clone())).collect();
        rules.extend(twins.into_iter().chain([(X32_IOCTL | X32, ioctls)]));
    }
    let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refuse,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn each(set: CapabilitySet) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS)
        .map(|bit| CapabilitySet::from_bits_retain(1 << bit))
        .filter(move |&one| set.contains(one))
}
