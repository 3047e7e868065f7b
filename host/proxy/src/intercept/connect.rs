//! Handles `CONNECT`, both at the explicit proxy and on a captured connection.

use std::future::poll_fn;
use std::pin::Pin;

use bytes::Bytes;
use outbound_http1::{AfterResponse, ServerConnection};
use outbound_message::Response;

use super::{Downstream, Sniffed, Socket, Stream, reply, tunnel};
use crate::dispatch::UpgradedConnection;

/// Answers a `CONNECT`. Unless the destination is a tunnel, it succeeds and each request inside is checked instead, so
/// that the client can read a denial.
pub(super) async fn answer(
    server: &mut ServerConnection<impl Stream>,
    downstream: &Downstream,
) -> Result<Option<UpgradedConnection>, AfterResponse> {
    let id = downstream.container.next_request_id();
    let opened = match downstream.is_tunnel() {
        true => tokio::select! {
            opened = tunnel::open(downstream, id) => opened.map(Some),
            () = poll_fn(|cx| server.poll_closed(cx)) => return Err(AfterResponse::Abort),
        },
        false => Ok(None),
    };
    match opened {
        Ok(switch) => match server.respond(Response::default(), true).await {
            AfterResponse::Abort => Err(AfterResponse::Abort),
            _ => Ok(switch),
        },
        Err(mut problem) => {
            // The client would mistake a 2xx status for an open tunnel.
            problem.reply.take_if(|(status, ..)| status.is_success());
            Err(server.respond(reply::explain(&problem, id), true).await)
        }
    }
}

/// Serves the connection after a successful `CONNECT`. The future is boxed because the call is recursive.
pub(super) fn serve(
    downstream: Downstream,
    socket: Socket,
    seen: Bytes,
    switch: Option<UpgradedConnection>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    match switch {
        Some(switch) => Box::pin(async move {
            socket.reset.arm();
            tunnel::join(&downstream, Sniffed::new(socket, &seen), switch).await;
        }),
        None => Box::pin(async move { super::serve(downstream, socket, &seen).await }),
    }
}
