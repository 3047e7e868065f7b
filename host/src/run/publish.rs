//! `--publish`: forwards a port on this machine to a port in the container.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use outbound_ipc::{Listeners, SocketRole};

/// Each port uses up to two of the file descriptors that one message can carry.
const MAX_PORTS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct PublishedPort {
    /// `None` means loopback.
    address: Option<IpAddr>,
    outside: u16,
    inside: u16,
}

impl FromStr for PublishedPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (mut parts, port) =
                (text.rsplitn(3, ':'), |part: &str| part.parse().ok().map(NonZeroU16::get));
            let inside = port(parts.next()?)?;
            let outside = parts.next().map_or(Some(inside), port)?;
            let address = parts
                .next()
                .map(|address| address.trim_matches(['[', ']']).parse())
                .transpose()
                .ok()?;
            Some(Self { address, outside, inside })
        };
        parse().ok_or(
            "write one TCP port like 3000, 8080:3000 (outside, then inside) or 0.0.0.0:8080:3000",
        )
    }
}

pub fn listen(published_ports: &[PublishedPort]) -> Result<Listeners> {
    ensure!(
        published_ports.len() <= MAX_PORTS,
        "--publish: at most {MAX_PORTS} ports can be published"
    );
    let mut listeners = Listeners::default();
    for &PublishedPort { address, outside, inside } in published_ports {
        let mut bind = |ip: IpAddr| {
            let listener = TcpListener::bind((ip, outside))?;
            listener
                .set_nonblocking(true)
                .map(|()| listeners.add(SocketRole::Published(inside), listener))
        };
        let first = address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        bind(first).with_context(|| format!("--publish: cannot listen on {}; choose another port, as in `--publish PORT:{inside}`", SocketAddr::new(first, outside)))?;
        if address.is_none() {
            // Some clients resolve `localhost` only to `::1`, but some machines have no IPv6.
            let _ = bind(Ipv6Addr::LOCALHOST.into());
        }
    }
    Ok(listeners)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outer_port_comes_first() {
        for (text, address, outside, inside) in [
            ("80", None, 80, 80),
            ("8080:80", None, 8080, 80),
            ("0.0.0.0:1:2", Some("0.0.0.0"), 1, 2),
            ("[::]:1:2", Some("::"), 1, 2),
        ] {
            let address = address.map(|address| address.parse().unwrap());
            assert_eq!(text.parse(), Ok(PublishedPort { address, outside, inside }));
        }
        for text in ["", "0", "80/udp", "1-9", "70000", "localhost:1:2", "127.0.0.1:80"] {
            assert!(text.parse::<PublishedPort>().is_err(), "{text}");
        }
    }
}
