//! DNS over UDP and TCP.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
};
use outbound_policy::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UdpSocket;

use super::answer::{Addresses, answer};
use super::names::{SHARED, addresses_of};
use crate::container::Container;
use crate::intercept::Socket;

/// More than any query needs, padding included.
const MAX_QUERY: usize = 1232;
const TCP_PATIENCE: Duration = Duration::from_secs(10);
/// Less than a resolver waits for its answer.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn serve_udp(container: Arc<Container>, socket: UdpSocket) {
    while socket.readable().await.is_ok() {
        // An error is that of one datagram, and the client will ask again.
        let _ = answer_datagram(&container, &socket).await;
        tokio::task::coop::consume_budget().await;
    }
}

pub async fn serve_tcp(container: Arc<Container>, mut socket: Socket) {
    while let Ok(Ok(())) =
        tokio::time::timeout(TCP_PATIENCE, answer_message(&container, &mut socket)).await
    {}
}

/// A name whose slot cannot be stored gets the shared address, as a crash could give its own to another.
async fn resolve(container: &Arc<Container>, name: Host) -> Addresses {
    let is_direct = {
        let policy = &container.current().policy;
        policy.tunnels().has_host(&name) || policy.peers().has_host(&name)
    };
    let slot = container.names.slot_for(name, is_direct);
    if container.gateway.state.is_none() || container.names.is_reserved(slot) {
        return addresses_of(slot);
    }
    // In a task, as a write must not be overtaken by the next.
    let owner = container.clone();
    let storing = tokio::spawn(async move { owner.store_names(true).await });
    let _ = tokio::time::timeout(STORE_TIMEOUT, storing).await;
    addresses_of(if container.names.is_reserved(slot) { slot } else { SHARED })
}

/// The reply must come from whatever server the client believes it asked.
async fn answer_datagram(container: &Arc<Container>, socket: &UdpSocket) -> io::Result<()> {
    let mut query = [0; MAX_QUERY];
    let (length, client, asked) = socket.try_io(Interest::READABLE, || {
        let (mut buffers, mut control) =
            ([IoSliceMut::new(&mut query)], nix::cmsg_space!(libc::in6_pktinfo));
        let received = recvmsg::<SockaddrStorage>(
            socket.as_raw_fd(),
            &mut buffers,
            Some(&mut control),
            MsgFlags::empty(),
        )?;
        let asked = received.cmsgs()?.next();
        Ok((received.bytes, received.address, asked))
    })?;
    let reply = answer(&query[..length], |name| resolve(container, name)).await;
    let source = match &asked {
        Some(ControlMessageOwned::Ipv4PacketInfo(info)) => ControlMessage::Ipv4PacketInfo(info),
        Some(ControlMessageOwned::Ipv6PacketInfo(info)) => ControlMessage::Ipv6PacketInfo(info),
        _ => return Ok(()),
    };
    if let Some(reply) = reply {
        // A full buffer here says nothing about the queries that wait to be read.
        let _ = sendmsg(
            socket.as_raw_fd(),
            &[IoSlice::new(&reply)],
            &[source],
            MsgFlags::empty(),
            client.as_ref(),
        );
    }
    Ok(())
}

async fn answer_message(container: &Arc<Container>, socket: &mut Socket) -> io::Result<()> {
    let mut query = [0; MAX_QUERY];
    let query =
        query.get_mut(..socket.read_u16().await?.into()).ok_or(io::ErrorKind::InvalidData)?;
    socket.read_exact(query).await?;
    let reply =
        answer(query, |name| resolve(container, name)).await.ok_or(io::ErrorKind::InvalidData)?;
    socket.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}
