//! Gets hold of all that leaves a network namespace.
//!
//! The namespace has only `lo`, on which every address is made local. A TPROXY rule hands each TCP
//! connection to a listener that was opened inside the namespace and is served by the host from
//! outside. So the socket is the container's identity, and without the host nothing leads anywhere.

mod accept;
mod routes;
mod rules;
mod sockets;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub use self::accept::serve;
pub use self::sockets::Listeners;

const DNS_PORT: u16 = 53;
/// The listeners take this port from the workload, so it is one that nothing uses.
const LISTENER_PORT: u16 = 1;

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
}

/// Captures the calling thread's network namespace, which must be new.
pub fn install() -> Result<Listeners, CaptureError> {
    let families: &[Family] = match routes::configure(IPV4).map(|()| routes::configure(IPV6)) {
        Ok(Ok(())) => &[IPV4, IPV6],
        // The kernel has IPv6 switched off, so the workload cannot use it either.
        Ok(Err(error))
            if matches!(
                error.raw_os_error(),
                Some(libc::EACCES | libc::EAFNOSUPPORT | libc::EOPNOTSUPP)
            ) =>
        {
            &[IPV4]
        }
        Ok(Err(error)) | Err(error) => return Err(CaptureError::Routes(error)),
    };
    let listeners = Listeners::open(families).map_err(CaptureError::Listen)?;
    rules::install(families)?;
    Ok(listeners)
}
