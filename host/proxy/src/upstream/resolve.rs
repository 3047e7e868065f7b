//! Resolves names using the system's configuration, with a cache. The files are read again when they change, because a
//! laptop may switch networks while the server runs.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::{Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};
use outbound_common::fingerprint::Fingerprint;
use outbound_policy::config::Nameserver;
use parking_lot::Mutex;

const FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// The longest time to cache an answer regardless of its TTL, and to cache a negative answer, which would hide a newly
/// created name.
const KEEP_ANSWER: Duration = Duration::from_secs(300);
const KEEP_ABSENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V6,
    V4,
}

pub(super) struct Resolver {
    /// Replaces the system's nameservers, unless it is empty.
    nameservers: Vec<Nameserver>,
    /// Created on first use.
    current: Mutex<Option<Arc<LoadedResolver>>>,
}

struct LoadedResolver {
    files: [Option<Fingerprint>; 2],
    hosts: Hosts,
    dns: TokioResolver,
    has_search_list: bool,
}

impl Resolver {
    pub fn new(nameservers: Vec<Nameserver>) -> Self {
        Self { nameservers, current: Mutex::default() }
    }

    /// Empty if the name has addresses only of the other family.
    pub async fn resolve(&self, name: &str, family: Family) -> io::Result<Vec<IpAddr>> {
        let (setup, relative) = (self.setup()?, Name::from_ascii(name).map_err(io::Error::other)?);
        let kind = if family == Family::V6 { RecordType::AAAA } else { RecordType::A };
        let listed = |kind| setup.hosts.lookup_static_host(&Query::query(relative.clone(), kind));
        if listed(RecordType::A).or_else(|| listed(RecordType::AAAA)).is_some() {
            return Ok(listed(kind).map(addresses).unwrap_or_default());
        }
        // The search list applies only to names that do not exist. A name that merely lacks one address family must not
        // resolve to another host's address.
        let mut absolute = relative.clone();
        absolute.set_fqdn(true);
        let has_dot = name.contains('.');
        let mut found =
            setup.dns.lookup(if has_dot { absolute } else { relative.clone() }, kind).await;
        if has_dot && setup.has_search_list && found.as_ref().is_err_and(NetError::is_nx_domain) {
            found = setup.dns.lookup(relative, kind).await;
        }
        match found {
            Ok(lookup) => Ok(addresses(lookup)),
            Err(error) if error.is_nx_domain() => Err(io::Error::other("there is no such name")),
            Err(error) if error.is_no_records_found() => Ok(Vec::new()),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Looks up exactly this name, because the client applies its own search list.
    pub async fn look_up(&self, query: &Query) -> Result<Vec<RData>, ResponseCode> {
        let setup = self.setup().map_err(|_| ResponseCode::ServFail)?;
        match setup.dns.lookup(query.name.clone(), query.query_type).await {
            Ok(lookup) => {
                let data = lookup.answers().iter().map(|record| record.data.clone());
                Ok(data.filter(|data| data.record_type() == query.query_type).collect())
            }
            Err(error) if error.is_nx_domain() => Err(ResponseCode::NXDomain),
            Err(error) if error.is_no_records_found() => Ok(Vec::new()),
            Err(_) => Err(ResponseCode::ServFail),
        }
    }

    fn setup(&self) -> io::Result<Arc<LoadedResolver>> {
        let (files, mut current) = (FILES.map(Fingerprint::of), self.current.lock());
        if let Some(setup) = current.as_ref().filter(|setup| setup.files == files) {
            return Ok(setup.clone());
        }
        // Like the C library, falls back to a nameserver on this machine if there is no usable file.
        let system = system_conf::read_system_conf()
            .unwrap_or_else(|_| only(&[Nameserver(([127, 0, 0, 1], 53).into())]));
        // Chosen nameservers get the search list only for a name without a dot, which needs it.
        let has_search_list = self.nameservers.is_empty()
            && (!system.0.search().is_empty() || system.0.domain().is_some());
        let (config, mut options) = match &*self.nameservers {
            [] => system,
            chosen => {
                let (mut config, options) = only(chosen);
                for domain in system.0.domain().into_iter().chain(system.0.search()) {
                    config.add_search(domain.clone());
                }
                (config, options)
            }
        };
        options.use_hosts_file = ResolveHosts::Never;
        (options.positive_max_ttl, options.negative_max_ttl) =
            (Some(KEEP_ANSWER), Some(KEEP_ABSENCE));
        // Queries nameservers in order, because the first may know names that the others do not.
        options.num_concurrent_reqs = 1;
        options.server_ordering_strategy =
            hickory_resolver::config::ServerOrderingStrategy::UserProvidedOrder;
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let dns = builder.with_options(options).build().map_err(io::Error::other)?;
        let hosts = Hosts::from_system().unwrap_or_default();
        Ok(current.insert(Arc::new(LoadedResolver { files, hosts, dns, has_search_list })).clone())
    }
}

fn only(nameservers: &[Nameserver]) -> (ResolverConfig, ResolverOpts) {
    let server = |Nameserver(address): &Nameserver| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        server
    };
    (
        ResolverConfig::from_name_servers(nameservers.iter().map(server).collect()),
        ResolverOpts::default(),
    )
}

fn addresses(lookup: Lookup) -> Vec<IpAddr> {
    lookup.answers().iter().filter_map(|record| record.data.ip_addr()).collect()
}
