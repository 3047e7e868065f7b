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

use crate::channel::{self, Channel};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 16 * 1024;

/// A container's own network, from inside.
pub trait Network: Send + Sync + 'static {
    fn resolve(&self, name: &str) -> Vec<IpAddr>;
    fn dial(&self, address: SocketAddr) -> io::Result<TcpStream>;
}

#[derive(Deserialize, Serialize)]
enum Ask {
    Resolve(String),
    Dial(SocketAddr),
    DialOwn(u16),
}

/// A connection comes with it.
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
        (_, None) => Err(io::ErrorKind::Unsupported.into()),
    };
    match dialled {
        Ok(stream) => back.send_with(&Answer::Ok(Vec::new()), &[stream.into()]),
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

    async fn ask(&self, ask: Ask) -> io::Result<(Vec<IpAddr>, Option<OwnedFd>)> {
        let (ours, theirs) = UnixStream::pair()?;
        channel::send_piece(
            &self.socket,
            &serde_json::to_vec(&ask)?,
            &[theirs.into()],
            rustix::net::SendFlags::DONTWAIT,
        )?;
        ours.set_nonblocking(true)?;
        let mut ours = ours.try_into()?;
        let (answer, mut sockets) =
            tokio::time::timeout(PATIENCE, channel::receive_up_to::<Answer>(&mut ours, MAX_ANSWER))
                .await??;
        Ok((answer.map_err(io::Error::other)?, sockets.pop()))
    }
}
