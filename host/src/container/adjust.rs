//! What the flags of `run` do to a policy.

use outbound_policy::{Binding, Pattern, PolicySpec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::handlers::stock::{ALLOW_HOSTS, ALLOWED_HOSTNAMES};

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Adjustments {
    pub outbound: Option<Binding>,
    /// Those of `--allow`, and the hosts of `--secret`.
    pub allow: Vec<Pattern>,
    pub tunnels: Vec<Pattern>,
    pub peers: Vec<Pattern>,
    /// Whether `--allow` was given, which says that nothing else is meant to be.
    pub is_bound: bool,
}

impl Adjustments {
    /// `allow` makes up `allowedHosts`, or adds to it, without shutting the policy's rules by host
    /// or its tunnels.
    pub fn apply(&self, policy: &mut PolicySpec) {
        if self.outbound.is_some() {
            policy.outbound.clone_from(&self.outbound);
        }
        add_new(&mut policy.tunnels, self.tunnels.iter().cloned());
        add_new(&mut policy.peers, self.peers.iter().cloned());
        if let Some(list) = &mut policy.allowed_hosts {
            add_new(list, self.tunnels.iter().cloned());
        }
        if self.allow.is_empty() {
            return;
        }
        let is_open = policy.enable_internet || policy.outbound.is_some();
        let has_own_list =
            policy.outbound.as_ref().is_some_and(|binding| binding.handler == ALLOW_HOSTS);
        if let Some(list) = &mut policy.allowed_hosts {
            add_new(list, self.allow.iter().cloned());
        } else if !is_open && !policy.outbound_by_host.is_empty() {
            // A list with those rules' patterns in it would forward what a narrowed rule passes over.
            let params =
                [(ALLOWED_HOSTNAMES.to_owned(), Value::Array(Vec::new()))].into_iter().collect();
            policy.outbound = Some(Binding { params, ..Binding::to(ALLOW_HOSTS) });
        } else if !has_own_list && (self.is_bound || self.outbound.is_some() || !is_open) {
            let by_host = policy.outbound_by_host.keys().filter_map(|text| text.parse().ok());
            add_new(
                policy.allowed_hosts.insert(Vec::new()),
                self.allow.iter().cloned().chain(by_host).chain(policy.tunnels.clone()),
            );
        }
        let catch_all = policy.outbound.as_mut().filter(|binding| binding.handler == ALLOW_HOSTS);
        if let Some(Value::Array(listed)) =
            catch_all.and_then(|binding| binding.params.get_mut(ALLOWED_HOSTNAMES))
        {
            add_new(listed, self.allow.iter().map(|pattern| Value::String(pattern.to_string())));
        }
    }

    /// Whether `allow` reaches every `allowHosts` binding of the policy.
    pub fn reach_allow_hosts(policy: &PolicySpec) -> bool {
        !policy
            .guards
            .iter()
            .chain(policy.outbound_by_host.values())
            .any(|binding| binding.handler == ALLOW_HOSTS)
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
