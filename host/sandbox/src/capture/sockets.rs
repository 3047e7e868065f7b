//! The sockets that are opened inside a namespace and passed to the server.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

use outbound_ipc::{BACKLOG, Listeners, SocketRole};
use socket2::{Domain, Socket, Type};

use super::{CaptureError, DNS_PORT, Family};

/// With `device`, the sockets receive only traffic that arrives on that device.
pub(super) fn open(families: &[Family], device: Option<&str>) -> Result<Listeners, CaptureError> {
    let mut listeners = Listeners::default();
    let opened = families.iter().try_for_each(|&family| open_for(&mut listeners, family, device));
    opened.map(|()| listeners).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => CaptureError::PortInUse,
        _ => CaptureError::Listen(error),
    })
}

fn open_for(listeners: &mut Listeners, family: Family, device: Option<&str>) -> io::Result<()> {
    let tcp = transparent(family.listener_address(), Type::STREAM, device)?;
    // Accepted sockets inherit these options. They also occupy the port that the workload connected
    // to, so without `SO_REUSEADDR` the workload could not listen on that port.
    tcp.set_reuse_address(true)?;
    tcp.set_tcp_nodelay(true)?;
    tcp.bind(&family.listener_address().into())?;
    tcp.listen(BACKLOG)?;
    listeners.add(SocketRole::Tcp, tcp);

    let any: IpAddr = if family.own.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let dns = SocketAddr::new(if device.is_some() { family.listener } else { any }, DNS_PORT);
    let udp = transparent(dns, Type::DGRAM, device)?;
    match any {
        IpAddr::V4(_) => enable(&udp, libc::IPPROTO_IP, libc::IP_PKTINFO)?,
        IpAddr::V6(_) => enable(&udp, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)?,
    }
    // The machine may have its own DNS server bound to every address.
    udp.set_reuse_address(device.is_some())?;
    udp.bind(&dns.into())?;
    listeners.add(SocketRole::Dns, udp);
    Ok(())
}

/// Turns on a socket option for which `socket2` has no method.
fn enable(socket: &Socket, level: i32, option: i32) -> io::Result<()> {
    let (on, size) = (1_i32, size_of::<i32>() as libc::socklen_t);
    // SAFETY: the kernel reads one integer.
    match unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const on).cast(), size)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A socket that can receive traffic for, and reply from, any address.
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
