//! Serves a container's listeners.

use std::io;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use super::door::Door;
use super::{DNS_PORT, Listeners, Role, arrivals};
use crate::container::Container;
use crate::intercept::{Inbound, Socket};
use crate::log::{self, Level};
use crate::{dns, intercept, listen};

/// Takes connections and queries until the returned tasks are dropped.
pub fn serve(container: &Arc<Container>, listeners: Listeners) -> io::Result<JoinSet<()>> {
    let mut sockets: Vec<_> = listeners.roles.into_iter().zip(listeners.sockets).collect();
    let [peers, ports] = [Role::Peers, Role::Ports].map(|wanted| {
        let (_, socket) = sockets.extract_if(.., |(role, _)| *role == wanted).next()?;
        Some(Arc::new(Door::new(socket)))
    });
    let mut tasks = JoinSet::new();
    for (role, socket) in sockets {
        let container = container.clone();
        rustix::io::ioctl_fionbio(&socket, true)?;
        match (role, ports.clone()) {
            (Role::Tcp, _) => tasks.spawn(capture(
                container,
                TcpListener::from_std(socket.into())?,
                peers.clone(),
            )),
            (Role::Dns, _) => {
                tasks.spawn(dns::serve_udp(container, UdpSocket::from_std(socket.into())?))
            }
            (Role::Arrivals, _) => {
                // SAFETY: it owns the descriptor, and never replaces it.
                let socket =
                    unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
                tasks.spawn(arrivals::record(container, socket))
            }
            (Role::Published(port), Some(door)) => {
                tasks.spawn(publish(container, TcpListener::from_std(socket.into())?, door, port))
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
    }
    Ok(tasks)
}

async fn capture(container: Arc<Container>, listener: TcpListener, peers: Option<Arc<Door>>) {
    let mut warned = false;
    loop {
        let (stream, _) = listen::next(|| listener.accept()).await;
        // The local address of a transparent socket is the one that the client dialled.
        let Ok(dialled) = stream.local_addr() else { continue };
        let socket = Socket::new(stream, places(&container, &mut warned).await);
        match dialled.port() {
            DNS_PORT => tokio::spawn(dns::serve_tcp(container.clone(), socket)),
            _ => {
                let inbound = Inbound::captured(container.clone(), dialled);
                match peers.as_ref().filter(|_| inbound.is_peer()) {
                    Some(door) => {
                        tokio::spawn(intercept::serve_peer(inbound, socket, door.clone()))
                    }
                    None => tokio::spawn(intercept::serve(inbound, socket, &[])),
                }
            }
        };
    }
}

async fn publish(container: Arc<Container>, listener: TcpListener, door: Arc<Door>, port: u16) {
    let mut warned = false;
    loop {
        let (stream, from) = listen::next(|| listener.accept()).await;
        let _ = stream.set_nodelay(true);
        let socket = Socket::new(stream, places(&container, &mut warned).await);
        tokio::spawn(intercept::serve_visitor(container.clone(), socket, from, door.clone(), port));
    }
}

/// Waits for a place under the container's limit, and one under the host's.
async fn places(container: &Container, warned: &mut bool) -> impl Send + Sync + use<> {
    if container.places.available_permits() == 0 && !std::mem::replace(warned, true) {
        log::line(
            Level::Warn,
            format_args!(
                "{} has reached limits.connections; new ones wait for a place",
                container.id
            ),
        );
    }
    (
        container.places.clone().acquire_owned().await,
        container.gateway.places.clone().acquire_owned().await,
    )
}
