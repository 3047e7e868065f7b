//! Decides which records a container gets for a query.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::proto::op::{Query, ResponseCode};
use hickory_resolver::proto::rr::{DNSClass, Name, RData, RecordType};
use outbound_ipc::{Expansion, SearchList};
use outbound_message::Request;
use outbound_policy::{Destination, Host};
use tokio::time::timeout;

use super::downstream::Downstream;
use super::exchange::decide;
use crate::container::Container;
use crate::dns::answer::Records;
use crate::dns::lookup::{DnsLookup, allows_https};
use crate::dns::names::SHARED;

/// Shorter than a resolver's timeout.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(super) struct NameServer {
    pub container: Arc<Container>,
    pub search_list: Arc<SearchList>,
}

impl NameServer {
    /// Most types get an empty answer. Without HTTPS records, no client tries QUIC or Encrypted Client Hello.
    pub async fn records_for(&self, query: Query) -> Records {
        let labels: Vec<_> = query.name.iter().map(String::from_utf8_lossy).collect();
        let name = labels.join(".").to_ascii_lowercase();
        match query.query_type {
            _ if query.query_class != DNSClass::IN => Ok(Vec::new()),
            RecordType::A => Ok(vec![RData::A(self.addresses_of(&name).await?.0.into())]),
            RecordType::AAAA => Ok(vec![RData::AAAA(self.addresses_of(&name).await?.1.into())]),
            kind @ (RecordType::SRV | RecordType::TXT | RecordType::MX) => {
                let found = timeout(ANSWER_WITHIN, Box::pin(self.look_up(&name, kind))).await;
                found.unwrap_or(Err(ResponseCode::ServFail))
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn addresses_of(&self, name: &str) -> Result<(Ipv4Addr, Ipv6Addr), ResponseCode> {
        let (container, name) = (&self.container, host_named(name)?);
        let expansion = self.search_list.expansion_of(&name);
        let meanings = expansion.as_ref().map_or_else(|| vec![name.clone()], Expansion::candidates);
        let is_local =
            |host: &Host| host.name().and_then(|name| name.rsplit('.').next()) == Some("localhost");
        if meanings.iter().any(is_local) {
            return Ok((Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST));
        }
        let is_direct = meanings.iter().any(|host| self.is_direct(host));
        if !is_direct && self.hides_direct_name(&name, expansion.as_ref()) {
            return Err(ResponseCode::NXDomain);
        }
        let slot = container.names.slot_for(name, is_direct);
        if container.services.state.is_none() || container.names.is_reserved(slot) {
            return Ok(container.names.addresses_of(slot));
        }
        // Runs in a task, so that a timeout cannot cancel this write and let the next one race with it.
        let owner = container.clone();
        let storing = tokio::spawn(async move { owner.store_names(true).await });
        let _ = timeout(ANSWER_WITHIN, storing).await;
        // A slot that is not stored could be given to another name after a crash.
        let slot = if container.names.is_reserved(slot) { slot } else { SHARED };
        Ok(container.names.addresses_of(slot))
    }

    /// Whether `host` belongs to a tunnel or a peer.
    fn is_direct(&self, host: &Host) -> bool {
        let policy = &self.container.current().policy;
        policy.tunnels().port_for(host).or_else(|| policy.peers().port_for(host)).is_some()
    }

    /// Whether `name` is not allowed, and the resolver might go on to the name of a tunnel or a peer if it did not exist.
    fn hides_direct_name(&self, name: &Host, expansion: Option<&Expansion>) -> bool {
        let text = name.name().unwrap_or_default();
        let is_direct = |name: &Host| self.is_direct(name);
        let has_next = match expansion {
            Some(expansion) => expansion.full.iter().any(is_direct),
            // The server cannot read every search list: a virtual machine has its own.
            None => (text.match_indices('.').skip(1))
                .any(|(at, _)| host_named(&text[..at]).as_ref().is_ok_and(is_direct)),
        };
        let destination = Destination { host: name.clone(), port: 443 };
        has_next && allows_https(&self.container.current().policy, &destination) == Some(false)
    }

    /// Asks a real resolver, if the policy and the guards would allow a connection to the name's host.
    async fn look_up(&self, name: &str, kind: RecordType) -> Records {
        let (container, (service, host)) = (&self.container, split_service(name));
        let (host, policy) = (host_named(host)?, container.current().policy.clone());
        let tunnel_port = policy.tunnels().port_for(&host);
        let destination = Destination { host, port: tunnel_port.unwrap_or(443) };
        // apt and gRPC ask for these about every host, and need no answer.
        let is_optional =
            service.starts_with("_http") || kind == RecordType::TXT && !service.is_empty();
        let is_allowed = tunnel_port.is_some()
            || !is_optional && allows_https(&policy, &destination) == Some(true);
        if !is_allowed && self.search_list.could_make(name) {
            // The resolver goes on to the name that the client gave.
            return Err(ResponseCode::NXDomain);
        } else if !is_allowed && is_optional {
            return Ok(Vec::new());
        }
        let name = Name::from_ascii(format!("{service}{}.", destination.host));
        let query = Query::query(name.map_err(|_| ResponseCode::NXDomain)?, kind);
        let downstream = Downstream::named(container.clone(), destination.clone());
        let mut request = Request::connect(destination);
        request.extensions.insert(DnsLookup);
        let is_allowed = |response: outbound_message::Response| {
            Ok(response.extensions().get::<DnsLookup>().is_some())
        };
        match decide(&downstream, container.next_request_id(), request.into(), is_allowed).await {
            Ok(true) => container.services.upstream.look_up(&query).await,
            _ => Ok(Vec::new()),
        }
    }
}

fn host_named(name: &str) -> Result<Host, ResponseCode> {
    name.parse().ok().filter(|host: &Host| host.name().is_some()).ok_or(ResponseCode::NXDomain)
}

/// Splits off up to two labels such as `_mongodb._tcp.`. RFC 6335 limits a service's name to 15 characters.
fn split_service(name: &str) -> (&str, &str) {
    let is_service = |label: &&str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        label.starts_with('_') && label.len() <= 16 && label.bytes().all(is_plain)
    };
    let length: usize =
        name.split('.').take(2).take_while(is_service).map(|label| label.len() + 1).sum();
    name.split_at(length.min(name.len()))
}
