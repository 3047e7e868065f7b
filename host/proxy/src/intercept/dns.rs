//! DNS over UDP and TCP.

use std::io::{self, IoSlice};
use std::mem::{MaybeUninit, offset_of};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use outbound_scheduler::Task;
use socket2::{MaybeUninitSlice, MsgHdr, MsgHdrMut, SockAddr, SockRef};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::dns_records::NameServer;
use crate::dns::answer::answer;
use crate::intercept::Socket;

/// More than any query needs, padding included.
const MAX_QUERY: usize = 1232;
const MAX_UDP_REPLY: usize = 512;
/// Room for one control message with the packet information of either family.
const MAX_CONTROL: usize = size_of::<(libc::cmsghdr, libc::in6_pktinfo)>();
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
/// How many queries of one UDP socket can wait at once, for the disk or for a real resolver.
const CONCURRENT_QUERIES: usize = 64;

struct Datagram {
    query: Vec<u8>,
    client: SockAddr,
    packet_info: Vec<u8>,
}

pub(super) async fn serve_udp(server: NameServer, socket: UdpSocket) {
    let (socket, permits) = (Arc::new(socket), Arc::new(Semaphore::new(CONCURRENT_QUERIES)));
    let mut answering: Vec<Task<()>> = Vec::new();
    while let Ok(permit) = permits.clone().acquire_owned().await
        && socket.readable().await.is_ok()
    {
        // An error affects only one datagram, and the client will retry.
        let Ok(datagram) = receive(&socket) else { continue };
        let (server, socket) = (server.clone(), socket.clone());
        answering.retain(|task| !task.is_finished());
        answering.push(outbound_scheduler::spawn(async move {
            answer_datagram(&server, &socket, datagram).await;
            drop(permit);
        }));
    }
}

pub(super) async fn serve_tcp(server: NameServer, mut socket: Socket) {
    while let Ok(Ok(())) =
        tokio::time::timeout(TCP_TIMEOUT, answer_message(&server, &mut socket)).await
    {}
}

fn receive(socket: &UdpSocket) -> io::Result<Datagram> {
    let mut query = [MaybeUninit::new(0); MAX_QUERY];
    let mut control = [MaybeUninit::new(0); MAX_CONTROL];
    // The kernel overwrites this address, which has room for either family.
    let mut client = SockAddr::from(SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)));
    let (length, control_length) = socket.try_io(Interest::READABLE, || {
        let mut buffers = [MaybeUninitSlice::new(&mut query)];
        let mut message = MsgHdrMut::new()
            .with_addr(&mut client)
            .with_buffers(&mut buffers)
            .with_control(&mut control);
        Ok((SockRef::from(socket).recvmsg(&mut message, 0)?, message.control_len()))
    })?;
    // SAFETY: both buffers were filled with zeros.
    let (query, control) =
        unsafe { (query[..length].assume_init_ref(), control[..control_length].assume_init_ref()) };
    Ok(Datagram { query: query.into(), client, packet_info: control.into() })
}

/// The reply's source address must be the address that the client sent its query to.
async fn answer_datagram(server: &NameServer, socket: &UdpSocket, datagram: Datagram) {
    let Datagram { query, client, packet_info } = datagram;
    let reply = answer(&query, MAX_UDP_REPLY, |query| server.records_for(query)).await;
    if let Some(reply) = reply.filter(|_| is_packet_info(&packet_info)) {
        let buffers = [IoSlice::new(&reply)];
        // Sending the query's packet information back makes its destination the source of the reply.
        let message =
            MsgHdr::new().with_addr(&client).with_buffers(&buffers).with_control(&packet_info);
        // Bypasses Tokio's readiness, because a full send buffer does not affect the queries that are waiting to be
        // read.
        let _ = SockRef::from(socket).sendmsg(&message, 0);
    }
}

fn is_packet_info(control: &[u8]) -> bool {
    let field = |offset: usize| Some(i32::from_ne_bytes(*control.get(offset..)?.first_chunk()?));
    let level = field(offset_of!(libc::cmsghdr, cmsg_level));
    matches!(
        level.zip(field(offset_of!(libc::cmsghdr, cmsg_type))),
        Some((libc::IPPROTO_IP, libc::IP_PKTINFO) | (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO))
    )
}

async fn answer_message(server: &NameServer, socket: &mut Socket) -> io::Result<()> {
    let mut query = [0; MAX_QUERY];
    let query =
        query.get_mut(..socket.read_u16().await?.into()).ok_or(io::ErrorKind::InvalidData)?;
    socket.read_exact(query).await?;
    let reply = answer(query, u16::MAX.into(), |query| server.records_for(query)).await;
    let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
    socket.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}
