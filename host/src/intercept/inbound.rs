//! Decides where a request on a captured connection is bound.
//!
//! The host comes from the request and the port from the connection. The address that the client
//! dialled counts only when the request names no host, so a name can never be pointed elsewhere.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::header::{COOKIE, HOST, PROXY_AUTHORIZATION, TE};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Method, Uri, Version};

use outbound_message::{Body, Code, Interims, Origin, Problem, Request, framing};
use outbound_policy::{Destination, Host};
use parking_lot::Mutex;

use crate::container::Container;
use crate::log::{self, Level};

/// What is known of a connection.
pub struct Inbound {
    pub(super) container: Arc<Container>,
    /// An address that was captured, or what the client asked the explicit proxy for.
    dialled: Destination,
    /// The name in the TLS handshake, else the name behind a synthetic address, else as dialled.
    host: Host,
    tls: bool,
    /// False once the client has named its destination to a proxy.
    is_captured: bool,
    /// Whether it came when there was no place for it, and is served only to be told so.
    pub is_excess: bool,
    /// The last `Host` header and its canonical form. Clients repeat it.
    last_host: Mutex<Option<(Box<[u8]>, Host)>>,
}

impl Inbound {
    pub fn captured(container: Arc<Container>, dialled: SocketAddr) -> Self {
        Self { is_captured: true, ..Self::named(container, dialled.into()) }
    }

    pub(super) fn named(container: Arc<Container>, dialled: Destination) -> Self {
        let host = container.names.behind(dialled.host.clone());
        Self {
            container,
            dialled,
            host,
            tls: false,
            is_captured: false,
            is_excess: false,
            last_host: Mutex::new(None),
        }
    }

    /// For a `CONNECT` or a whole URL that was sent to a proxy. Whichever proxy the client meant, it is never
    /// dialled, and the policy is asked about what the client wanted from it.
    pub(super) fn proxied(&self, method: &Method, uri: &Uri) -> Option<Self> {
        let (authority, tls) = target_of_proxy(method, uri).filter(|_| self.is_captured)?;
        let parse = |default_port| Destination::parse(authority.as_str(), default_port).ok();
        let is_connect = method == Method::CONNECT;
        // An origin may be sent its own URL.
        if parse(if self.tls { 443 } else { 80 })? != self.destination() {
            self.note_proxy();
        } else if !is_connect {
            return None;
        }
        let destination = parse(if tls || is_connect { 443 } else { 80 })?;
        Some(Self {
            tls,
            is_excess: self.is_excess,
            ..Self::named(self.container.clone(), destination)
        })
    }

    /// So that no hint says to tunnel to it, which would take all traffic past the policy.
    pub(super) fn note_proxy(&self) {
        self.container.refusals.note_proxy(&self.destination());
    }

    /// Why a connection that does not speak HTTP is refused.
    pub(super) fn not_http(&self) -> Problem {
        self.check_is_named(&self.host).err().unwrap_or_else(|| {
            Code::NotHttp.because(format_args!(
                "the connection to {} did not speak HTTP or HTTPS, and that is not among the policy's `tunnels`",
                self.destination()
            ))
        })
    }

    fn check_is_named(&self, host: &Host) -> Result<(), Problem> {
        match self.container.names.is_unnamed(host) {
            false => Ok(()),
            true => Err(Code::Misdirected.because(format_args!(
                "it is not known which name the address {host} was given out for, as the container has resolved too many or they could not be stored; resolve the name again"
            ))),
        }
    }

    /// Notes the name that the client asked for, and returns what the certificate must say.
    pub(super) fn enter_tls(&mut self, named: Option<Host>) -> Host {
        self.tls = true;
        if let Some(name) = &named {
            self.host = name.clone();
        }
        named.unwrap_or_else(|| self.dialled.host.clone())
    }

    pub(super) fn destination(&self) -> Destination {
        Destination { host: self.host.clone(), port: self.dialled.port }
    }

    /// For a handshake or a head that has begun.
    pub(super) fn patience(&self) -> std::time::Duration {
        crate::clock::seconds(self.container.gateway.limits.head_seconds)
    }

    /// The peer that it is for, by its address or by a name that `hosts` has for that.
    pub fn peer(&self, hosts: &[(String, IpAddr)]) -> Option<Destination> {
        let policy = &self.container.current().policy;
        let listed = hosts
            .iter()
            .filter(|(_, ip)| self.host.ip() == Some(*ip))
            .filter_map(|(name, _)| name.parse().ok());
        let known = [self.host.clone()]
            .into_iter()
            .chain(listed)
            .filter(|host| host.name() != Some(super::own::OWN_HOST));
        known
            .map(|host| Destination { host, port: self.dialled.port })
            .find(|destination| policy.is_peer(destination))
    }

    pub(super) fn is_tunnel(&self) -> bool {
        let policy = &self.container.current().policy;
        !policy.tunnels().is_empty()
            && self.host.name() != Some(super::own::OWN_HOST)
            && policy.tunnels().matches(&self.destination())
            && !self.container.names.is_unnamed(&self.host)
    }

    /// Records a connection on which no request could be answered.
    pub(super) fn refuse(&self, problem: &Problem) {
        log::about(
            &self.container.id,
            Level::Debug,
            format_args!("{}: {problem}", self.destination()),
        );
        self.container.refusals.refused(&self.destination(), problem);
    }

    /// Counts a request, and refuses one that is too much before any work is spent on it.
    pub(super) fn check_load(&self) -> Result<(), Problem> {
        match self.is_excess {
            true => Err(Code::Overloaded.because(
                "too many connections are in use, or too much memory (limits.connections, limits.hostConnections, limits.bufferMb, limits.hostBufferMb); close some",
            )),
            false => self.container.flood.count(&self.container),
        }
    }

    pub(super) fn admit(
        &self,
        request: http::Request<Body>,
        interims: Option<Interims>,
    ) -> Result<Box<Request>, Problem> {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            self.note_proxy();
            return Err(Code::NotHttp.because("CONNECT needs HTTP/1 and a host, and cannot be sent inside another; no proxy is needed here, so send the request straight to its host"));
        }
        let (host, is_as_sent) = self.host_of(&head)?;
        self.check_is_named(&host)?;
        if self.tls && host != self.host {
            return Err(Code::Misdirected.because(format_args!(
                "the request is for {host}, but its TLS connection is for {}",
                self.host
            )));
        }
        if self.dialled.host.name().is_some() && host != self.dialled.host {
            return Err(Code::Misdirected.because(format_args!(
                "the request is for {host}, but the proxy was asked for {}",
                self.dialled.host
            )));
        }
        let origin =
            Origin { tls: self.tls, destination: Destination { host, port: self.dialled.port } };
        if head.uri.scheme().is_some_and(|scheme| *scheme != origin.scheme()) {
            return Err(Code::Misdirected
                .because("the scheme of the request is not that of its connection"));
        }
        if !is_as_sent {
            head.headers.insert(HOST, origin.host_header());
        } else if let Some(authority) = head.uri.authority() {
            head.headers.insert(
                HOST,
                HeaderValue::from_str(authority.as_str())
                    .map_err(|_| malformed("has a malformed host"))?,
            );
        }
        let websocket = head.version == Version::HTTP_11
            && head.method == Method::GET
            && framing::names_websocket(&head.headers);
        framing::strip_connection_headers(&mut head.headers).map_err(malformed)?;
        keep_only_trailers_in_te(&mut head.headers);
        // It is meant for this host, and no handler or origin may see it.
        head.headers.remove(PROXY_AUTHORIZATION);
        if head.version == Version::HTTP_2 {
            join_cookies(&mut head.headers);
        }
        Ok(Box::new(Request {
            target: target_of(&head.method, head.uri)?,
            method: head.method,
            origin,
            headers: head.headers,
            extensions: head.extensions,
            body,
            websocket,
            action: None,
            interims,
            injections: Vec::new(),
        }))
    }

    /// The host, and whether the request itself spelled it out.
    fn host_of(&self, head: &http::request::Parts) -> Result<(Host, bool), Problem> {
        let mut headers = head.headers.get_all(HOST).iter();
        let in_header = headers.next().map(|value| self.canonical(value.as_bytes())).transpose()?;
        let in_target = head
            .uri
            .authority()
            .map(|authority| self.canonical(authority.as_str().as_bytes()))
            .transpose()?;
        let sent = match (in_target, in_header) {
            _ if headers.next().is_some() => {
                return Err(malformed("has more than one Host header"));
            }
            (Some(one), Some(other)) if one != other => {
                return Err(Code::Misdirected
                    .because(format_args!("the request names both {one} and {other}")));
            }
            (Some(host), _) | (None, Some(host)) => host,
            (None, None) if head.version == Version::HTTP_10 => {
                return Ok((self.host.clone(), false));
            }
            (None, None) => return Err(malformed("has no Host header")),
        };
        let was_address = sent.ip().is_some();
        let host = self.container.names.behind(sent);
        let is_as_sent = was_address == host.ip().is_some();
        Ok((host, is_as_sent))
    }

    fn canonical(&self, authority: &[u8]) -> Result<Host, Problem> {
        let mut last = self.last_host.lock();
        if let Some((_, host)) = last.as_ref().filter(|(sent, _)| **sent == *authority) {
            return Ok(host.clone());
        }
        let text =
            str::from_utf8(authority).map_err(|_| malformed("has a host that is not text"))?;
        let (host, _) = Host::with_port(text)
            .map_err(|error| malformed(format_args!("has a malformed host: {error}")))?;
        *last = Some((authority.into(), host.clone()));
        Ok(host)
    }
}

/// What a request asks a proxy for, and whether that is an `https` URL.
pub(super) fn target_of_proxy<'a>(method: &Method, uri: &'a Uri) -> Option<(&'a Authority, bool)> {
    let authority = uri.authority()?;
    match uri.scheme_str() {
        _ if method == Method::CONNECT => Some((authority, false)),
        Some(scheme @ ("http" | "https")) => Some((authority, scheme == "https")),
        _ => None,
    }
}

fn malformed(why: impl std::fmt::Display) -> Problem {
    Code::BadRequest.because(format_args!("the request {why}"))
}

fn target_of(method: &Method, uri: Uri) -> Result<PathAndQuery, Problem> {
    let target = uri.into_parts().path_and_query;
    let is_usable = |target: &PathAndQuery| {
        target.path().starts_with('/') || method == Method::OPTIONS && *target == "*"
    };
    target.filter(is_usable).ok_or_else(|| malformed("has a target that is no path"))
}

/// The host undoes no other transfer coding, and HTTP/2 allows no other value.
fn keep_only_trailers_in_te(headers: &mut HeaderMap) {
    if framing::has_token(headers, TE, "trailers") {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    } else {
        headers.remove(TE);
    }
}

/// HTTP/2 may split the cookie header, and whatever is not HTTP/2 must get it whole (RFC 9113).
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs = headers.get_all(COOKIE);
    if crumbs.iter().nth(1).is_some()
        && let Ok(joined) = HeaderValue::try_from(
            crumbs.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]),
        )
    {
        headers.insert(COOKIE, joined);
    }
}
