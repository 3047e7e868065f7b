//! Lookups of SRV, TXT and MX records, which only a real resolver can answer.

use outbound_message::{Code, Problem, Response};
use outbound_policy::{Destination, HandlerChoice, HostListVerdict, Policy, RequestFacts};

/// Marks a `CONNECT` that asks only for permission to look its host up, and the response that gives the permission.
#[derive(Clone)]
pub(crate) struct DnsLookup;

impl DnsLookup {
    pub fn allowed() -> Response {
        let mut response = Response::default();
        response.extensions_mut().insert(Self);
        response
    }

    pub fn needs_tunnel(destination: &Destination) -> Problem {
        Code::HostNotAllowed.because(format_args!(
            "a DNS lookup of SRV, TXT or MX records of {0} was refused, because a handler decides on that host; to allow it, add --tunnel {0}:PORT, with the port of its service",
            destination.host
        ))
    }
}

/// Whether a request to `destination` is forwarded if the guards let it pass. Returns `None` if a handler decides that.
pub(crate) fn allows_https(policy: &Policy, destination: &Destination) -> Option<bool> {
    match policy.choose(RequestFacts { destination, method: "GET", path: "/", action: None }) {
        _ if policy.listing(destination) != HostListVerdict::Passes => Some(false),
        HandlerChoice::Forward => Some(true),
        HandlerChoice::Deny => Some(false),
        HandlerChoice::Handler(rule) | HandlerChoice::Ambiguous(rule) => rule.allows(destination),
    }
}
