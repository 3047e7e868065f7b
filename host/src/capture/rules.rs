//! The nftables rules, sent over netlink so that no `nft` program is needed.
//!
//! ```text
//! table inet outbound {
//!     chain output {                    # What is refused here fails in the sender's own call.
//!         meta l4proto tcp accept
//!         udp dport 53 accept           # The host's socket is bound to port 53 of every address.
//!         ip daddr { LOOPBACK, OWN } accept
//!         reject
//!     }
//!     chain prerouting {
//!         tcp dport 53 tproxy to LISTENER accept
//!         ip daddr { LOOPBACK, OWN } accept
//!         meta l4proto tcp tproxy to LISTENER accept
//!         udp dport 53 accept
//!     }                                 # Both drop the rest.
//! }
//! ```

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use netlink_bindings::nftables::{
    Chained, CmpOps, MetaKeys, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, RejectInetCode,
    RejectTypes, VerdictCode,
};
use netlink_bindings::traits::Pusher;
use netlink_socket2::{NetlinkSocket, ReplyError};
use rustix::net::{AddressFamily, SocketType, netlink};

use super::{CaptureError, DNS_PORT, Family};

const TABLE: &CStr = c"outbound";
const OUTPUT: &CStr = c"output";
const PREROUTING: &CStr = c"prerouting";
/// That of `mangle`, where TPROXY belongs.
const PRIORITY: i32 = -150;

/// One test or action of a rule.
#[derive(Clone)]
enum Step {
    Meta(MetaKeys, u8),
    /// The bytes at an offset of a header are these.
    Bytes(PayloadBase, u32, Vec<u8>),
    Tproxy(Family),
    Accept,
    Reject,
}

type Rule = Vec<Step>;

pub(super) fn install(families: &[Family]) -> Result<(), CaptureError> {
    let tcp = || Step::Meta(MetaKeys::L4Proto, libc::IPPROTO_TCP as u8);
    let udp = || Step::Meta(MetaKeys::L4Proto, libc::IPPROTO_UDP as u8);
    let dns = || Step::Bytes(PayloadBase::TransportHeader, 2, DNS_PORT.to_be_bytes().into());
    let local = || families.iter().flat_map(|&family| stays_inside(family));
    let capture = |tests: Rule| {
        families.iter().map(move |&family| {
            [vec![of_family(family)], tests.clone(), vec![Step::Tproxy(family), Step::Accept]]
                .concat()
        })
    };
    let dns_over_udp = || vec![udp(), dns(), Step::Accept];

    let output = [vec![tcp(), Step::Accept], dns_over_udp()]
        .into_iter()
        .chain(local())
        .chain([vec![Step::Reject]]);
    let prerouting = capture(vec![tcp(), dns()])
        .chain(local())
        .chain(capture(vec![tcp()]))
        .chain([dns_over_udp()]);

    // The library would report any failure to open the socket as EPERM.
    rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))
        .map_err(|error| CaptureError::NoNftables(error.into()))?;
    // A transaction for each kernel feature, so that a failure says which one is missing.
    let mut socket = NetlinkSocket::new();
    commit(&mut socket, add_chains).map_err(CaptureError::NoNftables)?;
    commit(&mut socket, |batch| output.for_each(|rule| add_rule(batch, OUTPUT, &rule)))
        .map_err(CaptureError::NoReject)?;
    commit(&mut socket, |batch| prerouting.for_each(|rule| add_rule(batch, PREROUTING, &rule)))
        .map_err(CaptureError::NoTproxy)
}

/// The bare error number, without the dump of the message that the library adds.
pub(super) fn os_error(error: ReplyError) -> io::Error {
    error.as_io_error().raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

/// Leaves alone what the container sends to itself.
fn stays_inside(family: Family) -> [Rule; 2] {
    let (offset, loopback) = if family.own.is_ipv4() {
        (16, vec![127])
    } else {
        (24, Ipv6Addr::LOCALHOST.octets().into())
    };
    [loopback, octets(family.own)].map(|prefix| {
        vec![
            of_family(family),
            Step::Bytes(PayloadBase::NetworkHeader, offset, prefix),
            Step::Accept,
        ]
    })
}

fn of_family(family: Family) -> Step {
    Step::Meta(MetaKeys::Nfproto, family.number())
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn commit(socket: &mut NetlinkSocket, fill: impl FnOnce(&mut Chained<'static>)) -> io::Result<()> {
    let mut subsystem = Nfgenmsg::new();
    subsystem.set_res_id(libc::NFNL_SUBSYS_NFTABLES as u16);
    let mut batch = Chained::new(socket.reserve_seq(256));
    batch.request().op_batch_begin_do(&subsystem);
    fill(&mut batch);
    batch.request().op_batch_end_do(&subsystem);
    socket.request_chained(&batch.finalize())?.recv_all().map_err(os_error)
}

fn inet() -> Nfgenmsg {
    Nfgenmsg { nfgen_family: libc::NFPROTO_INET as u8, ..Default::default() }
}

fn add_chains(batch: &mut Chained<'static>) {
    batch.request().set_create().op_newtable_do(&inet()).encode().push_name(TABLE);
    for (name, hook) in [(OUTPUT, libc::NF_INET_LOCAL_OUT), (PREROUTING, libc::NF_INET_PRE_ROUTING)]
    {
        let mut request = batch.request().set_create().op_newchain_do(&inet());
        let chain = request
            .encode()
            .push_table(TABLE)
            .push_name(name)
            .push_type(c"filter")
            .push_policy(VerdictCode::Drop as u32);
        chain.nested_hook().push_num(hook.cast_unsigned()).push_priority(PRIORITY).end_nested();
    }
}

fn add_rule(batch: &mut Chained<'static>, chain: &CStr, rule: &[Step]) {
    let mut request = batch.request().set_create().set_append().op_newrule_do(&inet());
    let list = request.encode().push_table(TABLE).push_chain(chain).nested_expressions();
    rule.iter().fold(list, encode).end_nested();
}

fn encode<P: Pusher>(list: PushExprListAttrs<P>, step: &Step) -> PushExprListAttrs<P> {
    const FIRST: u32 = Registers::Reg1 as u32;
    const SECOND: u32 = Registers::Reg2 as u32;
    let equals = |list: PushExprListAttrs<P>, value: &[u8]| {
        let cmp = list.nested_elem().nested_data_cmp().push_sreg(FIRST).push_op(CmpOps::Eq as u32);
        cmp.nested_data().push_value(value).end_nested().end_nested().end_nested()
    };
    let load = |list: PushExprListAttrs<P>, register, value: &[u8]| {
        let immediate = list.nested_elem().nested_data_immediate().push_dreg(register);
        immediate.nested_data().push_value(value).end_nested().end_nested().end_nested()
    };
    match step {
        Step::Meta(key, value) => {
            let meta = list.nested_elem().nested_data_meta().push_dreg(FIRST).push_key(*key as u32);
            equals(meta.end_nested().end_nested(), &[*value])
        }
        Step::Bytes(base, offset, bytes) => {
            let payload =
                list.nested_elem().nested_data_payload().push_dreg(FIRST).push_base(*base as u32);
            equals(
                payload.push_offset(*offset).push_len(bytes.len() as u32).end_nested().end_nested(),
                bytes,
            )
        }
        Step::Tproxy(family) => {
            let to = family.listener_address();
            let list = load(load(list, FIRST, &octets(to.ip())), SECOND, &to.port().to_be_bytes());
            let tproxy =
                list.nested_elem().nested_data_tproxy().push_family(family.number().into());
            tproxy.push_reg_addr(FIRST).push_reg_port(SECOND).end_nested().end_nested()
        }
        Step::Accept => {
            let immediate =
                list.nested_elem().nested_data_immediate().push_dreg(Registers::RegVerdict as u32);
            let verdict =
                immediate.nested_data().nested_verdict().push_code(VerdictCode::Accept as u32);
            verdict.end_nested().end_nested().end_nested().end_nested()
        }
        Step::Reject => {
            let reject =
                list.nested_elem().nested_data_reject().push_type(RejectTypes::IcmpxUnreach as u32);
            reject
                .push_icmp_code(RejectInetCode::IcmpxAdminProhibited as u8)
                .end_nested()
                .end_nested()
        }
    }
}
