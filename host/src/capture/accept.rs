//! Serves a container's listeners.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use outbound_budget::{Idle, Reservation, Wait};
use outbound_lanes::Task;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::door::Door;
use super::{DNS_PORT, Listeners, Role, arrivals, inbound};
use crate::budgets::ConnectionSlot;
use crate::container::Container;
use crate::intercept::{Inbound, Socket};
use crate::log::{self, Level};
use crate::{dns, intercept, listen};

/// How long a connection beyond a limit is kept, to be told so.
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
    cut: Arc<SetOnce<()>>,
    has_warned: Arc<AtomicBool>,
}

/// What a connection holds from the moment that it is accepted.
enum Admission {
    Slot(ConnectionSlot),
    /// It has yet to get a slot, or to be refused.
    Excess(Reservation),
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
        Acceptor { container: container.clone(), cut: Arc::default(), has_warned: Arc::default() };
    let (mut tasks, lane) = (Vec::new(), &container.lane);
    for (role, socket) in sockets {
        let acceptor = acceptor.clone();
        rustix::io::ioctl_fionbio(&socket, true)?;
        let task =
            match (role, ports.clone()) {
                (Role::Tcp, _) => lane
                    .spawn(acceptor.capture(TcpListener::from_std(socket.into())?, peers.clone())),
                (Role::Dns, _) => lane
                    .spawn(dns::serve_udp(acceptor.container, UdpSocket::from_std(socket.into())?)),
                (Role::Arrivals, Some(door)) => {
                    tasks.push(lane.spawn(inbound::control(container.clone(), door)));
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
            };
        tasks.push(task);
    }
    Ok(Served { _tasks: tasks, acceptor })
}

impl Drop for Served {
    fn drop(&mut self) {
        if !self.acceptor.container.gateway.drain.has_begun() {
            let _ = self.acceptor.cut.set(());
        }
    }
}

impl Acceptor {
    async fn capture(self, listener: TcpListener, peers: Option<Arc<Door>>) {
        loop {
            let (stream, _) = listen::next(|| listener.accept()).await;
            let Some(admission) = self.admit().await else { continue };
            let serving = self.clone().serve_captured(stream, admission, peers.clone());
            self.spawn(Box::pin(serving));
        }
    }

    async fn serve_captured(
        self,
        stream: TcpStream,
        admission: Admission,
        peers: Option<Arc<Door>>,
    ) {
        // The local address of a transparent socket is the one that the client dialled.
        let Ok(dialled) = stream.local_addr() else { return };
        let (socket, is_excess) = self.socket(stream, admission).await;
        let mut inbound = Inbound::captured(self.container.clone(), dialled);
        inbound.is_excess = is_excess;
        let peer = peers.as_ref().and_then(|door| Some((door, inbound.peer(&door.hosts)?)));
        let serving: Pin<Box<dyn Future<Output = ()> + Send>> = match peer {
            _ if dialled.port() == DNS_PORT => {
                Box::pin(dns::serve_tcp(self.container.clone(), socket))
            }
            Some(_) if is_excess => return,
            Some((door, peer)) => {
                Box::pin(intercept::serve_peer(inbound, socket, door.clone(), peer))
            }
            None => Box::pin(intercept::serve(inbound, socket, &[])),
        };
        match is_excess {
            true => drop(timeout(EXCESS_LIFE, serving).await),
            false => serving.await,
        }
    }

    async fn publish(self, listener: TcpListener, door: Arc<Door>, port: u16) {
        loop {
            let (stream, from) = listen::next(|| listener.accept()).await;
            let _ = stream.set_nodelay(true);
            let Some(admission) = self.admit().await else { continue };
            let (this, door) = (self.clone(), door.clone());
            let serving = async move {
                if let (socket, false) = this.socket(stream, admission).await {
                    intercept::serve_visitor(this.container, socket, from, door, port).await;
                }
            };
            self.spawn(Box::pin(serving));
        }
    }

    /// Serves a connection until it ends, or the launcher detaches.
    fn spawn(&self, serving: impl Future + Send + 'static) {
        let cut = self.cut.clone();
        let serving = async move {
            tokio::select! {
                biased;
                _ = cut.wait() => {}
                _ = serving => {}
            }
        };
        self.container.lane.spawn(serving).detach();
    }

    /// While this waits, further connections stay in the listener's backlog.
    async fn admit(&self) -> Option<Admission> {
        Some(match self.container.clients.try_take(&Idle::default()) {
            Some(slot) => Admission::Slot(slot),
            None => {
                Admission::Excess(self.container.excess.reserve(1, Wait::ForRelease).await.ok()?)
            }
        })
    }

    /// Waits for idle connections to close if it must. Says whether there was no slot even so.
    async fn socket(&self, stream: TcpStream, admission: Admission) -> (Socket, bool) {
        let slot = match admission {
            Admission::Slot(slot) => Ok(slot),
            Admission::Excess(excess) => {
                let (clients, idle) = (&self.container.clients, Idle::default());
                Box::pin(clients.take(&idle, Wait::ForIdle)).await.map_err(|why| (why, excess))
            }
        };
        let (socket, is_excess) = match slot {
            Ok(slot) => (Socket::new(stream, slot.idle.clone(), slot), false),
            Err((why, excess)) => {
                if !self.has_warned.swap(true, Relaxed) {
                    let text = format_args!("new connections are refused: {}", why.message);
                    log::about(&self.container.id, Level::Warn, text);
                }
                (Socket::new(stream, Idle::default(), excess), true)
            }
        };
        (socket.until(self.cut.clone()), is_excess)
    }
}
