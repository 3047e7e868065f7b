//! Classifies IP addresses that are not on the public internet.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

/// The ranges that the IANA special-purpose registries list as not globally reachable, the prefixes
/// that embed an IPv4 address, and cloud service addresses in public ranges. The first match gives
/// the kind.
const SPECIAL_RANGES: &[(&str, &str)] = &[
    ("0.0.0.0/8", "unspecified"),
    ("10.0.0.0/8", "private"),
    ("100.64.0.0/10", "carrier-grade NAT"),
    ("127.0.0.0/8", "loopback"),
    ("168.63.129.16/32", "cloud platform"),
    ("169.254.0.0/16", "link-local"),
    ("172.16.0.0/12", "private"),
    ("192.0.0.0/24", "reserved"),
    ("192.0.2.0/24", "documentation"),
    ("192.88.99.0/24", "6to4"),
    ("192.168.0.0/16", "private"),
    ("198.18.0.0/15", "benchmarking"),
    ("198.51.100.0/24", "documentation"),
    ("203.0.113.0/24", "documentation"),
    ("224.0.0.0/4", "multicast"),
    ("240.0.0.0/4", "reserved"),
    ("::/128", "unspecified"),
    ("::1/128", "loopback"),
    ("64:ff9b::/96", "NAT64"),
    ("64:ff9b:1::/48", "NAT64"),
    ("2001::/23", "reserved"),
    ("2001:db8::/32", "documentation"),
    ("2002::/16", "6to4"),
    ("3fff::/20", "documentation"),
    ("fc00::/7", "unique-local"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
    // Everything outside global unicast, 2000::/3.
    ("::/3", "reserved"),
    ("4000::/2", "reserved"),
    ("8000::/1", "reserved"),
];

/// Returns the kind of `ip`, such as "loopback" or "private", or `None` for a public address.
pub fn special_purpose(ip: IpAddr) -> Option<&'static str> {
    static NETS: LazyLock<Vec<(IpNet, &str)>> = LazyLock::new(|| {
        SPECIAL_RANGES
            .iter()
            .map(|(net, kind)| (net.parse().expect("the table holds CIDR blocks"), *kind))
            .collect()
    });
    let ip = ip.to_canonical();
    NETS.iter().find(|(net, _)| net.contains(&ip)).map(|(_, kind)| *kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_have_no_special_purpose() {
        for (ip, kind) in [
            ("0.0.0.0", Some("unspecified")),
            ("::", Some("unspecified")),
            ("127.255.0.1", Some("loopback")),
            ("::ffff:127.0.0.1", Some("loopback")),
            ("::127.0.0.1", Some("reserved")),
            ("172.31.255.255", Some("private")),
            ("100.127.0.1", Some("carrier-grade NAT")),
            ("169.254.169.254", Some("link-local")),
            ("255.255.255.255", Some("reserved")),
            ("fd00:ec2::254", Some("unique-local")),
            ("fec0::1", Some("reserved")),
            ("64:ff9b::a00:1", Some("NAT64")),
            ("2002:7f00:1::", Some("6to4")),
            ("2001:0:1::", Some("reserved")),
            ("172.32.0.0", None),
            ("100.128.0.0", None),
            ("::ffff:11.0.0.0", None),
            ("2001:200::", None),
            ("2600::", None),
        ] {
            assert_eq!(special_purpose(ip.parse().unwrap()), kind, "{ip}");
        }
    }
}
