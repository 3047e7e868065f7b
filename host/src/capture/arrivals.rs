//! Learns of the inbound connections that the kernel lets in, from the log of their first packets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use netlink_bindings::utils::{find_attr, push_header};
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::nft;
use crate::container::Container;
use crate::dispatch::Arrival;
use crate::log::{self, Level};

/// Netlink's own header, and that of netfilter.
const HEADERS: usize = 20;
/// Of each packet: enough for its addresses and ports.
const COPIED: u32 = 64;

/// A socket that gets what the rules log to `group`.
pub(super) fn open(group: u16) -> io::Result<OwnedFd> {
    let socket = nft::socket()?;
    let mut message = vec![0; HEADERS];
    let mode = [&COPIED.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0, 0, 0]].concat();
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

pub(super) async fn record(container: Arc<Container>, socket: AsyncFd<OwnedFd>) {
    let mut message = [0_u8; 1024];
    loop {
        let receive =
            |socket: &OwnedFd| Ok(rustix::net::recv(socket, &mut message, RecvFlags::DONTWAIT)?.0);
        match socket.async_io(Interest::READABLE, receive).await {
            Ok(0) => return,
            Ok(length) => {
                let packet = message[..length]
                    .get(HEADERS..)
                    .and_then(|attributes| find_attr(attributes, libc::NFULA_PAYLOAD as u16));
                if let Some(arrival) = packet.and_then(parse) {
                    let _ = container.note_arrival(arrival).await;
                }
            }
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                log::about(
                    &container.id,
                    Level::Warn,
                    "inbound connections came faster than they could be recorded",
                );
            }
            Err(_) => return,
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Behind an extension header of IPv6, the ports are given as 0.
fn parse(packet: &[u8]) -> Option<Arrival> {
    let (from, protocol, rest) = match packet.first()? {
        first @ 0x40..=0x4f => (
            IpAddr::from(*packet.get(12..)?.first_chunk::<4>()?),
            packet[9],
            usize::from(first & 15) * 4,
        ),
        _ => (IpAddr::from(*packet.get(8..)?.first_chunk::<16>()?), packet[6], 40),
    };
    let protocol = match protocol.into() {
        libc::IPPROTO_TCP => Some("tcp"),
        libc::IPPROTO_UDP => Some("udp"),
        _ => None,
    };
    let port = |at: usize| {
        protocol
            .and(packet.get(rest + at..))
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |port| u16::from_be_bytes(*port))
    };
    Some(Arrival {
        protocol: protocol.unwrap_or("ip"),
        from: SocketAddr::new(from, port(0)),
        port: port(2),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_gives_its_sender_and_port_however_short_it_is_cut() {
        let ports = [0x30, 0x39, 0, 80];
        let v4 =
            [&[0x46, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0, 192, 0, 2, 7][..], &[0; 8], &ports].concat();
        let v6 =
            [&[0x60, 0, 0, 0, 0, 0, 17, 64, 0x20, 1, 0xd, 0xb8][..], &[0; 28], &ports].concat();
        for (packet, expected) in
            [(v4, "tcp 192.0.2.7:12345 80"), (v6, "udp [2001:db8::]:12345 80")]
        {
            let Arrival { protocol, from, port } = parse(&packet).unwrap();
            assert_eq!(format!("{protocol} {from} {port}"), expected);
            for length in 0..packet.len() {
                assert!(parse(&packet[..length]).is_none_or(|arrival| arrival.port == 0));
            }
        }
    }
}
