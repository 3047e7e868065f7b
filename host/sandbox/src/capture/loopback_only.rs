//! Captures a new namespace, whose only interface is `lo`. Every address is made local on it.
//!
//! ```text
//! table inet outbound {
//!     chain output {                    # A reject here fails the sender's system call.
//!         meta l4proto tcp accept
//!         udp dport 53 accept           # The server is bound to port 53 of every address.
//!         ip daddr { LOOPBACK, OWN } accept
//!         log reject
//!     }
//!     chain prerouting {
//!         tcp dport 53 tproxy to LISTENER accept
//!         ip daddr { LOOPBACK, OWN } accept
//!         meta l4proto tcp tproxy to LISTENER accept
//!         udp dport 53 accept
//!     }                                 # Both drop the rest.
//! }
//! ```

use super::nft::{self, Chain, MANGLE, Table};
use super::steps::{Step, accept_local_traffic, capture, tcp, to_dns, udp};
use super::{
    CaptureError, Family, LISTENER_PORT, Listeners, REFUSAL_GROUP, SocketRole, packet_log, routes,
};

/// Captures the calling thread's network namespace.
pub fn install() -> Result<Listeners, CaptureError> {
    let families = Family::set_up_all(|family| {
        routes::add_own_address(family)?;
        routes::make_all_local(family, libc::RT_TABLE_MAIN.into(), Some(family.own))
    })?;
    let mut listeners = super::sockets::open(families, None)?;
    let resolv_conf = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    listeners
        .set_search_list(outbound_ipc::SearchList::parse(&String::from_utf8_lossy(&resolv_conf)));

    let dns_over_udp = || vec![udp(), to_dns(), Step::Accept];
    let output_with = |last_rule| {
        let first = vec![vec![tcp(), Step::Accept], dns_over_udp()];
        [first, accept_local_traffic(families), vec![last_rule]].concat()
    };
    let prerouting = [
        capture(families, &[tcp(), to_dns()], LISTENER_PORT),
        accept_local_traffic(families),
        capture(families, &[tcp()], LISTENER_PORT),
        vec![dns_over_udp()],
    ]
    .concat();
    let install = |output, prerouting| {
        let chains = vec![
            Chain::new("output", libc::NF_INET_LOCAL_OUT, MANGLE, output),
            Chain::new("prerouting", libc::NF_INET_PRE_ROUTING, MANGLE, prerouting),
        ];
        nft::install(&[Table::inet(nft::NAME, chains)])
    };
    nft::check_available().map_err(CaptureError::NoNftables)?;
    // The log is not worth refusing to run for, on a kernel that lacks it.
    if let Ok(log) = packet_log::open(REFUSAL_GROUP)
        && install(output_with(vec![Step::Log(REFUSAL_GROUP), Step::Reject]), prerouting.clone())
            .is_ok()
    {
        listeners.add(SocketRole::RefusalLog, log);
        return Ok(listeners);
    }
    let output = output_with(vec![Step::Reject]);
    let Err(error) = install(output.clone(), prerouting) else { return Ok(listeners) };
    // Nothing will run in this namespace now, so it is safe to install parts of the rules to find
    // which feature the kernel lacks.
    install(Vec::new(), Vec::new()).map_err(CaptureError::NoNftables)?;
    install(output, Vec::new()).map_err(CaptureError::NoReject)?;
    Err(CaptureError::NoTproxy(error))
}
