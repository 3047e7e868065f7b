//! The sockets that are opened inside a namespace and handed to the host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::{DNS_PORT, Family};

const BACKLOG: i32 = 4096;

/// For each family, a TCP listener and a UDP socket for DNS.
pub struct Listeners(pub Vec<OwnedFd>);

impl Listeners {
    pub(super) fn open(families: &[Family]) -> io::Result<Self> {
        let mut sockets = Vec::new();
        for family in families {
            let tcp = transparent(family.listener_address(), Type::STREAM)?;
            // Accepted sockets inherit these. They also occupy the port that was dialled, and
            // without the first the workload could not listen on that port itself.
            tcp.set_reuse_address(true)?;
            tcp.set_tcp_nodelay(true)?;
            tcp.bind(&family.listener_address().into())?;
            tcp.listen(BACKLOG)?;

            let any: IpAddr = if family.own.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let dns = SocketAddr::new(any, DNS_PORT);
            let udp = transparent(dns, Type::DGRAM)?;
            match any {
                IpAddr::V4(_) => setsockopt(&udp, sockopt::Ipv4PacketInfo, &true)?,
                IpAddr::V6(_) => setsockopt(&udp, sockopt::Ipv6RecvPacketInfo, &true)?,
            }
            udp.bind(&dns.into())?;
            sockets.extend([tcp.into(), udp.into()]);
        }
        Ok(Self(sockets))
    }
}

/// A socket that can take traffic for, and answer from, any address.
fn transparent(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv4() {
        socket.set_ip_transparent_v4(true)?;
    } else {
        socket.set_only_v6(true)?;
        socket.set_ip_transparent_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}
