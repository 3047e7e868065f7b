//! Gets hold of all that leaves a network namespace, or that arrives from a guest's tap device.
//!
//! A TPROXY rule hands each TCP connection to a listener that was opened inside the namespace and is
//! served by the host from outside. So the socket is the container's identity, and without the host
//! nothing leads anywhere. [`sealed`], [`networked`] and [`tap`] have the rules for each kind of place.

mod accept;
mod arrivals;
pub mod door;
mod gate;
mod inbound;
mod links;
pub mod namespace;
pub mod networked;
mod nft;
pub mod peers;
mod routes;
pub mod sealed;
mod sockets;
mod steps;
pub mod tap;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub use self::accept::{Served, serve};
pub use self::gate::Gate;
pub use self::inbound::OpenGates;
pub use self::sockets::{Listeners, Role};

const DNS_PORT: u16 = 53;
/// The listeners take this port from the workload, so it is one that nothing uses.
const LISTENER_PORT: u16 = 1;
/// The index of `lo` in every namespace.
const LOOPBACK: u32 = 1;
/// The mark that routes a packet to the listeners. Whoever forges it is only captured.
const DIVERTED: u32 = 0x6f62_0001;

/// The addresses of one IP version, from ranges that are never routed: 198.18.0.0/15 (RFC 2544) and
/// a unique-local prefix. `dns` hands out others from the same ranges.
#[derive(Clone, Copy)]
struct Family {
    /// The container's own address. Without one, resolvers decide that the family is not there.
    own: IpAddr,
    listener: IpAddr,
}

const IPV4: Family = Family {
    own: IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)),
    listener: IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2)),
};
const IPV6: Family = Family {
    own: IpAddr::V6(Ipv6Addr::new(0xfd6f, 0x7574, 0x626f, 0, 0, 0, 0, 1)),
    listener: IpAddr::V6(Ipv6Addr::new(0xfd6f, 0x7574, 0x626f, 0, 0, 0, 0, 2)),
};

impl Family {
    fn number(self) -> u8 {
        (if self.own.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
    }

    /// Those for which `set_up` works. Where IPv6 is switched off, the workload cannot use it either.
    fn all_with(
        mut set_up: impl FnMut(Self) -> io::Result<()>,
    ) -> Result<&'static [Self], CaptureError> {
        const SWITCHED_OFF: [i32; 3] = [libc::EACCES, libc::EAFNOSUPPORT, libc::EOPNOTSUPP];
        set_up(IPV4).map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM) => CaptureError::NotPermitted,
            _ => CaptureError::Routes(error),
        })?;
        match set_up(IPV6) {
            Ok(()) => Ok(&[IPV4, IPV6]),
            Err(error) if error.raw_os_error().is_some_and(|code| SWITCHED_OFF.contains(&code)) => {
                Ok(&[IPV4])
            }
            Err(error) => Err(CaptureError::Routes(error)),
        }
    }

    fn listener_address(self) -> SocketAddr {
        SocketAddr::new(self.listener, LISTENER_PORT)
    }
}

/// Whether this process is in a namespace that has been captured.
pub fn is_inside() -> bool {
    let is_own = |address: nix::ifaddrs::InterfaceAddress| {
        Some(address.address?.as_sockaddr_in()?.ip() == IPV4.own)
    };
    nix::ifaddrs::getifaddrs()
        .is_ok_and(|addresses| addresses.filter_map(is_own).any(|is_own| is_own))
}

/// Why a namespace could not be captured, and how to mend it.
#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("cannot set up the addresses of the network namespace: {0}")]
    Routes(io::Error),
    #[error("cannot listen in the network namespace: {0}")]
    Listen(io::Error),
    #[error(
        "this kernel has no nftables ({0}); load it with `sudo modprobe nf_tables`, or use a kernel with CONFIG_NF_TABLES_INET"
    )]
    NoNftables(io::Error),
    #[error(
        "this kernel lacks nftables' reject ({0}); load it with `sudo modprobe nft_reject_inet`, or use a kernel with CONFIG_NFT_REJECT_INET"
    )]
    NoReject(io::Error),
    #[error(
        "this kernel lacks TPROXY ({0}); load it with `sudo modprobe nft_tproxy`, or use a kernel with CONFIG_NFT_TPROXY"
    )]
    NoTproxy(io::Error),
    #[error(
        "this kernel refuses the rules for real interfaces ({0}); they need Linux 5.16 with CONFIG_NETFILTER_EGRESS, and `sudo modprobe -a nft_tproxy nft_reject_inet nft_ct nft_log nfnetlink_log`"
    )]
    NoFirewall(io::Error),
    #[error(
        "this process may not change the network namespace; run it as root, or give its container the capability NET_ADMIN"
    )]
    NotPermitted,
    #[error(
        "this is already attached by another sidecar, or something there has TCP port 1 or UDP port 53; end that first"
    )]
    Taken,
    #[error("--interface: {0}")]
    Interface(String),
}
