//! Serves a container's listeners.

use std::io;
use std::sync::Arc;

use socket2::{SockRef, Type};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use super::{DNS_PORT, Listeners};
use crate::container::Container;
use crate::intercept::{Inbound, Socket};
use crate::log::{self, Level};
use crate::{dns, intercept, listen};

/// Takes connections and queries until the returned tasks are dropped.
pub fn serve(container: &Arc<Container>, listeners: Listeners) -> io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    for socket in listeners.0 {
        let container = container.clone();
        match SockRef::from(&socket).r#type()? {
            Type::DGRAM => {
                tasks.spawn(dns::serve_udp(container, UdpSocket::from_std(socket.into())?))
            }
            _ => tasks.spawn(accept(container, TcpListener::from_std(socket.into())?)),
        };
    }
    Ok(tasks)
}

async fn accept(container: Arc<Container>, listener: TcpListener) {
    let mut warned = false;
    loop {
        let (stream, _) = listen::next(|| listener.accept()).await;
        // The local address of a transparent socket is the one that the client dialled.
        let Ok(dialled) = stream.local_addr() else { continue };
        if container.places.available_permits() == 0 && !std::mem::replace(&mut warned, true) {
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
        let (container, socket) = (container.clone(), Socket::new(stream, places));
        match dialled.port() {
            DNS_PORT => tokio::spawn(dns::serve_tcp(container, socket)),
            _ => tokio::spawn(intercept::serve(Inbound::captured(container, dialled), socket, &[])),
        };
    }
}
