//! The sockets that are opened inside a namespace and handed to the host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockRef, Socket, Type};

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

    /// Resets the connections that wait to be accepted. Queries stay, as answering one late is
    /// harmless, and lets a client ride out a short restart.
    pub fn refuse_waiting(&self) {
        for listener in self.0.iter().map(SockRef::from) {
            // A datagram socket fails this at once, and none of them blocks.
            for (connection, _) in
                std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize)
            {
                let _ = connection.set_linger(Some(Duration::ZERO));
            }
        }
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
