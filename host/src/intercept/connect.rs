//! `CONNECT`, at the explicit proxy and on a captured connection alike.

use std::future::poll_fn;
use std::pin::Pin;

use bytes::Bytes;
use outbound_http1::{After, Server};
use outbound_message::Response;

use super::{Inbound, Sniffed, Socket, Stream, reply, tunnel};
use crate::dispatch::Switch;

/// Unless it is a tunnel, policy is asked about each request inside, so that a denial is one that
/// the client can read.
pub(super) async fn answer(
    server: &mut Server<impl Stream>,
    inbound: &Inbound,
) -> Result<Option<Switch>, After> {
    let id = inbound.container.next_request_id();
    let opened = match inbound.is_tunnel() {
        true => tokio::select! {
            opened = tunnel::open(inbound, id) => opened.map(Some),
            () = poll_fn(|cx| server.poll_gone(cx)) => return Err(After::Broken),
        },
        false => Ok(None),
    };
    match opened {
        Ok(switch) => match server.respond(Response::default(), true).await {
            After::Broken => Err(After::Broken),
            _ => Ok(switch),
        },
        Err(mut problem) => {
            // The client would take that for an open tunnel.
            problem.reply.take_if(|(status, ..)| status.is_success());
            Err(server.respond(reply::explain(&problem, id), true).await)
        }
    }
}

/// Serves what follows the answer. It is boxed, as it is called by what it calls.
pub(super) fn serve(
    inbound: Inbound,
    socket: Socket,
    seen: Bytes,
    switch: Option<Switch>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    match switch {
        Some(switch) => Box::pin(async move {
            socket.reset.arm();
            tunnel::join(&inbound, Sniffed::new(socket, &seen), switch).await;
        }),
        None => Box::pin(async move { super::serve(inbound, socket, &seen).await }),
    }
}
