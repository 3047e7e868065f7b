//! The sockets that are opened inside a namespace and handed to the host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use outbound_policy::WatchedPath;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use super::{CaptureError, DNS_PORT, Family};

const BACKLOG: i32 = 4096;

#[derive(Default)]
pub struct Listeners {
    /// One for each socket.
    pub roles: Vec<Role>,
    pub sockets: Vec<OwnedFd>,
}

#[derive(Clone, Deserialize, Serialize)]
pub enum Role {
    /// Takes all TCP of one family.
    Tcp,
    /// Takes DNS over UDP.
    Dns,
    /// The log of inbound connections.
    Arrivals,
    /// A [door](super::door) to the container's peers, with the names that the workload knows without DNS.
    Peers(Vec<(String, IpAddr)>),
    /// One to its own ports.
    Ports,
    /// A listener outside, for this port of the container's.
    Published(u16),
    /// Carries questions about opens below these paths.
    Files(Vec<WatchedPath>),
}

impl Listeners {
    /// With `device`, they take only what arrives from it.
    pub(super) fn open(families: &[Family], device: Option<&str>) -> Result<Self, CaptureError> {
        let mut listeners = Self::default();
        let opened = families.iter().try_for_each(|&family| listeners.open_for(family, device));
        opened.map(|()| listeners).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => CaptureError::Taken,
            _ => CaptureError::Listen(error),
        })
    }

    pub fn add(&mut self, role: Role, socket: impl Into<OwnedFd>) {
        self.roles.push(role);
        self.sockets.push(socket.into());
    }

    /// None if they come from a sidecar or a job, which do not look at files.
    pub fn watched(&self) -> Option<Vec<WatchedPath>> {
        self.roles.iter().find_map(|role| {
            if let Role::Files(watched) = role { Some(watched.clone()) } else { None }
        })
    }

    pub fn append(&mut self, mut other: Self) {
        self.roles.append(&mut other.roles);
        self.sockets.append(&mut other.sockets);
    }

    /// Resets the connections that wait to be accepted. Queries stay, as answering one late is
    /// harmless, and lets a client ride out a short restart.
    pub fn refuse_waiting(&self) {
        for (role, listener) in self.roles.iter().zip(self.sockets.iter().map(SockRef::from)) {
            if matches!(role, Role::Files(_)) {
                crate::files::watch::deny_all(&*listener);
            }
            // What is no listener fails this at once, and none of them blocks.
            for (connection, _) in
                std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize)
            {
                let _ = connection.set_linger(Some(Duration::ZERO));
            }
        }
    }

    fn open_for(&mut self, family: Family, device: Option<&str>) -> io::Result<()> {
        let tcp = transparent(family.listener_address(), Type::STREAM, device)?;
        // Accepted sockets inherit these. They also occupy the port that was dialled, and
        // without the first the workload could not listen on that port itself.
        tcp.set_reuse_address(true)?;
        tcp.set_tcp_nodelay(true)?;
        tcp.bind(&family.listener_address().into())?;
        tcp.listen(BACKLOG)?;
        self.add(Role::Tcp, tcp);

        let any: IpAddr = if family.own.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let dns = SocketAddr::new(if device.is_some() { family.listener } else { any }, DNS_PORT);
        let udp = transparent(dns, Type::DGRAM, device)?;
        match any {
            IpAddr::V4(_) => setsockopt(&udp, sockopt::Ipv4PacketInfo, &true)?,
            IpAddr::V6(_) => setsockopt(&udp, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        // A machine may have a DNS server of its own on every address.
        udp.set_reuse_address(device.is_some())?;
        udp.bind(&dns.into())?;
        self.add(Role::Dns, udp);
        Ok(())
    }
}

/// A socket that can take traffic for, and answer from, any address.
fn transparent(address: SocketAddr, kind: Type, device: Option<&str>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv4() {
        socket.set_ip_transparent_v4(true)?;
    } else {
        socket.set_only_v6(true)?;
        socket.set_ip_transparent_v6(true)?;
    }
    if let Some(device) = device {
        socket.bind_device(Some(device.as_bytes()))?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}
