//! Makes every address local, so that any connection reaches the rules. Existing addresses and
//! routes are kept.

use std::io;
use std::net::IpAddr;

use netlink_bindings::traits::NetlinkRequest;
use netlink_bindings::{rt_addr, rt_link, rt_route, rt_rule};
use netlink_socket2::NetlinkSocket;

use super::{Family, LOOPBACK};

/// The routing table to use when the namespace's main table belongs to someone else.
pub(super) const TABLE: u32 = 0x6f62;

/// `ip rule priority PRIORITY iif FROM fwmark MARK lookup TABLE`
pub(super) struct RoutingRule<'a> {
    pub from: &'a str,
    pub mark: Option<u32>,
    pub priority: u32,
}

pub(super) fn add_own_address(family: Family) -> io::Result<()> {
    bring_loopback_up()?;
    let address = rt_addr::Ifaddrmsg {
        ifa_family: family.number(),
        ifa_prefixlen: if family.own.is_ipv4() { 32 } else { 128 },
        ifa_flags: libc::IFA_F_NODAD as u8,
        ifa_scope: libc::RT_SCOPE_UNIVERSE,
        ifa_index: LOOPBACK,
    };
    let mut request = rt_addr::Request::new().set_create().set_excl().op_newaddr_do(&address);
    request.encode().push_local(family.own).push_address(family.own);
    apply(&request)
}

/// `ip route add local default dev lo table TABLE src SOURCE`
pub(super) fn make_all_local(family: Family, table: u32, source: Option<IpAddr>) -> io::Result<()> {
    bring_loopback_up()?;
    let route = rt_route::Rtmsg {
        rtm_family: family.number(),
        rtm_protocol: libc::RTPROT_BOOT,
        rtm_scope: libc::RT_SCOPE_HOST,
        rtm_type: libc::RTN_LOCAL,
        ..Default::default()
    };
    let mut request = rt_route::Request::new().set_create().set_excl().op_newroute_do(&route);
    let attributes = request.encode().push_table(table).push_oif(LOOPBACK);
    source.into_iter().fold(attributes, |attributes, source| attributes.push_prefsrc(source));
    apply(&request)
}

impl RoutingRule<'_> {
    pub fn add(&self, family: Family) -> io::Result<()> {
        let mut request =
            rt_rule::Request::new().set_create().set_excl().op_newrule_do(&header(family));
        self.describe(request.encode());
        apply(&request)
    }

    pub fn remove(&self, family: Family) -> io::Result<()> {
        let mut request = rt_rule::Request::new().op_delrule_do(&header(family));
        self.describe(request.encode());
        apply(&request)
    }

    fn describe(&self, attributes: rt_rule::PushFibRuleAttrs<&mut Vec<u8>>) {
        let attributes = attributes
            .push_priority(self.priority)
            .push_iifname_bytes(self.from.as_bytes())
            .push_table(TABLE);
        self.mark.into_iter().fold(attributes, |attributes, mark| attributes.push_fwmark(mark));
    }
}

fn header(family: Family) -> rt_rule::FibRuleHdr {
    rt_rule::FibRuleHdr {
        family: family.number(),
        action: rt_rule::FrAct::ToTbl as u8,
        ..Default::default()
    }
}

fn bring_loopback_up() -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    let link = rt_link::Ifinfomsg {
        ifi_index: LOOPBACK.cast_signed(),
        ifi_flags: up,
        ifi_change: up,
        ..Default::default()
    };
    apply(&rt_link::Request::new().op_setlink_do(&link))
}

fn apply(request: &impl NetlinkRequest) -> io::Result<()> {
    match NetlinkSocket::new().request(request)?.recv_ack().map_err(super::nft::os_error) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
