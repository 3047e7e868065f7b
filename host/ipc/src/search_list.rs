//! The search list of a container's `resolv.conf`.
//!
//! A resolver appends the list's first domain to a name that has fewer than `ndots` dots, and tries that first. Synthetic
//! DNS answers every name, so the resolver never gets further. The server therefore works back to what the client meant.

use outbound_policy::Host;
use serde::{Deserialize, Serialize};

/// As many as Kubernetes allows.
const MAX_DOMAINS: usize = 32;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct SearchList {
    pub domains: Vec<String>,
    ndots: usize,
}

/// The meanings of a query that a resolver may have made from a shorter name.
#[derive(Clone)]
pub struct Expansion {
    pub short: Host,
    /// `short` with each search domain. The first is the name in the query.
    pub full: Vec<Host>,
    /// False if the client may just as well have given the full name.
    pub is_certain: bool,
}

impl SearchList {
    pub fn parse(resolv_conf: &str) -> Self {
        let mut list = Self { domains: Vec::new(), ndots: 1 };
        for line in resolv_conf.lines() {
            let mut words =
                line.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
            match words.next() {
                Some("search" | "domain") => {
                    let names = words
                        .filter_map(|word| word.parse::<Host>().ok()?.name().map(String::from));
                    list.domains = names.take(MAX_DOMAINS).collect();
                }
                Some("options") => {
                    let values = words.filter_map(|word| word.strip_prefix("ndots:")?.parse().ok());
                    list.ndots = values.last().unwrap_or(list.ndots);
                }
                _ => {}
            }
        }
        list
    }

    /// Whether a resolver could have made `asked` by appending any of the domains.
    pub fn could_make(&self, asked: &str) -> bool {
        self.domains.iter().any(|domain| self.without(domain, asked).is_some())
    }

    pub fn expansion_of(&self, asked: &Host) -> Option<Expansion> {
        let asked = asked.name()?;
        let short = self.without(self.domains.first()?, asked)?;
        let full =
            self.domains.iter().filter_map(|domain| format!("{short}.{domain}").parse().ok());
        Some(Expansion {
            short: short.parse().ok().filter(|short: &Host| short.name().is_some())?,
            full: full.collect(),
            is_certain: short.contains('.') || asked.matches('.').count() < self.ndots,
        })
    }

    fn without<'a>(&self, domain: &str, asked: &'a str) -> Option<&'a str> {
        let short = asked.strip_suffix(domain)?.strip_suffix('.')?;
        (short.matches('.').count() < self.ndots).then_some(short)
    }
}

impl Expansion {
    /// Whether the short name could be a complete name, such as `github.com`.
    pub fn has_dot(&self) -> bool {
        self.short.name().is_some_and(|name| name.contains('.'))
    }

    /// In the order in which to try them. As in the server's own resolver, a name with a dot comes first.
    pub fn candidates(&self) -> Vec<Host> {
        // A client that gave the full name must not reach a host in another domain.
        let mut all = self.full[..if self.is_certain { self.full.len() } else { 1 }].to_vec();
        all.insert(if self.has_dot() { 0 } else { all.len() }, self.short.clone());
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_leads_back_to_the_names_that_the_resolver_would_have_tried() {
        const LAPTOP: &str = "domain old.test\nsearch Corp.test. lan # home\noptions edns0";
        const POD: &str = "search ns.svc.test svc.test\noptions ndots:5";
        for (file, asked, candidates) in [
            (LAPTOP, "db.corp.test", "db.corp.test db"),
            (LAPTOP, "a.b.corp.test", ""),
            (LAPTOP, "db.old.test", ""),
            (LAPTOP, "xcorp.test", ""),
            (POD, "db.ns.svc.test", "db.ns.svc.test db.svc.test db"),
            (POD, "a.test.ns.svc.test", "a.test a.test.ns.svc.test a.test.svc.test"),
            ("search .\noptions ndots:2", "db.test", ""),
            ("search corp.test\noptions ndots:0", "db.corp.test", ""),
        ] {
            let expansion = SearchList::parse(file).expansion_of(&asked.parse().unwrap());
            let found =
                expansion.iter().flat_map(Expansion::candidates).map(|name| name.to_string());
            assert_eq!(found.collect::<Vec<_>>().join(" "), candidates, "{asked}");
        }
    }
}
