//! Joins a workload to one of its `peers`, and a visitor to a published port.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;

use super::{Inbound, Socket};
use crate::capture::door::{Dial, Door};
use crate::container::{Condition, Container, Snapshot};
use crate::dispatch::Arrival;
use crate::log::{self, Level};

pub async fn serve_peer(inbound: Inbound, workload: Socket, door: Arc<Door>) {
    workload.reset.arm();
    let (container, destination) = (&inbound.container, inbound.destination());
    match container.open_peer(&destination, door.dial(Dial::Peer(destination.to_string()))).await {
        Ok(peer) => {
            join(container, workload, peer, |snapshot| snapshot.policy.is_peer(&destination)).await
        }
        Err(problem) => inbound.refuse(&problem),
    }
}

pub async fn serve_visitor(
    container: Arc<Container>,
    visitor: Socket,
    from: SocketAddr,
    door: Arc<Door>,
    port: u16,
) {
    visitor.reset.arm();
    let opening = async {
        container.note_arrival(Arrival { protocol: "tcp", from, port }).await?;
        door.dial(Dial::Own(port)).await
    };
    match opening.await {
        Ok(server) => join(&container, visitor, server, |_| true).await,
        Err(problem) => log::about(&container.id, Level::Debug, problem),
    }
}

/// Until both sides have closed, or it is no longer allowed.
async fn join(
    container: &Container,
    mut one: Socket,
    mut other: TcpStream,
    is_allowed: impl Fn(&Snapshot) -> bool,
) {
    let _work = container.gateway.drain.work();
    let is_revoked = |snapshot: &Snapshot| {
        (snapshot.condition != Condition::Open || !is_allowed(snapshot)).then_some(())
    };
    let is_whole = tokio::select! {
        biased;
        () = container.until(is_revoked) => false,
        copied = tokio::io::copy_bidirectional(&mut one, &mut other) => copied.is_ok(),
    };
    if !is_whole {
        let _ = socket2::SockRef::from(&other).set_linger(Some(std::time::Duration::ZERO));
    }
}
