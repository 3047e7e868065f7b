//! The only code that connects out.

mod abrupt_end;
mod connection;
mod dial;
mod pool;
mod tls;
mod wire;

use std::time::Duration;

use outbound_message::{Code, Problem, Request, Response};
use outbound_policy::config::UpstreamConfig;
use outbound_policy::{Invalid, Policy};

use self::abrupt_end::AbruptEnd;
use self::connection::{Connection, Failure};
use self::dial::{Dialer, SystemNetwork};
use self::pool::{Found, Key};
pub use self::pool::{Pool, Protocols};
pub use self::tls::Tls;

/// For resolving, connecting and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Connections on which one request is tried, while it is certain that no origin has acted on it.
const ATTEMPTS: usize = 10;

/// Other requests' dials that one waits for before it makes its own.
const TURNS_WAITED: usize = 4;

pub struct Upstream {
    dialer: Dialer<SystemNetwork>,
    tls: Tls,
}

impl Upstream {
    /// `own` is where the host itself listens.
    pub fn new(config: &UpstreamConfig, own: Vec<std::net::SocketAddr>) -> Result<Self, Invalid> {
        Ok(Self {
            dialer: Dialer::new(config, own, SystemNetwork)?,
            tls: Tls::new(&config.ca_files)?,
        })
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
            "{} turns the request away on each connection",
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
        // An origin that does not answer would make each request wait for all before it.
        for _ in 0..TURNS_WAITED {
            let Found::Dialing(dialing) = found else { break };
            let is_up = dialing.ended().await;
            found = pool.find(key, policy);
            if !is_up {
                break;
            }
        }
        let (home, turn) = match found {
            Found::Ready(connection) => return Ok(connection),
            Found::Dialing(dialing) => (dialing.home, None),
            Found::Nothing(home, turn) => (home, turn),
        };
        let connecting = async {
            let (stream, peer) = self.dialer.dial(&key.origin.destination, policy).await?;
            if !key.origin.tls {
                return Connection::open(
                    stream,
                    key.protocols == Protocols::Http2,
                    peer,
                    home,
                    turn,
                )
                .await;
            }
            let stream = self.tls.connect(stream, &key.origin.destination, key.protocols).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Connection::open(AbruptEnd(stream), is_http2, peer, home, turn).await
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
