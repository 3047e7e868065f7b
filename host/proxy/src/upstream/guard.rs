//! Decides whether an address may be dialled.

use std::net::{Ipv4Addr, SocketAddr};

use outbound_message::{Code, Problem};
use outbound_policy::{Destination, PatternSet, Policy, special_purpose};

use super::Upstream;
use super::network::is_local;

pub(super) struct AddressGuard {
    pub allow_private: PatternSet,
    /// The addresses that the server itself listens on.
    pub own: parking_lot::RwLock<Vec<SocketAddr>>,
}

impl Upstream {
    /// Fails if the guard is known to refuse `destination`. It resolves nothing.
    pub fn check_address(&self, destination: &Destination, policy: &Policy) -> Result<(), Problem> {
        match self.dialer.has_route(destination) {
            true => Ok(()),
            false => self.dialer.guard.check_unresolved(destination, policy).map(drop),
        }
    }
}

impl AddressGuard {
    /// The errors omit the resolved address, because the workload could use it to map a private network.
    pub fn check(
        &self,
        address: SocketAddr,
        destination: &Destination,
        is_routed: bool,
        policy: &Policy,
    ) -> Result<(), Problem> {
        let host = &destination.host;
        if let Some(pattern) = policy.denied_address(address) {
            return Err(Code::AddressDenied.because(format_args!(
                "the address of {host} is denied by \"{pattern}\" in deniedHosts"
            )));
        }
        if self.is_own(address) {
            return Err(Code::AddressOfServer.because(format_args!(
                "{destination} is the egress proxy itself, which no setting lets a container reach"
            )));
        }
        match special_purpose(address.ip()) {
            Some(kind) if !is_routed && !self.allow_private.matches(&address.into()) => Err(Code::AddressNotPublic.because(format_args!(
                "the address of {host} is not public ({kind}); only upstream.allowPrivate or upstream.connectTo lets it be reached"
            ))),
            _ => Ok(()),
        }
    }

    /// Checks a destination that a parent proxy will resolve. Returns its address if that is known without a lookup.
    pub fn check_unresolved(
        &self,
        destination: &Destination,
        policy: &Policy,
    ) -> Result<Option<SocketAddr>, Problem> {
        let is_loopback = |name: &&str| name.rsplit('.').next() == Some("localhost");
        let loopback =
            || destination.host.name().filter(is_loopback).map(|_| Ipv4Addr::LOCALHOST.into());
        let address =
            destination.host.ip().or_else(loopback).map(|ip| SocketAddr::new(ip, destination.port));
        address
            .map_or(Ok(()), |address| self.check(address, destination, false, policy))
            .map(|()| address)
    }

    pub fn is_own(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let reaches = |own: &SocketAddr| {
            own.ip().to_canonical() == ip
                || ip.is_unspecified()
                || own.ip().is_unspecified() && is_local(ip)
        };
        self.own.read().iter().any(|own| own.port() == address.port() && reaches(own))
    }
}
