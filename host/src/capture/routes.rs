//! Brings `lo` up and makes every address local, so that any connection reaches the rules.

use std::io;

use netlink_bindings::traits::NetlinkRequest;
use netlink_bindings::{rt_addr, rt_link, rt_route};
use netlink_socket2::NetlinkSocket;

use super::Family;

/// The index of `lo` in every namespace.
const LOOPBACK: u32 = 1;

pub(super) fn configure(family: Family) -> io::Result<()> {
    let mut socket = NetlinkSocket::new();

    let up = libc::IFF_UP as u32;
    let link = rt_link::Ifinfomsg {
        ifi_index: LOOPBACK.cast_signed(),
        ifi_flags: up,
        ifi_change: up,
        ..Default::default()
    };
    apply(&mut socket, &rt_link::Request::new().op_setlink_do(&link))?;

    let address = rt_addr::Ifaddrmsg {
        ifa_family: family.number(),
        ifa_prefixlen: if family.own.is_ipv4() { 32 } else { 128 },
        ifa_flags: libc::IFA_F_NODAD as u8,
        ifa_scope: libc::RT_SCOPE_UNIVERSE,
        ifa_index: LOOPBACK,
    };
    let mut request = rt_addr::Request::new().set_create().op_newaddr_do(&address);
    request.encode().push_local(family.own).push_address(family.own);
    apply(&mut socket, &request)?;

    // ip route add local default dev lo src OWN
    let route = rt_route::Rtmsg {
        rtm_family: family.number(),
        rtm_table: libc::RT_TABLE_MAIN,
        rtm_protocol: libc::RTPROT_BOOT,
        rtm_scope: libc::RT_SCOPE_HOST,
        rtm_type: libc::RTN_LOCAL,
        ..Default::default()
    };
    let mut request = rt_route::Request::new().set_create().op_newroute_do(&route);
    request.encode().push_oif(LOOPBACK).push_prefsrc(family.own);
    apply(&mut socket, &request)
}

fn apply(socket: &mut NetlinkSocket, request: &impl NetlinkRequest) -> io::Result<()> {
    socket.request(request)?.recv_ack().map_err(super::rules::os_error)
}
