//! Serves a container's listeners.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, Type};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{DNS_PORT, Listeners};
use crate::container::Container;
use crate::intercept::Socket;
use crate::log::{self, Level};
use crate::{dns, intercept};

/// After a failed accept, as when descriptors have run out, so that the loop does not spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Takes connections and queries until the returned tasks are dropped.
pub fn serve(container: &Arc<Container>, listeners: Listeners) -> io::Result<JoinSet<()>> {
    let places = Arc::new(Semaphore::new(container.gateway.limits.connections.get() as usize));
    let mut tasks = JoinSet::new();
    for socket in listeners.0 {
        let container = container.clone();
        match SockRef::from(&socket).r#type()? {
            Type::DGRAM => {
                tasks.spawn(dns::serve_udp(container, UdpSocket::from_std(socket.into())?))
            }
            _ => tasks.spawn(accept(
                container,
                TcpListener::from_std(socket.into())?,
                places.clone(),
            )),
        };
    }
    let container = container.clone();
    tasks.spawn(async move { container.keep_tidy().await });
    Ok(tasks)
}

async fn accept(container: Arc<Container>, listener: TcpListener, places: Arc<Semaphore>) {
    let mut warned = false;
    loop {
        // The local address of a transparent socket is the one that the client dialled.
        let Ok((dialled, stream)) =
            listener.accept().await.and_then(|(stream, _)| Ok((stream.local_addr()?, stream)))
        else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        if places.available_permits() == 0 && !std::mem::replace(&mut warned, true) {
            log::line(
                Level::Warn,
                format_args!(
                    "{} has reached limits.connections; new ones wait for a place",
                    container.id
                ),
            );
        }
        let Ok(place) = places.clone().acquire_owned().await else { return };
        let (container, socket) = (container.clone(), Socket::new(stream, place));
        match dialled.port() {
            DNS_PORT => tokio::spawn(dns::serve_tcp(container, socket)),
            _ => tokio::spawn(intercept::serve(container, socket, dialled)),
        };
    }
}
