//! The resolver and sockets, behind a trait so that tests of the address guard send no packets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use outbound_policy::config::UpstreamConfig;
use outbound_policy::{Invalid, Place};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};

use super::resolve::{Family, Resolver};
use crate::listen;

/// Detects a vanished peer, and keeps NAT entries alive during a slow response.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub trait Network: Send + Sync {
    type Stream: Send;
    fn resolve(
        &self,
        name: &str,
        family: Family,
    ) -> impl Future<Output = io::Result<Vec<IpAddr>>> + Send;
    fn connect(&self, address: SocketAddr)
    -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

pub struct SystemNetwork {
    pub(super) resolver: Resolver,
    sources: Vec<IpAddr>,
}

impl SystemNetwork {
    pub fn new(config: &UpstreamConfig) -> Result<Self, Invalid> {
        let sources: Vec<_> = config.source_address.iter().map(|source| source.0).collect();
        if let Some(foreign) = sources.iter().find(|source| !is_local(**source)) {
            return Err(Place::at("upstream").key("sourceAddress").invalid(format_args!(
                "{foreign} is not an address of this machine; `ip address` lists them"
            )));
        }
        Ok(Self { resolver: Resolver::new(config.nameservers.clone()), sources })
    }
}

/// Only an address of this machine can be bound. Binding sends nothing.
pub fn is_local(ip: IpAddr) -> bool {
    std::net::UdpSocket::bind((ip, 0)).is_ok()
}

impl Network for SystemNetwork {
    type Stream = TcpStream;

    async fn resolve(&self, name: &str, family: Family) -> io::Result<Vec<IpAddr>> {
        self.resolver.resolve(name, family).await
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = loop {
            match if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() } {
                Err(error) if listen::is_out_of_descriptors(&error) => {
                    listen::back_off("open a connection", error).await;
                }
                socket => break socket?,
            }
        };
        match self.sources.iter().find(|source| source.is_ipv6() == address.is_ipv6()) {
            Some(&source) => socket.bind(SocketAddr::new(source, 0))?,
            None if self.sources.is_empty() => {}
            // An operator who sets a source address relies on origins seeing no other.
            None => {
                return Err(io::Error::other(
                    "upstream.sourceAddress has no address of its family",
                ));
            }
        }
        let stream = socket.connect(address).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        Ok(stream)
    }
}
