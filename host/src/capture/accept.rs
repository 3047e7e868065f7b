//! Serves a container's listeners.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use outbound_lanes::Task;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::door::Door;
use super::{DNS_PORT, Listeners, Role, arrivals};
use crate::container::Container;
use crate::intercept::{Inbound, Socket};
use crate::log::{self, Level};
use crate::{dns, intercept, listen};

/// Connections beyond a limit that are kept at once, and for how long, to be told so. More wait.
const EXCESS: usize = 64;
const EXCESS_LIFE: Duration = Duration::from_secs(2);

/// Connections and queries are taken until this is dropped. Those that are open then end too, unless
/// the host is draining.
pub struct Served {
    _tasks: Vec<Task<()>>,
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
    let (mut tasks, lane) = (Vec::new(), &container.lane);
    for (role, socket) in sockets {
        let acceptor = acceptor.clone();
        rustix::io::ioctl_fionbio(&socket, true)?;
        tasks.push(match (role, ports.clone()) {
            (Role::Tcp, _) => {
                lane.spawn(acceptor.capture(TcpListener::from_std(socket.into())?, peers.clone()))
            }
            (Role::Dns, _) => {
                lane.spawn(dns::serve_udp(acceptor.container, UdpSocket::from_std(socket.into())?))
            }
            (Role::Arrivals, _) => {
                // SAFETY: it owns the descriptor, and never replaces it.
                let socket =
                    unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
                lane.spawn(arrivals::record(acceptor.container, socket))
            }
            (Role::Files(_), _) => {
                lane.spawn(crate::dispatch::files::serve(acceptor.container, socket)?)
            }
            (Role::Published(port), Some(door)) => {
                lane.spawn(acceptor.publish(TcpListener::from_std(socket.into())?, door, port))
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        });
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
        let excess = Arc::new(Semaphore::new(EXCESS));
        loop {
            let (stream, _) = listen::next(|| listener.accept()).await;
            // The local address of a transparent socket is the one that the client dialled.
            let Ok(dialled) = stream.local_addr() else { continue };
            let (socket, is_excess) = match self.try_take() {
                Some(places) => (Socket::new(stream, places), false),
                None => (Socket::new(stream, excess.clone().acquire_owned().await), true),
            };
            let socket = socket.until(self.is_cut.clone());
            let mut inbound = Inbound::captured(self.container.clone(), dialled);
            inbound.is_excess = is_excess;
            let peer = peers.as_ref().and_then(|door| Some((door, inbound.peer(&door.hosts)?)));
            let serving: Pin<Box<dyn Future<Output = ()> + Send>> = match peer {
                _ if dialled.port() == DNS_PORT => {
                    Box::pin(dns::serve_tcp(self.container.clone(), socket))
                }
                Some(_) if is_excess => continue,
                Some((door, peer)) => {
                    Box::pin(intercept::serve_peer(inbound, socket, door.clone(), peer))
                }
                None => Box::pin(intercept::serve(inbound, socket, &[])),
            };
            let lane = &self.container.lane;
            match is_excess {
                true => lane.spawn(timeout(EXCESS_LIFE, serving)).detach(),
                false => lane.spawn(serving).detach(),
            }
        }
    }

    async fn publish(mut self, listener: TcpListener, door: Arc<Door>, port: u16) {
        loop {
            let (stream, from) = listen::next(|| listener.accept()).await;
            let _ = stream.set_nodelay(true);
            let Some(places) = self.try_take() else { continue };
            let socket = Socket::new(stream, places).until(self.is_cut.clone());
            let serving =
                intercept::serve_visitor(self.container.clone(), socket, from, door.clone(), port);
            self.container.lane.spawn(serving).detach();
        }
    }

    /// A place under the container's limit, and one under the host's.
    fn try_take(&mut self) -> Option<[OwnedSemaphorePermit; 2]> {
        let Container { id, places, gateway, .. } = &*self.container;
        let take = |places: &Arc<Semaphore>| places.clone().try_acquire_owned().ok();
        let taken = take(places).and_then(|own| Some([own, take(&gateway.places)?]));
        if taken.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            log::line(
                Level::Warn,
                format_args!(
                    "{id} has reached limits.connections or limits.hostConnections; new ones are refused"
                ),
            );
        }
        taken
    }
}
