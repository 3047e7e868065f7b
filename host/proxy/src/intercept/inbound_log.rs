//! Records the inbound connections that the kernel lets in, from the netfilter log of their first packets.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use netlink_bindings::utils::find_attr;
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracing::warn;

use crate::container::Container;
use crate::dispatch::InboundConnection;

/// The length of the netlink header and the netfilter header together.
const HEADERS: usize = 20;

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
                if let Some(inbound_connection) = packet.and_then(parse) {
                    let _ = container.record_inbound(inbound_connection).await;
                }
            }
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                warn!(container = %container.id, "inbound connections came faster than they could be recorded");
            }
            Err(_) => return,
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Reports the ports as 0 if the packet has an IPv6 extension header.
fn parse(packet: &[u8]) -> Option<InboundConnection> {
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
    Some(InboundConnection {
        protocol: protocol.unwrap_or("ip"),
        from: SocketAddr::new(from, port(0)),
        port: port(2),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_parsed_and_a_truncated_one_does_not_panic() {
        let ports = [0x30, 0x39, 0, 80];
        let v4 =
            [&[0x46, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0, 192, 0, 2, 7][..], &[0; 8], &ports].concat();
        let v6 =
            [&[0x60, 0, 0, 0, 0, 0, 17, 64, 0x20, 1, 0xd, 0xb8][..], &[0; 28], &ports].concat();
        for (packet, expected) in
            [(v4, "tcp 192.0.2.7:12345 80"), (v6, "udp [2001:db8::]:12345 80")]
        {
            let InboundConnection { protocol, from, port } = parse(&packet).unwrap();
            assert_eq!(format!("{protocol} {from} {port}"), expected);
            for length in 0..packet.len() {
                assert!(
                    parse(&packet[..length])
                        .is_none_or(|inbound_connection| inbound_connection.port == 0)
                );
            }
        }
    }
}
