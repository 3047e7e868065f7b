//! DNS over UDP and TCP.

use std::io::{self, IoSlice};
use std::mem::{MaybeUninit, offset_of};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use outbound_common::addresses::addresses_of;
use outbound_policy::Host;
use socket2::{MaybeUninitSlice, MsgHdr, MsgHdrMut, SockAddr, SockRef};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UdpSocket;

use crate::container::Container;
use crate::dns::answer::{Addresses, answer};
use crate::dns::names::SHARED;
use crate::intercept::Socket;

/// More than any query needs, padding included.
const MAX_QUERY: usize = 1232;
/// Room for one control message with the packet information of either family.
const MAX_CONTROL: usize = size_of::<(libc::cmsghdr, libc::in6_pktinfo)>();
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than a resolver's timeout.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn serve_udp(container: Arc<Container>, socket: UdpSocket) {
    while socket.readable().await.is_ok() {
        // An error affects only one datagram, and the client will retry.
        let _ = answer_datagram(&container, &socket).await;
        tokio::task::coop::consume_budget().await;
    }
}

pub async fn serve_tcp(container: Arc<Container>, mut socket: Socket) {
    while let Ok(Ok(())) =
        tokio::time::timeout(TCP_TIMEOUT, answer_message(&container, &mut socket)).await
    {}
}

/// If a name's slot cannot be stored, it gets the shared address, because after a crash the slot could be reused.
async fn resolve(container: &Arc<Container>, name: Host) -> Addresses {
    let is_direct = {
        let policy = &container.current().policy;
        policy.tunnels().has_host(&name) || policy.peers().has_host(&name)
    };
    let slot = container.names.slot_for(name, is_direct);
    if container.services.state.is_none() || container.names.is_reserved(slot) {
        return addresses_of(slot);
    }
    // Runs in a task, so that a timeout cannot cancel this write and let the next one race with it.
    let owner = container.clone();
    let storing = tokio::spawn(async move { owner.store_names(true).await });
    let _ = tokio::time::timeout(STORE_TIMEOUT, storing).await;
    addresses_of(if container.names.is_reserved(slot) { slot } else { SHARED })
}

/// The reply's source address must be the address that the client sent its query to.
async fn answer_datagram(container: &Arc<Container>, socket: &UdpSocket) -> io::Result<()> {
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
    let reply = answer(query, |name| resolve(container, name)).await;
    if let Some(reply) = reply.filter(|_| is_packet_info(control)) {
        let buffers = [IoSlice::new(&reply)];
        // Sending the query's packet information back makes its destination the source of the reply.
        let message = MsgHdr::new().with_addr(&client).with_buffers(&buffers).with_control(control);
        // Bypasses Tokio's readiness, because a full send buffer does not affect the queries that are waiting to be
        // read.
        let _ = SockRef::from(socket).sendmsg(&message, 0);
    }
    Ok(())
}

fn is_packet_info(control: &[u8]) -> bool {
    let field = |offset: usize| Some(i32::from_ne_bytes(*control.get(offset..)?.first_chunk()?));
    let level = field(offset_of!(libc::cmsghdr, cmsg_level));
    matches!(
        level.zip(field(offset_of!(libc::cmsghdr, cmsg_type))),
        Some((libc::IPPROTO_IP, libc::IP_PKTINFO) | (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO))
    )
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
