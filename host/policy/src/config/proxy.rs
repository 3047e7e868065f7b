use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::Destination;

/// The URL of a parent proxy. It may hold a password, so no message quotes it.
#[derive(Clone, PartialEq, Eq)]
pub struct ProxyUrl {
    pub tls: bool,
    pub destination: Destination,
    /// The user, a colon and the password.
    pub credentials: Option<Vec<u8>>,
}

impl FromStr for ProxyUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let tls = match &*scheme.to_ascii_lowercase() {
            "http" => false,
            "https" => true,
            _ => return Err("a parent proxy's URL starts with http:// or https://"),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (user, authority) =
            rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let destination = Destination::parse(authority, if tls { 443 } else { 80 }).map_err(|_| {
            "this is not a proxy's URL; write it like \"http://proxy.example.com:3128\", with \"user:password@\" before the host if it needs them"
        })?;
        let credentials = user.map(|user| {
            percent_decode_str(user).chain((!user.contains(':')).then_some(b':')).collect()
        });
        Ok(Self { tls, destination, credentials })
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.destination)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_parsed_as_in_the_http_proxy_variable() {
        for (text, place, credentials) in [
            ("http://proxy.test:3128/", "http://proxy.test:3128", None),
            ("proxy.test:3128", "http://proxy.test:3128", None),
            ("HTTPS://me:p%40ss@[::1]", "https://[::1]:443", Some("me:p@ss")),
            ("http://me@corp:a@b@proxy.test", "http://proxy.test:80", Some("me@corp:a@b")),
            ("http://token@proxy.test", "http://proxy.test:80", Some("token:")),
        ] {
            let url: ProxyUrl = text.parse().unwrap();
            assert_eq!(format!("{url:?}"), place);
            assert_eq!(url.credentials.as_deref(), credentials.map(str::as_bytes));
        }
        for text in ["", "socks5://proxy.test", "http://proxy.test/proxy.pac", "http://me:pass"] {
            assert!(text.parse::<ProxyUrl>().is_err(), "{text}");
        }
    }
}
