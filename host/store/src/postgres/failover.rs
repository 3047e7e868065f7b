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
    hosts: Rotation,
    /// For the addresses of each host.
    addresses: Vec<Rotation>,
}

/// The index to try first. Waiting for a dead server at each new connection would outlast the lease.
#[derive(Default)]
struct Rotation(AtomicUsize);

/// Moves on to the next index when it is dropped, which also happens if the attempt is cancelled.
struct Attempt<'a> {
    rotation: &'a Rotation,
    index: usize,
    count: usize,
}

impl Failover {
    pub fn new(address: DatabaseAddress) -> Self {
        let first = match address.config.get_load_balance_hosts() {
            LoadBalanceHosts::Random => usize::from_ne_bytes(random::bytes()) % address.hosts.len(),
            _ => 0,
        };
        let addresses = address.hosts.iter().map(|_| Rotation::default()).collect();
        Self { address, hosts: Rotation(first.into()), addresses }
    }

    pub async fn connect(&self) -> Result<Session> {
        let (hosts, mut failures) = (&self.address.hosts, Vec::new());
        for attempt in self.hosts.attempts(hosts.len()) {
            let index = attempt.index;
            match self.connect_to_host(&hosts[index], &self.addresses[index]).await {
                Ok(session) => return Ok(attempt.succeeded(session)),
                Err(why) if hosts.len() == 1 => return Err(why),
                Err(why) => failures.push(format!("{}: {why}", hosts[index])),
            }
        }
        bail!("{}", failures.join("; "))
    }

    /// The driver's own timeout covers only the TCP handshake, which a hung server still completes.
    async fn connect_to_host(&self, host: &DatabaseHost, rotation: &Rotation) -> Result<Session> {
        let limit = self.address.timeout;
        let mut addresses = match host.address {
            None if !host.is_socket() => {
                let found = timeout(limit, tokio::net::lookup_host((&*host.name, host.port))).await;
                let found = found.map_err(|_| anyhow!("the name was not resolved in time"))??;
                found.map(|address| Some(address.ip())).collect()
            }
            given => vec![given],
        };
        let mut failures = Vec::new();
        // A resolver may shuffle its answer.
        addresses.sort();
        for attempt in rotation.attempts(addresses.len()) {
            let address = addresses[attempt.index];
            match timeout(limit, self.connect_to_address(host, address, &mut failures)).await {
                Ok(Some(session)) => return Ok(attempt.succeeded(session)),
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

impl Rotation {
    fn attempts(&self, count: usize) -> impl Iterator<Item = Attempt<'_>> {
        // The number of a host's addresses can change.
        let first = self.0.fetch_min(count.saturating_sub(1), Relaxed).min(count.saturating_sub(1));
        (first..count).chain(0..first).map(move |index| Attempt { rotation: self, index, count })
    }
}

impl Attempt<'_> {
    fn succeeded(self, session: Session) -> Session {
        self.rotation.0.store(self.index, Relaxed);
        std::mem::forget(self);
        session
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let next = (self.index + 1) % self.count;
        let _ = self.rotation.0.compare_exchange(self.index, next, Relaxed, Relaxed);
    }
}

/// Omits PostgreSQL's error details, because they may quote a row.
pub(super) fn describe_error(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("PostgreSQL says: {}", error.message()),
        None => anyhow!("{:#}", anyhow::Error::from(error)),
    }
}
