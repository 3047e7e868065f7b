//! Records what the kernel decides alone, from the netfilter log: inbound connections, and refused packets.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use netlink_bindings::utils::find_attr;
use outbound_message::Code;
use outbound_policy::Destination;
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracing::warn;

use crate::container::Container;
use crate::dispatch::InboundConnection;

/// The length of the netlink header and the netfilter header together.
const HEADERS: usize = 20;
/// How many refused flows are remembered, so that a client's repeated packets get one entry.
const RECENT_FLOWS: usize = 32;
/// The type of an echo request in ICMP and in ICMPv6.
const ECHO_REQUESTS: [(i32, u8); 2] = [(libc::IPPROTO_ICMP, 8), (libc::IPPROTO_ICMPV6, 128)];

pub(super) struct PacketLog {
    container: Arc<Container>,
    socket: AsyncFd<OwnedFd>,
}

/// The ports are 0 unless the protocol is TCP or UDP, and follows the IP header directly.
#[derive(Clone, Copy, PartialEq)]
struct Flow {
    protocol: &'static str,
    from: SocketAddr,
    to: SocketAddr,
    is_ping: bool,
}

impl PacketLog {
    pub fn new(container: Arc<Container>, socket: OwnedFd) -> io::Result<Self> {
        // SAFETY: the `OwnedFd` keeps the descriptor open, and is never replaced.
        let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
        Ok(Self { container, socket })
    }

    pub async fn record_inbound(self) {
        while let Some(Flow { protocol, from, to, .. }) = self.next().await {
            let _ = self
                .container
                .record_inbound(InboundConnection { protocol, from, port: to.port() })
                .await;
        }
    }

    /// Leaves out multicast and other ICMP, which a guest's kernel sends by itself.
    pub async fn record_refused(self) {
        let (container, mut recent) = (&self.container, VecDeque::new());
        while let Some(flow) = self.next().await {
            let (scheme, why) = match flow.protocol {
                _ if flow.to.ip().is_multicast() || recent.contains(&flow) => continue,
                "udp" => ("udp", "UDP cannot leave this container, except for DNS; use TCP"),
                _ if flow.is_ping => {
                    ("icmp", "a ping cannot leave this container; test with an HTTP request")
                }
                _ => continue,
            };
            recent.truncate(RECENT_FLOWS - 1);
            recent.push_front(flow);
            let destination = Destination {
                host: container.names.behind(flow.to.ip().into()),
                port: flow.to.port(),
            };
            container
                .record_refusal(
                    container.next_request_id(),
                    scheme,
                    &destination,
                    &Code::NotTcp.because(why),
                )
                .await;
        }
    }

    async fn next(&self) -> Option<Flow> {
        let mut message = [0_u8; 1024];
        loop {
            tokio::task::coop::consume_budget().await;
            let receive = |socket: &OwnedFd| {
                Ok(rustix::net::recv(socket, &mut message, RecvFlags::DONTWAIT)?.0)
            };
            match self.socket.async_io(Interest::READABLE, receive).await {
                Ok(length @ 1..) => {
                    let packet = message[..length]
                        .get(HEADERS..)
                        .and_then(|attributes| find_attr(attributes, libc::NFULA_PAYLOAD as u16));
                    if let Some(flow) = packet.and_then(parse) {
                        return Some(flow);
                    }
                }
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    warn!(container = %self.container.id, "packets came faster than they could be recorded");
                }
                _ => return None,
            }
        }
    }
}

fn parse(packet: &[u8]) -> Option<Flow> {
    fn addresses<const N: usize>(bytes: Option<&[u8]>) -> Option<[IpAddr; 2]>
    where
        IpAddr: From<[u8; N]>,
    {
        let (from, rest) = bytes?.split_first_chunk::<N>()?;
        Some([*from, *rest.first_chunk()?].map(IpAddr::from))
    }
    let ([from, to], number, rest) = match packet.first()? {
        first @ 0x40..=0x4f => {
            (addresses::<4>(packet.get(12..))?, packet[9], usize::from(first & 15) * 4)
        }
        _ => (addresses::<16>(packet.get(8..))?, packet[6], 40),
    };
    let protocol = match number.into() {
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
    Some(Flow {
        protocol: protocol.unwrap_or("ip"),
        from: SocketAddr::new(from, port(0)),
        to: SocketAddr::new(to, port(2)),
        is_ping: packet
            .get(rest)
            .is_some_and(|kind| ECHO_REQUESTS.contains(&(number.into(), *kind))),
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
            [(v4, "tcp 192.0.2.7:12345 0.0.0.0:80"), (v6, "udp [2001:db8::]:12345 [::]:80")]
        {
            let Flow { protocol, from, to, .. } = parse(&packet).unwrap();
            assert_eq!(format!("{protocol} {from} {to}"), expected);
            for length in 0..packet.len() {
                assert!(parse(&packet[..length]).is_none_or(|flow| flow.to.port() == 0));
            }
        }
    }
}
