//! How the host gets a connection that starts inside a container's namespace, which it cannot enter.
//!
//! It sends one datagram to whoever attached the namespace, with a socket for the answer.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use crate::channel::{self, Channel};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 16 * 1024;

/// A container's own network, from inside.
pub trait Network: Send + Sync + 'static {
    fn resolve(&self, name: &str) -> Vec<IpAddr>;
    fn dial(&self, address: SocketAddr) -> io::Result<TcpStream>;
    /// Lets inbound connections in for as long as the result is open.
    fn open_gate(&self) -> io::Result<OwnedFd>;
}

#[derive(Deserialize, Serialize)]
enum Ask {
    Resolve(String),
    Dial(SocketAddr),
    DialOwn(u16),
    OpenGate,
}

/// A connection comes with it, or the socket of a gate.
type Answer = Result<Vec<IpAddr>, String>;

/// The host's side.
pub struct Door {
    socket: OwnedFd,
    /// The workload's `/etc/hosts`.
    pub hosts: Vec<(String, IpAddr)>,
}

/// Answers from the calling thread's namespace from now on, and returns the host's side. Without a
/// `network` it leads only to the container's own ports.
pub fn open(network: Option<Arc<dyn Network>>) -> io::Result<OwnedFd> {
    let (ours, theirs) = UnixDatagram::pair()?;
    let attend = move || {
        let mut json = [0; 1024];
        while let Ok((length, mut sockets)) = channel::receive_piece(&ours, &mut json) {
            if let (Ok(ask), Some(back)) = (serde_json::from_slice(&json[..length]), sockets.pop())
            {
                let network = network.clone();
                let _ = std::thread::Builder::new()
                    .spawn(move || answer(ask, network, &Channel::new(back.into())));
            }
        }
    };
    std::thread::Builder::new().name("door".into()).spawn(attend)?;
    Ok(theirs.into())
}

fn answer(ask: Ask, network: Option<Arc<dyn Network>>, back: &Channel) -> io::Result<()> {
    let dial = |address: SocketAddr| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
    let dialled = match (ask, network) {
        // A development server may listen on either.
        (Ask::DialOwn(port), _) => dial((Ipv4Addr::LOCALHOST, port).into())
            .or_else(|error| dial((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error)),
        (Ask::Resolve(name), Some(network)) => {
            return back.send(&Answer::Ok(network.resolve(&name)));
        }
        (Ask::Dial(address), Some(network)) => network.dial(address),
        (Ask::OpenGate, Some(network)) => {
            // This fails if the server no longer waits, as when a lockdown has come since it asked.
            back.send(&())?;
            return reply(network.open_gate(), back);
        }
        (_, None) => Err(io::ErrorKind::Unsupported.into()),
    };
    reply(dialled.map(OwnedFd::from), back)
}

fn reply(socket: io::Result<OwnedFd>, back: &Channel) -> io::Result<()> {
    match socket {
        Ok(socket) => back.send_with(&Answer::Ok(Vec::new()), &[socket]),
        Err(error) => back.send(&Answer::Err(error.to_string())),
    }
}

impl Door {
    pub fn new(socket: OwnedFd, hosts: Vec<(String, IpAddr)>) -> Self {
        Self { socket, hosts }
    }

    pub async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(self.ask(Ask::Resolve(name.to_owned())).await?.0)
    }

    pub async fn dial(&self, address: SocketAddr) -> io::Result<tokio::net::TcpStream> {
        self.connection(Ask::Dial(address)).await
    }

    pub async fn dial_own(&self, port: u16) -> io::Result<tokio::net::TcpStream> {
        self.connection(Ask::DialOwn(port)).await
    }

    async fn connection(&self, ask: Ask) -> io::Result<tokio::net::TcpStream> {
        let stream = TcpStream::from(self.ask(ask).await?.1.ok_or(io::ErrorKind::InvalidData)?);
        stream.set_nonblocking(true).and(stream.set_nodelay(true))?;
        tokio::net::TcpStream::from_std(stream)
    }

    /// Returns once this process has the only copy of the socket.
    pub(super) async fn open_gate(&self) -> io::Result<OwnedFd> {
        let mut back = self.send(&Ask::OpenGate)?;
        channel::receive_up_to::<()>(&mut back, MAX_ANSWER).await?;
        let (_, socket) = receive(&mut back).await?;
        let _end = back.read_u8().await;
        Ok(socket.ok_or(io::ErrorKind::InvalidData)?)
    }

    async fn ask(&self, ask: Ask) -> io::Result<(Vec<IpAddr>, Option<OwnedFd>)> {
        tokio::time::timeout(PATIENCE, receive(&mut self.send(&ask)?)).await?
    }

    /// Returns where the answer will come.
    fn send(&self, ask: &Ask) -> io::Result<tokio::net::UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        channel::send_piece(
            &self.socket,
            &serde_json::to_vec(ask)?,
            &[theirs.into()],
            rustix::net::SendFlags::DONTWAIT,
        )?;
        ours.set_nonblocking(true)?;
        ours.try_into()
    }
}

async fn receive(back: &mut tokio::net::UnixStream) -> io::Result<(Vec<IpAddr>, Option<OwnedFd>)> {
    let (answer, mut sockets) = channel::receive_up_to::<Answer>(back, MAX_ANSWER).await?;
    Ok((answer.map_err(io::Error::other)?, sockets.pop()))
}
