//! Connects to the first of a URL's hosts that answers in time and accepts writes.

use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow, bail};
use outbound_common::random;
use tokio::time::timeout;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{DatabaseAddress, DatabaseHost};

type Session = (Client, Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>);

pub(super) struct Failover {
    address: DatabaseAddress,
    /// The host to try first. Waiting for a dead host at each new connection would outlast the lease.
    first: AtomicUsize,
}

/// Moves on from a host when it is dropped, which also happens if the attempt is cancelled.
struct SkipOnDrop<'a>(&'a Failover, usize);

impl Failover {
    pub fn new(address: DatabaseAddress) -> Self {
        let first = match address.config.get_load_balance_hosts() {
            LoadBalanceHosts::Random => usize::from_ne_bytes(random::bytes()) % address.hosts.len(),
            _ => 0,
        };
        Self { address, first: first.into() }
    }

    pub async fn connect(&self) -> Result<Session> {
        let (hosts, first, mut failures) =
            (&self.address.hosts, self.first.load(Relaxed), Vec::new());
        for index in (first..hosts.len()).chain(0..first) {
            let skip = SkipOnDrop(self, index);
            match self.connect_to_host(&hosts[index]).await {
                Ok(session) => {
                    std::mem::forget(skip);
                    self.first.store(index, Relaxed);
                    return Ok(session);
                }
                Err(why) if hosts.len() == 1 => return Err(why),
                Err(why) => failures.push(format!("{}: {why}", hosts[index])),
            }
        }
        bail!("{}", failures.join("; "))
    }

    /// The driver's own timeout covers only the TCP handshake, which a hung server still completes.
    async fn connect_to_host(&self, host: &DatabaseHost) -> Result<Session> {
        let limit = self.address.timeout;
        let addresses = match host.address {
            None if !host.is_socket() => {
                let found = timeout(limit, tokio::net::lookup_host((&*host.name, host.port))).await;
                let found = found.map_err(|_| anyhow!("the name was not resolved in time"))??;
                found.map(|address| Some(address.ip())).collect()
            }
            given => vec![given],
        };
        let mut failures = Vec::new();
        for address in addresses {
            match timeout(limit, self.connect_to_address(host, address, &mut failures)).await {
                Ok(Some(session)) => return Ok(session),
                Ok(None) => {}
                Err(_) => failures.push("the database does not answer".to_owned()),
            }
        }
        failures.dedup();
        bail!("{}", failures.join("; "))
    }

    async fn connect_to_address(
        &self,
        host: &DatabaseHost,
        address: Option<IpAddr>,
        failures: &mut Vec<String>,
    ) -> Option<Session> {
        let mut config = self.address.config.clone();
        config.host(&host.name).port(host.port);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        for mode in if host.is_socket() { &[SslMode::Disable] } else { self.address.ssl_modes } {
            match config.ssl_mode(*mode).connect(self.address.tls.clone()).await {
                Ok(session) => return Some(session),
                Err(error) => failures.push(describe_error(error).to_string()),
            }
        }
        None
    }
}

impl Drop for SkipOnDrop<'_> {
    fn drop(&mut self) {
        let Self(failover, index) = *self;
        let next = (index + 1) % failover.address.hosts.len();
        let _ = failover.first.compare_exchange(index, next, Relaxed, Relaxed);
    }
}

/// Omits PostgreSQL's error details, because they may quote a row.
pub(super) fn describe_error(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("PostgreSQL says: {}", error.message()),
        None => anyhow!("{:#}", anyhow::Error::from(error)),
    }
}
