//! Connections to the policy's `tunnels`, which are passed on as they are.

use http::Method;
use http::uri::PathAndQuery;
use outbound_message::{Code, Origin, Problem, Request};
use tokio::io::{AsyncRead, AsyncWrite};

use super::exchange::decide;
use super::relay::relay;
use super::{Inbound, Reset, Sniffed};
use crate::container::RequestId;
use crate::dispatch::Switch;

/// The origin is dialled before the client has said anything, as it may be the one to speak first.
pub(super) async fn serve(inbound: Inbound, client: impl AsyncRead + AsyncWrite, reset: Reset) {
    reset.arm();
    if let Ok(switch) = open(&inbound, inbound.container.next_request_id()).await {
        join(&inbound, client, switch).await;
    }
}

/// Asks the lists and the guards, to which a tunnel is a `CONNECT`.
pub(super) async fn open(inbound: &Inbound, id: RequestId) -> Result<Switch, Problem> {
    let origin = Origin { tls: false, destination: inbound.destination() };
    let request = Request::to(Method::CONNECT, origin, PathAndQuery::from_static("/"));
    decide(inbound, id, request.into(), |mut response| {
        let status = response.status();
        Switch::take_from(&mut response).filter(|_| status.is_success()).ok_or_else(|| {
            Code::Denied.because(format_args!(
                "a handler answered the tunnel with a {} of its own",
                status.as_str()
            ))
        })
    })
    .await
}

pub(super) async fn join(inbound: &Inbound, client: impl AsyncRead + AsyncWrite, switch: Switch) {
    let _work = inbound.container.gateway.drain.work();
    let (from, to) = tokio::io::split(client);
    if let Err(problem) = relay(vet(inbound, Sniffed::new(from, &[])), to, switch).await {
        inbound.refuse(&problem);
    }
}

/// Many sites share an address, and the name in a TLS hello chooses between them. This stops an
/// ordinary client, and no more: what is inside the TLS cannot be seen.
async fn vet<S: AsyncRead + Unpin>(
    inbound: &Inbound,
    mut client: Sniffed<S>,
) -> Result<Sniffed<S>, Problem> {
    let host = inbound.destination().host;
    if host.name().is_none() || !client.starts_with_hello().await {
        return Ok(client);
    }
    match client.server_name().await {
        Ok(Some(name)) if name != host => Err(Code::Misdirected
            .because(format_args!("the tunnel is to {host}, but the TLS inside it is for {name}"))),
        _ => Ok(client),
    }
}
