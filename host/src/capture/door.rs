//! How the host gets a connection that starts inside a container's namespace, which it cannot enter.
//!
//! It sends one datagram to whoever attached the namespace, with a socket for the answer.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use outbound_message::{Code, Problem};
use serde::{Deserialize, Serialize};

use crate::channel::{self, Channel};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize, Serialize)]
pub enum Dial {
    /// A port of the container's own.
    Own(u16),
    /// A host and a port, on the container's own network.
    Peer(String),
}

/// The host's side.
pub struct Door(OwnedFd);

/// Answers each [`Dial`] from the calling thread's namespace from now on, and returns the host's side.
pub fn open(
    dial_peer: impl Fn(&str) -> io::Result<TcpStream> + Send + Sync + 'static,
) -> io::Result<OwnedFd> {
    let ((ours, theirs), dial_peer) = (UnixDatagram::pair()?, Arc::new(dial_peer));
    let attend = move || {
        let mut json = [0; 1024];
        while let Ok((length, mut sockets)) = channel::receive_piece(&ours, &mut json) {
            let (Ok(dial), Some(back)) = (serde_json::from_slice(&json[..length]), sockets.pop())
            else {
                continue;
            };
            let dial_peer = dial_peer.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                let back = Channel::new(UnixStream::from(back));
                let dialled = match dial {
                    Dial::Own(port) => dial_own(port),
                    Dial::Peer(destination) => dial_peer(&destination),
                };
                match dialled {
                    Ok(stream) => back.send_with(&Ok::<(), String>(()), &[stream.into()]),
                    Err(error) => back.send(&Err::<(), _>(error.to_string())),
                }
            });
        }
    };
    std::thread::Builder::new().name("door".into()).spawn(attend)?;
    Ok(theirs.into())
}

/// A development server may listen on either.
fn dial_own(port: u16) -> io::Result<TcpStream> {
    let dial = |address: SocketAddr| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
    dial((Ipv4Addr::LOCALHOST, port).into())
        .or_else(|error| dial((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))
}

impl Door {
    pub fn new(socket: OwnedFd) -> Self {
        Self(socket)
    }

    pub async fn dial(&self, dial: Dial) -> Result<tokio::net::TcpStream, Problem> {
        let asking = async {
            let (ours, theirs) = UnixStream::pair()?;
            let flags = rustix::net::SendFlags::DONTWAIT;
            channel::send_piece(&self.0, &serde_json::to_vec(&dial)?, &[theirs.into()], flags)?;
            ours.set_nonblocking(true)?;
            let (answer, mut sockets) =
                channel::receive::<Result<(), String>>(&mut ours.try_into()?).await?;
            answer.map_err(io::Error::other)?;
            let stream = TcpStream::from(sockets.pop().ok_or(io::ErrorKind::InvalidData)?);
            stream.set_nonblocking(true).and(stream.set_nodelay(true))?;
            tokio::net::TcpStream::from_std(stream)
        };
        let asked = tokio::time::timeout(PATIENCE, asking).await.map_err(io::Error::from).flatten();
        asked.map_err(|error| match dial {
            Dial::Own(port) => Code::Unreachable
                .because(format_args!("port {port} of the container cannot be reached: {error}")),
            Dial::Peer(peer) => Code::Unreachable
                .because(format_args!("the peer {peer} cannot be reached: {error}")),
        })
    }
}
