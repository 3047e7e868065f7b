//! The interfaces of the calling thread's network namespace.

use std::io;
use std::os::fd::OwnedFd;

use netlink_bindings::rt_link;
use netlink_socket2::NetlinkSocket;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

#[derive(PartialEq)]
pub(super) struct Interface {
    pub index: u32,
    pub name: String,
    /// The driver, such as `veth` or `bridge`. Empty for a physical interface.
    pub kind: String,
    pub is_ethernet: bool,
    pub is_enslaved: bool,
    pub is_up: bool,
}

/// A subscription to interfaces being added, removed or changed.
pub(super) struct InterfaceChanges(OwnedFd);

pub(super) fn all() -> io::Result<Vec<Interface>> {
    let (mut socket, mut links) = (NetlinkSocket::new(), Vec::new());
    let request = rt_link::Request::new().op_getlink_dump(&rt_link::Ifinfomsg::default());
    let mut replies = socket.request(&request)?;
    while let Some(reply) = replies.recv() {
        let (header, attributes) = reply.map_err(super::nft::os_error)?;
        let text =
            |text: Option<&std::ffi::CStr>| text.unwrap_or_default().to_string_lossy().into_owned();
        links.push(Interface {
            index: header.ifi_index.cast_unsigned(),
            name: text(attributes.get_ifname().ok()),
            kind: text(attributes.get_linkinfo().and_then(|info| info.get_kind()).ok()),
            is_ethernet: header.ifi_type == libc::ARPHRD_ETHER,
            is_up: header.ifi_flags & libc::IFF_UP.cast_unsigned() != 0,
            is_enslaved: attributes.get_master().is_ok(),
        });
    }
    Ok(links)
}

impl Interface {
    pub fn is_tap(&self) -> bool {
        self.kind == "tun" && self.is_ethernet
    }
}

impl InterfaceChanges {
    pub fn follow() -> io::Result<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, libc::RTMGRP_LINK.cast_unsigned()))?;
        Ok(Self(socket))
    }

    pub fn next(&self) -> io::Result<()> {
        match rustix::net::recv(&self.0, &mut [0_u8; 1], RecvFlags::empty()) {
            Ok(_) | Err(Errno::INTR | Errno::NOBUFS) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
