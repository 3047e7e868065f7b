//! The only code that connects out.

mod connection;
mod dial;
mod pool;
mod tls;
mod wire;

use std::time::Duration;

use outbound_message::{Code, Problem, Request, Response};
use outbound_policy::config::UpstreamConfig;
use outbound_policy::{Invalid, Policy};

use self::connection::{Connection, Failure};
use self::dial::{Dialer, SystemNetwork};
pub use self::pool::Pool;
use self::pool::{Found, Key, Protocols};
use self::tls::Tls;

/// For resolving, connecting and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Connections on which one request is tried, while none of it has been sent.
const ATTEMPTS: usize = 3;

pub struct Upstream {
    dialer: Dialer<SystemNetwork>,
    tls: Tls,
}

impl Upstream {
    pub fn new(config: &UpstreamConfig) -> Result<Self, Invalid> {
        Ok(Self { dialer: Dialer::new(config, SystemNetwork)?, tls: Tls::new(&config.ca_files)? })
    }

    /// Sends a request on a connection of `pool`, or on a new one. `still_allowed` is asked before
    /// anything is resolved, and again just before the first byte leaves.
    pub async fn send(
        &self,
        mut request: Request,
        pool: &Pool,
        policy: &Policy,
        still_allowed: &(dyn Fn() -> Result<(), Problem> + Sync),
    ) -> Result<Response, Problem> {
        let key =
            Key { protocols: Protocols::for_request(&request), origin: request.origin.clone() };
        for _ in 0..ATTEMPTS {
            still_allowed()?;
            let connection = match pool.find(&key, policy) {
                Found::Ready(connection) => connection,
                pending => {
                    // Boxed, to keep the handshake's state out of every request's future.
                    let connection = Box::pin(self.obtain(pending, &key, pool, policy)).await?;
                    still_allowed()?;
                    connection
                }
            };
            match connection.exchange(request).await {
                Ok(response) => return Ok(response),
                Err(Failure::NotSent(returned)) => request = *returned,
                Err(Failure::Other(problem)) => return Err(problem),
            }
        }
        Err(Code::Upstream.because(format_args!(
            "{} closes each connection before a request can be sent",
            key.origin.destination
        )))
    }

    async fn obtain(
        &self,
        mut found: Found,
        key: &Key,
        pool: &Pool,
        policy: &Policy,
    ) -> Result<Connection, Problem> {
        if let Found::Dialing(dialing) = found {
            dialing.ended().await;
            found = pool.find(key, policy);
        }
        let (home, _first) = match found {
            Found::Ready(connection) => return Ok(connection),
            Found::Dialing(dialing) => (dialing.home, None),
            Found::Nothing(home, first) => (home, first),
        };
        let connecting = async {
            let (stream, peer) = self.dialer.dial(&key.origin.destination, policy).await?;
            if !key.origin.tls {
                return Connection::open(stream, key.protocols == Protocols::Http2, peer, home)
                    .await;
            }
            let stream = self.tls.connect(stream, &key.origin.destination, key.protocols).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Connection::open(stream, is_http2, peer, home).await
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|_| {
            Err(Code::Timeout.because(format_args!(
                "no connection to {} was made in {} s",
                key.origin.destination,
                CONNECT_TIMEOUT.as_secs()
            )))
        })
    }
}
