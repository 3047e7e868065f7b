//! Connections to the policy's `tunnels`, which are relayed unchanged.

use outbound_message::{Code, Problem, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};

use super::exchange::{attempt, decide};
use super::relay::relay;
use super::{Downstream, Reset, Sniffed, is_web};
use crate::container::RequestId;
use crate::dispatch::UpgradedConnection;
use crate::dns::lookup::allows_https;

pub(super) async fn serve(
    downstream: Downstream,
    opened: Result<UpgradedConnection, Problem>,
    client: impl AsyncRead + AsyncWrite,
    reset: Reset,
) {
    reset.arm();
    if let Ok(switch) = opened {
        join(&downstream, client, switch).await;
    }
}

/// Dials the origin before the client has sent anything, because the origin may speak first. Of the names that the
/// client may have meant, it takes the first that is a tunnel and exists. Returns `None` if it meant no tunnel.
pub(super) async fn open_by_address(
    downstream: &mut Downstream,
) -> Option<Result<UpgradedConnection, Problem>> {
    let (likely, container) = (downstream.destination(), downstream.container.clone());
    let is_for_http =
        is_web(downstream) && allows_https(&container.current().policy, &likely) != Some(false);
    let mut first_failure = None;
    for host in downstream.candidates() {
        let is_guess = downstream.is_guess(&host);
        if !downstream.has_tunnel_to(&host) || is_guess && is_for_http {
            continue;
        }
        downstream.host = host;
        match attempt(
            downstream,
            container.next_request_id(),
            Request::connect(downstream.destination()).into(),
            switch_in,
        )
        .await
        {
            Ok(switch) => return Some(Ok(switch)),
            // The client's resolver would have gone on to the next name.
            Err(problem) if problem.kind == Code::DnsError => {
                first_failure =
                    first_failure.or((!is_guess).then(|| (downstream.destination(), problem)));
            }
            Err(problem) => {
                first_failure = Some((downstream.destination(), problem));
                break;
            }
        }
    }
    downstream.host = likely.host;
    first_failure.map(|(destination, problem)| {
        container.refusals.refused(&destination, &problem);
        Err(problem)
    })
}

/// Checks the tunnel against the host lists and the guards, which see it as a `CONNECT`.
pub(super) async fn open(
    downstream: &Downstream,
    id: RequestId,
) -> Result<UpgradedConnection, Problem> {
    decide(downstream, id, Request::connect(downstream.destination()).into(), switch_in).await
}

fn switch_in(mut response: Response) -> Result<UpgradedConnection, Problem> {
    let status = response.status();
    UpgradedConnection::take_from(&mut response).filter(|_| status.is_success()).ok_or_else(|| {
        Code::Denied.because(format_args!(
            "a handler answered the tunnel with its own {} response",
            status.as_str()
        ))
    })
}

pub(super) async fn join(
    downstream: &Downstream,
    client: impl AsyncRead + AsyncWrite,
    switch: UpgradedConnection,
) {
    let _work = downstream.container.services.drain.guard();
    let (from, to) = tokio::io::split(client);
    match relay(check_server_name(downstream, Sniffed::new(from, &[])), to, switch).await {
        Err(problem) if problem.kind == Code::Misdirected => _ = downstream.refuse(&problem).await,
        Err(problem) => downstream.container.refusals.refused(&downstream.destination(), &problem),
        Ok(()) => {}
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
        Ok(Some(name)) if name != host && !downstream.candidates().contains(&name) => {
            Err(Code::Misdirected.because(format_args!(
                "the tunnel is to {host}, but the TLS inside it is for {name}"
            )))
        }
        _ => Ok(client),
    }
}
