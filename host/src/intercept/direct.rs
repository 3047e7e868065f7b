//! Joins a workload to one of its `peers`, and a visitor to a published port.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use outbound_message::{Code, Problem};
use outbound_policy::Destination;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Inbound, Socket};
use crate::capture::door::Door;
use crate::container::{Container, Snapshot};
use crate::dispatch::Arrival;
use crate::log::{self, Level};

pub async fn serve_peer(inbound: Inbound, workload: Socket, door: Arc<Door>, peer: Destination) {
    workload.reset.arm();
    let container = &inbound.container;
    let opening =
        async { Ok((container.connections.place().await?, dial(container, &door, &peer).await?)) };
    match container.open_peer(&peer, opening).await {
        Ok((_place, (stream, address))) => {
            let is_allowed = |snapshot: &Snapshot| {
                snapshot.policy.is_peer(&peer) && snapshot.policy.denied_address(address).is_none()
            };
            join(container, workload, stream, is_allowed).await;
        }
        Err(problem) => inbound.refuse(&problem.about(&peer)),
    }
}

async fn dial(
    container: &Container,
    door: &Door,
    peer: &Destination,
) -> Result<(TcpStream, SocketAddr), Problem> {
    let unreachable = |why: &dyn Display| {
        Code::Unreachable.because(format_args!("the peer {peer} cannot be reached: {why}"))
    };
    let addresses = match peer.host.name() {
        Some(name) => door.resolve(name).await.map_err(|error| unreachable(&error))?,
        None => peer.host.ip().into_iter().collect(),
    };
    let mut problem = unreachable(&"the container's network has no private address of that name");
    for address in addresses.into_iter().map(|ip| SocketAddr::new(ip, peer.port)) {
        let denied = container.current().policy.denied_address(address).cloned();
        problem = match denied {
            Some(pattern) => Code::AddressDenied.because(format_args!(
                "the address of the peer {peer} is denied by \"{pattern}\" in deniedHosts"
            )),
            None => match door.dial(address).await {
                Ok(stream) => return Ok((stream, address)),
                Err(error) => unreachable(&error),
            },
        };
    }
    Err(problem)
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
        container.check_open(&container.current())?;
        container.note_arrival(Arrival { protocol: "tcp", from, port }).await?;
        let place = container.connections.place().await?;
        door.dial_own(port).await.map(|server| (place, server)).map_err(|error| {
            Code::Unreachable.because(format_args!("port {port} inside cannot be reached: {error}"))
        })
    };
    match opening.await {
        Ok((_place, server)) => join(&container, visitor, server, |_| true).await,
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
        (container.check_open(snapshot).is_err() || !is_allowed(snapshot)).then_some(())
    };
    let is_open = || is_revoked(&container.current()).is_none();
    let is_whole = {
        let ((from_one, to_one), (from_other, to_other)) = (io::split(&mut one), other.split());
        let copying = async {
            tokio::try_join!(copy(from_one, to_other, &is_open), copy(from_other, to_one, &is_open))
        };
        tokio::select! {
            biased;
            () = container.until(is_revoked) => false,
            copied = copying => copied.is_ok(),
        }
    };
    if !is_whole {
        let _ = socket2::SockRef::from(&other).set_linger(Some(std::time::Duration::ZERO));
        one.abort();
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    is_open: impl Fn() -> bool,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(8 * 1024);
    while from.read_buf(&mut chunk).await? > 0 {
        // Asked after the read, as what was read may have been written after the revocation.
        if !is_open() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        to.write_all(&chunk).await?;
        chunk.clear();
    }
    to.shutdown().await
}
