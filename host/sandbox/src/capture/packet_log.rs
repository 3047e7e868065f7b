//! Opens a netlink socket to which the rules log packets: the first of each inbound connection, or
//! those that they refuse.

use std::io;
use std::os::fd::OwnedFd;

use netlink_bindings::utils::push_header;

use super::nft;

/// The length of the netlink header plus the netfilter header.
const HEADERS_LENGTH: usize = 20;
/// How many bytes of each packet are logged: enough for its addresses and ports.
const COPIED_BYTES: u32 = 64;

/// Opens a socket that receives the packets that the rules log to `group`.
pub(super) fn open(group: u16) -> io::Result<OwnedFd> {
    let socket = nft::socket()?;
    let mut message = vec![0; HEADERS_LENGTH];
    let mode =
        [&COPIED_BYTES.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0, 0, 0]].concat();
    for (kind, length, value) in [
        (libc::NFULA_CFG_CMD, 1, &[libc::NFULNL_CFG_CMD_BIND as u8, 0, 0, 0][..]),
        (libc::NFULA_CFG_MODE, 6, &mode),
    ] {
        push_header(&mut message, kind as u16, length);
        message.extend(value);
    }
    let (length, kind) =
        (message.len() as u32, (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16);
    message[0..4].copy_from_slice(&length.to_ne_bytes());
    message[4..6].copy_from_slice(&kind.to_ne_bytes());
    message[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes());
    message[18..20].copy_from_slice(&group.to_be_bytes());
    nft::request(&socket, &message).map(|()| socket)
}
