//! Serves a container's listeners.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::door::Door;
use super::{DNS_PORT, Listeners, Role, arrivals};
use crate::container::Container;
use crate::intercept::{Inbound, Socket};
use crate::log::{self, Level};
use crate::{dns, intercept, listen};

/// Connections and queries are taken until this is dropped. Those that are open then end too, unless
/// the host is draining.
pub struct Served {
    _tasks: JoinSet<()>,
    acceptor: Acceptor,
}

#[derive(Clone)]
struct Acceptor {
    container: Arc<Container>,
    is_cut: Arc<AtomicBool>,
    has_warned: bool,
}

pub fn serve(container: &Arc<Container>, listeners: Listeners) -> io::Result<Served> {
    let (mut peers, mut ports, mut sockets) = (None, None, Vec::new());
    for (role, socket) in listeners.roles.into_iter().zip(listeners.sockets) {
        match role {
            Role::Peers(hosts) => peers = Some(Arc::new(Door::new(socket, hosts))),
            Role::Ports => ports = Some(Arc::new(Door::new(socket, Vec::new()))),
            role => sockets.push((role, socket)),
        }
    }
    let acceptor =
        Acceptor { container: container.clone(), is_cut: Arc::default(), has_warned: false };
    let mut tasks = JoinSet::new();
    for (role, socket) in sockets {
        let acceptor = acceptor.clone();
        rustix::io::ioctl_fionbio(&socket, true)?;
        match (role, ports.clone()) {
            (Role::Tcp, _) => {
                tasks.spawn(acceptor.capture(TcpListener::from_std(socket.into())?, peers.clone()))
            }
            (Role::Dns, _) => {
                tasks.spawn(dns::serve_udp(acceptor.container, UdpSocket::from_std(socket.into())?))
            }
            (Role::Arrivals, _) => {
                // SAFETY: it owns the descriptor, and never replaces it.
                let socket =
                    unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
                tasks.spawn(arrivals::record(acceptor.container, socket))
            }
            (Role::Published(port), Some(door)) => {
                tasks.spawn(acceptor.publish(TcpListener::from_std(socket.into())?, door, port))
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
    }
    Ok(Served { _tasks: tasks, acceptor })
}

impl Drop for Served {
    fn drop(&mut self) {
        let Acceptor { container, is_cut, .. } = &self.acceptor;
        is_cut.store(!container.gateway.drain.has_begun(), Relaxed);
    }
}

impl Acceptor {
    async fn capture(mut self, listener: TcpListener, peers: Option<Arc<Door>>) {
        loop {
            let (stream, _) = listen::next(|| listener.accept()).await;
            // The local address of a transparent socket is the one that the client dialled.
            let Ok(dialled) = stream.local_addr() else { continue };
            let socket = self.take(stream).await;
            let inbound = Inbound::captured(self.container.clone(), dialled);
            match peers.as_ref().and_then(|door| Some((door, inbound.peer(&door.hosts)?))) {
                _ if dialled.port() == DNS_PORT => {
                    tokio::spawn(dns::serve_tcp(self.container.clone(), socket))
                }
                Some((door, peer)) => {
                    tokio::spawn(intercept::serve_peer(inbound, socket, door.clone(), peer))
                }
                None => tokio::spawn(intercept::serve(inbound, socket, &[])),
            };
        }
    }

    async fn publish(mut self, listener: TcpListener, door: Arc<Door>, port: u16) {
        loop {
            let (stream, from) = listen::next(|| listener.accept()).await;
            let _ = stream.set_nodelay(true);
            let socket = self.take(stream).await;
            tokio::spawn(intercept::serve_visitor(
                self.container.clone(),
                socket,
                from,
                door.clone(),
                port,
            ));
        }
    }

    /// Waits for a place under the container's limit, and one under the host's.
    async fn take(&mut self, stream: TcpStream) -> Socket {
        let container = &self.container;
        if container.places.available_permits() == 0
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::line(
                Level::Warn,
                format_args!(
                    "{} has reached limits.connections; new ones wait for a place",
                    container.id
                ),
            );
        }
        let places = (
            container.places.clone().acquire_owned().await,
            container.gateway.places.clone().acquire_owned().await,
        );
        Socket::new(stream, places).until(self.is_cut.clone())
    }
}
