//! Resolves a name once, checks each address, and dials only those that passed.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use outbound_message::{Code, Problem};
use outbound_policy::config::{ConnectTarget, UpstreamConfig};
use outbound_policy::{Destination, Invalid, PatternMap, PatternSet, Policy, special_purpose};
use tokio::net::TcpStream;

/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Finds a peer that has vanished, and keeps a slow answer's place in NAT tables.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// The resolver and the sockets, apart so that tests of the guard send no packet.
pub trait Network: Send + Sync {
    type Stream: Send;
    fn resolve(
        &self,
        name: &str,
        port: u16,
    ) -> impl Future<Output = io::Result<Vec<SocketAddr>>> + Send;
    fn connect(&self, address: SocketAddr)
    -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

pub struct SystemNetwork;

impl Network for SystemNetwork {
    type Stream = TcpStream;

    async fn resolve(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        Ok(tokio::net::lookup_host((name, port)).await?.collect())
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        socket2::SockRef::from(&stream)
            .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE))?;
        Ok(stream)
    }
}

pub struct Dialer<N> {
    network: N,
    routes: PatternMap<ConnectTarget>,
    allow_private: PatternSet,
    /// Where the host itself listens.
    own: Vec<SocketAddr>,
}

impl<N: Network> Dialer<N> {
    pub fn new(config: &UpstreamConfig, own: Vec<SocketAddr>, network: N) -> Result<Self, Invalid> {
        Ok(Self {
            network,
            own,
            routes: config.routes()?,
            allow_private: config.allow_private.iter().collect(),
        })
    }

    pub async fn dial(
        &self,
        destination: &Destination,
        policy: &Policy,
    ) -> Result<(N::Stream, SocketAddr), Problem> {
        let route = self.routes.get(destination).map(|(_, target)| target);
        let (host, port) = route.map_or((&destination.host, destination.port), |to| {
            (&to.host, to.port.unwrap_or(destination.port))
        });
        let addresses = match host.ip() {
            Some(ip) => vec![SocketAddr::new(ip, port)],
            None => self.network.resolve(&host.to_string(), port).await.map_err(|error| {
                Code::Dns.because(format_args!("{host} does not resolve: {error}"))
            })?,
        };
        let mut refusal = None;
        let passes = |address: &SocketAddr| {
            self.check(*address, destination, route.is_some(), policy)
                .map_err(|problem| refusal = Some(problem))
                .is_ok()
        };
        let addresses: Vec<_> = addresses.into_iter().filter(passes).collect();
        if addresses.is_empty() {
            return Err(
                refusal.unwrap_or_else(|| Code::Dns.because(format_args!("{host} has no address")))
            );
        }
        self.race(alternate_families(addresses)).await.map_err(|error| {
            Code::Unreachable.because(format_args!("cannot connect to {destination}: {error}"))
        })
    }

    /// The messages name no resolved address: the workload could use them to map a private network.
    fn check(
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
            return Err(Code::AddressOfHost.because(format_args!(
                "{destination} is the egress host itself, which no setting lets a container reach"
            )));
        }
        match special_purpose(address.ip()) {
            Some(kind) if !is_routed && !self.allow_private.matches(&address.into()) => Err(Code::AddressNotPublic.because(format_args!(
                "the address of {host} is not public ({kind}); only upstream.allowPrivate or upstream.connectTo lets it be reached"
            ))),
            _ => Ok(()),
        }
    }

    fn is_own(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        // Only an address of this machine can be bound. Binding sends nothing.
        let is_local = || std::net::UdpSocket::bind((ip, 0)).is_ok();
        let reaches = |own: &SocketAddr| {
            own.ip().to_canonical() == ip
                || ip.is_unspecified()
                || own.ip().is_unspecified() && is_local()
        };
        self.own.iter().any(|own| own.port() == address.port() && reaches(own))
    }

    /// The first connection to be made. Each address starts when the one before has failed or has
    /// had its head start.
    async fn race(&self, addresses: Vec<SocketAddr>) -> io::Result<(N::Stream, SocketAddr)> {
        let mut waiting = addresses.into_iter();
        let mut attempts = Vec::new();
        loop {
            attempts.extend(
                waiting.next().map(|address| (Box::pin(self.network.connect(address)), address)),
            );
            let first_to_end = std::future::poll_fn(|cx| {
                let ended = attempts.iter_mut().enumerate().find_map(|(index, (attempt, _))| {
                    match Pin::as_mut(attempt).poll(cx) {
                        Poll::Ready(result) => Some((index, result)),
                        Poll::Pending => None,
                    }
                });
                ended.map_or(Poll::Pending, Poll::Ready)
            });
            if let Ok((index, result)) = tokio::time::timeout(HEAD_START, first_to_end).await {
                let (_, address) = attempts.swap_remove(index);
                if result.is_ok() || attempts.len() + waiting.len() == 0 {
                    return Ok((result?, address));
                }
            }
        }
    }
}

/// The resolver's first choice, then the other family's, and so on.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let first_is_v6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let (first, second): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv6() == first_is_v6);
    (0..first.len().max(second.len()))
        .flat_map(|index| [first.get(index), second.get(index)])
        .flatten()
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use outbound_policy::config::Source;
    use outbound_policy::{Catalog, Overrides};
    use parking_lot::Mutex;

    use super::*;

    /// Gives the next of its answers to each query, records each dial, and touches no socket.
    /// IPv6 never answers.
    #[derive(Default)]
    struct Stub {
        answers: Mutex<Vec<&'static str>>,
        dialled: Mutex<Vec<String>>,
    }

    impl Network for Stub {
        type Stream = ();

        async fn resolve(&self, _: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
            Ok(self
                .answers
                .lock()
                .remove(0)
                .split_whitespace()
                .map(|ip| SocketAddr::new(ip.parse().unwrap(), port))
                .collect())
        }

        async fn connect(&self, address: SocketAddr) -> io::Result<()> {
            self.dialled.lock().push(address.to_string());
            if address.is_ipv6() { std::future::pending().await } else { Ok(()) }
        }
    }

    /// The addresses that were dialled, or the code of the refusal if there were none.
    async fn dial(
        toml: &str,
        destination: &str,
        answers: &[&'static str],
    ) -> Result<Vec<String>, Code> {
        let config = Source::new("test", toml.as_bytes()).unwrap().parse().unwrap();
        let policy = Policy::new(&config.policy, &Overrides::default(), &Catalog::new()).unwrap();
        let dialer = Dialer::new(
            &config.upstream,
            Vec::new(),
            Stub { answers: answers.to_vec().into(), ..Stub::default() },
        )
        .unwrap();
        let result = dialer.dial(&Destination::parse(destination, 443).unwrap(), &policy).await;
        let dialled = dialer.network.dialled.into_inner();
        assert_eq!(result.is_err(), dialled.is_empty());
        result.map(|_| dialled).map_err(|problem| problem.kind)
    }

    #[tokio::test]
    async fn no_special_address_is_dialled_by_name_or_directly() {
        for ip in [
            "127.0.0.1",
            "0.0.0.0",
            "10.0.0.1",
            "100.64.0.1",
            "169.254.169.254",
            "198.19.0.1",
            "::",
            "::1",
            "::ffff:127.0.0.1",
            "fd00::1",
            "fe80::1",
            "64:ff9b::7f00:1",
            "2002:7f00:1::1",
        ] {
            assert_eq!(dial("", "a.test", &[ip]).await, Err(Code::AddressNotPublic), "{ip}");
            assert_eq!(dial("", ip, &[]).await, Err(Code::AddressNotPublic), "{ip}");
        }
        assert_eq!(dial("", "a.test", &["11.0.0.1"]).await.unwrap(), ["11.0.0.1:443"]);
    }

    #[tokio::test]
    async fn only_what_was_checked_is_dialled() {
        assert_eq!(
            dial("", "a.test", &["127.0.0.1 11.0.0.1 10.0.0.1"]).await.unwrap(),
            ["11.0.0.1:443"]
        );
        assert_eq!(dial("", "a.test", &["11.0.0.1", "127.0.0.1"]).await.unwrap(), ["11.0.0.1:443"]);
        assert_eq!(dial("", "a.test", &[""]).await, Err(Code::Dns));
    }

    #[tokio::test]
    async fn allow_private_opens_what_it_names_and_no_more() {
        let toml = "upstream.allowPrivate = ['10.1.0.0/16:443']";
        assert_eq!(dial(toml, "a.test", &["10.1.2.3"]).await.unwrap(), ["10.1.2.3:443"]);
        assert_eq!(dial(toml, "a.test", &["10.2.2.3"]).await, Err(Code::AddressNotPublic));
        assert_eq!(dial(toml, "a.test:22", &["10.1.2.3"]).await, Err(Code::AddressNotPublic));
    }

    #[tokio::test]
    async fn connect_to_opens_its_target_for_its_own_pattern_alone() {
        let toml =
            "upstream.connectTo = { 'a.test:443' = '127.0.0.1:8443', '*.b.test' = 'gateway.test' }";
        assert_eq!(dial(toml, "a.test", &[]).await.unwrap(), ["127.0.0.1:8443"]);
        assert_eq!(dial(toml, "x.b.test:81", &["10.0.0.1"]).await.unwrap(), ["10.0.0.1:81"]);
        assert_eq!(dial(toml, "127.0.0.1:8443", &[]).await, Err(Code::AddressNotPublic));
    }

    #[tokio::test]
    async fn a_denied_network_beats_every_permission() {
        let toml = "policy.deniedHosts = ['10.0.0.0/8', '11.0.0.0/8']\n\
                    upstream = { allowPrivate = ['10.0.0.1'], connectTo = { 'b.test' = '10.0.0.2' } }";
        assert_eq!(dial(toml, "a.test", &["11.0.0.1"]).await, Err(Code::AddressDenied));
        assert_eq!(dial(toml, "a.test", &["10.0.0.1"]).await, Err(Code::AddressDenied));
        assert_eq!(dial(toml, "b.test", &[]).await, Err(Code::AddressDenied));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_family_costs_one_head_start() {
        let start = tokio::time::Instant::now();
        assert_eq!(
            dial("", "a.test", &["2600::1 2600::2 11.0.0.1"]).await.unwrap(),
            ["[2600::1]:443", "11.0.0.1:443"]
        );
        assert_eq!(start.elapsed(), HEAD_START);
    }
}
