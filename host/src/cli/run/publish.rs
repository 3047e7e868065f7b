//! `--publish`: a port of this machine that leads to one of the container's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::capture::{Listeners, Role};

/// Each takes up to two of the descriptors that one message can carry.
const MOST: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    /// Without one, loopback.
    address: Option<IpAddr>,
    outside: u16,
    inside: u16,
}

impl FromStr for Publication {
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

pub fn listen(publications: &[Publication]) -> Result<Listeners> {
    ensure!(publications.len() <= MOST, "--publish: at most {MOST} ports can be published");
    let mut listeners = Listeners::default();
    for &Publication { address, outside, inside } in publications {
        let mut bind = |ip: IpAddr| {
            let listener = TcpListener::bind((ip, outside))?;
            listener
                .set_nonblocking(true)
                .map(|()| listeners.add(Role::Published(inside), listener))
        };
        let first = address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        bind(first).with_context(|| format!("--publish: cannot listen on {}; choose another port, as in `--publish PORT:{inside}`", SocketAddr::new(first, outside)))?;
        if address.is_none() {
            // Some clients try only this one for `localhost`, and some machines lack it.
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
            assert_eq!(text.parse(), Ok(Publication { address, outside, inside }));
        }
        for text in ["", "0", "80/udp", "1-9", "70000", "localhost:1:2", "127.0.0.1:80"] {
            assert!(text.parse::<Publication>().is_err(), "{text}");
        }
    }
}
