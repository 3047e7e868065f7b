//! The rules that let inbound connections through a real interface or a tap device.
//!
//! These rules are in a separate table, owned by the netlink socket that created it. The kernel
//! removes the table when that socket is closed. The sidecar creates the table on request and
//! passes the socket to the server. The server can therefore stop all inbound traffic by closing a
//! descriptor, or by dying, with no help from the sidecar.
//!
//! In nftables, an accept in one table cannot override a drop in another. So this table tags each
//! packet that may pass, and the permanent rules block untagged packets. Each time the gate opens,
//! it uses a new connection mark, so that connections from an earlier opening stay blocked.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use netlink_bindings::nftables::{CtKeys, MetaKeys};
use outbound_common::random;

use super::nft::{self, Chain, MANGLE, Table};
use super::steps::{Field, Rule, Step, is, is_original, meta, tcp, tcp_flags, udp};

/// The gate's chains run just before the permanent rules.
pub(super) const PRIORITY: i32 = MANGLE - 1;
/// The tag for a packet that may pass. It is stored as the packet's priority, and only from the
/// gate's table to the permanent one.
const PASS_TAG: u32 = 0x6f62_0004;
/// The first two bytes of an inbound connection's mark. The other two are the gate's generation,
/// which is always odd.
const INBOUND: [u8; 2] = [0x6f, 0xb7];
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

pub struct InboundGate {
    /// Builds the chains for a connection mark.
    chains: Box<dyn Fn(u32) -> Vec<Chain> + Send + Sync>,
    generation: AtomicU16,
}

impl InboundGate {
    pub(super) fn new(chains: impl Fn(u32) -> Vec<Chain> + Send + Sync + 'static) -> Self {
        Self {
            chains: Box::new(chains),
            generation: (u16::from_ne_bytes(random::bytes()) | 1).into(),
        }
    }

    /// Opens the gate in the calling thread's namespace, until the returned descriptor is closed.
    pub(super) fn open(&self) -> io::Result<OwnedFd> {
        let name = format!("{}-inbound-{}", nft::NAME, random::hex::<4>());
        let mark = mark_for_generation(self.generation.fetch_add(2, Relaxed));
        nft::install_owned(&Table::inet(&name, (self.chains)(mark)))
    }
}

fn mark_for_generation(generation: u16) -> u32 {
    let [high, low] = generation.to_be_bytes();
    u32::from_ne_bytes([INBOUND[0], INBOUND[1], high, low])
}

/// Tags the packets of connections that were admitted with `mark`.
pub(super) fn pass(mark: u32) -> Rule {
    vec![is(Field::Connection(CtKeys::Mark), mark.to_ne_bytes()), set_pass_tag(), Step::Accept]
}

/// Admits new connections, and logs the first packet of each to `group`. TCP must start with a SYN,
/// so a connection from before the gate opened is not admitted, whichever side sends next.
pub(super) fn admit(mark: u32, group: u16) -> Vec<Rule> {
    let rest =
        [is_original(), Step::MarkConnection(mark), Step::Log(group), set_pass_tag(), Step::Accept];
    vec![[&[tcp(), tcp_flags(SYN | ACK, SYN)][..], &rest].concat(), [&[udp()][..], &rest].concat()]
}

pub(super) fn set_pass_tag() -> Step {
    Step::SetMeta(MetaKeys::Priority, PASS_TAG)
}

/// A rule that matches a tagged packet, clears the tag, and then runs `rest`.
pub(super) fn consume_pass_tag(rest: &[Step]) -> Rule {
    [&[meta(MetaKeys::Priority, PASS_TAG), Step::SetMeta(MetaKeys::Priority, 0)], rest].concat()
}

/// Matches an inbound connection of any generation.
pub(super) fn is_inbound() -> Step {
    is(Field::Connection(CtKeys::Mark), INBOUND)
}

/// Marks a connection as inbound with generation 0, which no gate ever accepts.
pub(super) fn mark_ended() -> Step {
    Step::MarkConnection(mark_for_generation(0))
}

/// A rule that matches the TCP resets that end inbound connections, and then runs `rest`.
pub(super) fn for_resets(rest: &[Step]) -> Rule {
    [&[is_inbound(), tcp(), tcp_flags(RST, RST)], rest].concat()
}
