//! DNS over UDP and TCP.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UdpSocket;

use super::Names;
use super::answer::answer;
use crate::container::Container;
use crate::intercept::Socket;

/// More than any query needs, padding included.
const MAX_QUERY: usize = 1232;
const TCP_PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve_udp(container: Arc<Container>, socket: UdpSocket) {
    while socket.readable().await.is_ok() {
        // An error is that of one datagram, and the client will ask again.
        let _ = socket.try_io(Interest::READABLE, || answer_datagram(&container.names, &socket));
        tokio::task::coop::consume_budget().await;
    }
}

pub async fn serve_tcp(container: Arc<Container>, mut socket: Socket) {
    while let Ok(Ok(())) =
        tokio::time::timeout(TCP_PATIENCE, answer_message(&container.names, &mut socket)).await
    {
    }
}

/// The reply must come from whatever server the client believes it asked.
fn answer_datagram(names: &Names, socket: &UdpSocket) -> io::Result<()> {
    let (mut query, mut control) = ([0; MAX_QUERY], nix::cmsg_space!(libc::in6_pktinfo));
    let mut buffers = [IoSliceMut::new(&mut query)];
    let received = recvmsg::<SockaddrStorage>(
        socket.as_raw_fd(),
        &mut buffers,
        Some(&mut control),
        MsgFlags::empty(),
    )?;
    let (length, client, asked) = (received.bytes, received.address, received.cmsgs()?.next());
    let source = match &asked {
        Some(ControlMessageOwned::Ipv4PacketInfo(info)) => ControlMessage::Ipv4PacketInfo(info),
        Some(ControlMessageOwned::Ipv6PacketInfo(info)) => ControlMessage::Ipv6PacketInfo(info),
        _ => return Ok(()),
    };
    if let Some(reply) = answer(names, &query[..length]) {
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

async fn answer_message(names: &Names, socket: &mut Socket) -> io::Result<()> {
    let mut query = [0; MAX_QUERY];
    let query =
        query.get_mut(..socket.read_u16().await?.into()).ok_or(io::ErrorKind::InvalidData)?;
    socket.read_exact(query).await?;
    let reply = answer(names, query).ok_or(io::ErrorKind::InvalidData)?;
    socket.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}
