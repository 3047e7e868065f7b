//! The rules that let inbound connections through a real interface or a tap.
//!
//! They are in a table of their own, which belongs to the netlink socket that made it: the kernel removes the
//! table when that socket is closed. The sidecar makes it on request and hands the socket to the server. So the
//! server stops all inbound traffic by closing a descriptor, or by dying, with no help from the sidecar.
//!
//! One table cannot overrule another's drop. So this one puts a ticket on each packet that may pass, and the
//! permanent rules stop those without. Each opening marks its connections differently, so those of an
//! earlier one stay ended.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use netlink_bindings::nftables::{CtKeys, MetaKeys};

use super::nft::{self, Chain, MANGLE, Table};
use super::steps::{Field, Rule, Step, is, is_original, meta, tcp, tcp_flags, udp};
use crate::random;

/// Just before the permanent rules.
pub(super) const PRIORITY: i32 = MANGLE - 1;
/// A packet's priority, for the short way from one table to the other.
const TICKET: u32 = 0x6f62_0004;
/// How the mark of an inbound connection starts. The rest is the number of the opening, which is odd.
const INBOUND: [u8; 2] = [0x6f, 0xb7];
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

pub struct Gate {
    /// For the mark of an opening.
    chains: Box<dyn Fn(u32) -> Vec<Chain> + Send + Sync>,
    opening: AtomicU16,
}

impl Gate {
    pub(super) fn new(chains: impl Fn(u32) -> Vec<Chain> + Send + Sync + 'static) -> Self {
        Self { chains: Box::new(chains), opening: (u16::from_ne_bytes(random::bytes()) | 1).into() }
    }

    /// In the calling thread's namespace, for as long as the result is open.
    pub(super) fn open(&self) -> io::Result<OwnedFd> {
        let name = format!("{}-inbound-{}", nft::NAME, random::hex::<4>());
        let mark = mark_of(self.opening.fetch_add(2, Relaxed));
        nft::install_owned(&Table::inet(&name, (self.chains)(mark)))
    }
}

fn mark_of(opening: u16) -> u32 {
    let [high, low] = opening.to_be_bytes();
    u32::from_ne_bytes([INBOUND[0], INBOUND[1], high, low])
}

/// Gives a ticket to the packets of this opening's connections.
pub(super) fn pass(mark: u32) -> Rule {
    vec![is(Field::Connection(CtKeys::Mark), mark.to_ne_bytes()), give_ticket(), Step::Accept]
}

/// Lets new connections in, and logs the first packet of each to `group`. A TCP connection that is older
/// than the opening has none, whichever side speaks next.
pub(super) fn admit(mark: u32, group: u16) -> Vec<Rule> {
    let rest =
        [is_original(), Step::MarkConnection(mark), Step::Log(group), give_ticket(), Step::Accept];
    vec![[&[tcp(), tcp_flags(SYN | ACK, SYN)][..], &rest].concat(), [&[udp()][..], &rest].concat()]
}

pub(super) fn give_ticket() -> Step {
    Step::SetMeta(MetaKeys::Priority, TICKET)
}

/// A rule that takes a packet's ticket, and then does `rest`.
pub(super) fn take_ticket(rest: &[Step]) -> Rule {
    [&[meta(MetaKeys::Priority, TICKET), Step::SetMeta(MetaKeys::Priority, 0)], rest].concat()
}

/// Of any opening.
pub(super) fn is_inbound() -> Step {
    is(Field::Connection(CtKeys::Mark), INBOUND)
}

/// Marks a connection as inbound, and as that of no opening.
pub(super) fn mark_ended() -> Step {
    Step::MarkConnection(mark_of(0))
}

/// A rule for the resets with which inbound connections are ended.
pub(super) fn for_resets(rest: &[Step]) -> Rule {
    [&[is_inbound(), tcp(), tcp_flags(RST, RST)], rest].concat()
}
