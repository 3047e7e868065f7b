//! Connections to the policy's `tunnels`, which are relayed unchanged.

use http::Method;
use http::uri::PathAndQuery;
use outbound_message::{Code, Origin, Problem, Request};
use tokio::io::{AsyncRead, AsyncWrite};

use super::exchange::decide;
use super::relay::relay;
use super::{Downstream, Reset, Sniffed};
use crate::container::RequestId;
use crate::dispatch::UpgradedConnection;

/// Dials the origin before the client has sent anything, because the origin may speak first.
pub(super) async fn serve(
    downstream: Downstream,
    client: impl AsyncRead + AsyncWrite,
    reset: Reset,
) {
    reset.arm();
    if let Ok(switch) = open(&downstream, downstream.container.next_request_id()).await {
        join(&downstream, client, switch).await;
    }
}

/// Checks the tunnel against the host lists and the guards, which see it as a `CONNECT`.
pub(super) async fn open(
    downstream: &Downstream,
    id: RequestId,
) -> Result<UpgradedConnection, Problem> {
    let origin = Origin { tls: false, destination: downstream.destination() };
    let request = Request::to(Method::CONNECT, origin, PathAndQuery::from_static("/"));
    decide(downstream, id, request.into(), |mut response| {
        let status = response.status();
        UpgradedConnection::take_from(&mut response).filter(|_| status.is_success()).ok_or_else(
            || {
                Code::Denied.because(format_args!(
                    "a handler answered the tunnel with its own {} response",
                    status.as_str()
                ))
            },
        )
    })
    .await
}

pub(super) async fn join(
    downstream: &Downstream,
    client: impl AsyncRead + AsyncWrite,
    switch: UpgradedConnection,
) {
    let _work = downstream.container.services.drain.guard();
    let (from, to) = tokio::io::split(client);
    if let Err(problem) =
        relay(check_server_name(downstream, Sniffed::new(from, &[])), to, switch).await
    {
        downstream.refuse(&problem);
    }
}

/// Rejects a ClientHello for a different host, since many sites share one address. This stops only an ordinary client,
/// because the server cannot see inside the TLS.
async fn check_server_name<S: AsyncRead + Unpin>(
    downstream: &Downstream,
    mut client: Sniffed<S>,
) -> Result<Sniffed<S>, Problem> {
    let host = downstream.destination().host;
    if host.name().is_none() || !client.starts_with_hello().await {
        return Ok(client);
    }
    match client.server_name().await {
        Ok(Some(name)) if name != host => Err(Code::Misdirected
            .because(format_args!("the tunnel is to {host}, but the TLS inside it is for {name}"))),
        _ => Ok(client),
    }
}
