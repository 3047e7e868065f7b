//! `setOutboundHandler` and its family.

use std::collections::{BTreeMap, HashSet};

use outbound_policy::{
    Binding, Destination, Invalid, Overrides, Pattern, PatternSet, Place, Policy, Role, Tier,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::call::{Answer, Call, Json, Reply};
use crate::control::route::Route;

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "PUT /v1/containers/{id}/outbound-handler",
            "setOutboundHandler",
            "Sets the catch-all",
            |call, Json(binding): Json<Binding>| {
                let binding = Call::gateway(&call).handlers.settled(binding);
                set(call, |overrides| overrides.outbound = Some(binding))
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/outbound-handler",
            "unsetOutboundHandler",
            "Brings back the configured catch-all",
            |call, ()| set(call, |overrides| overrides.outbound = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/outbound-by-host",
            "setOutboundByHost",
            "Replaces the runtime rules by host",
            |call, Json(rules): Json<BTreeMap<String, Binding>>| {
                change(call, |_, overrides| {
                    overrides.outbound_by_host.clear();
                    merge(
                        overrides,
                        rules.into_iter().map(|(pattern, binding)| (pattern, Some(binding))),
                    )
                })
            },
        ),
        Route::new(
            "PATCH /v1/containers/{id}/outbound-by-host",
            "patchOutboundByHost",
            "Merges rules by host; null removes one",
            |call, Json(rules): Json<BTreeMap<String, Option<Binding>>>| {
                change(call, |_, overrides| merge(overrides, rules))
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/outbound-by-host",
            "unsetOutboundByHost",
            "Removes the runtime rules by host",
            |call, ()| set(call, |overrides| overrides.outbound_by_host.clear()),
        ),
        Route::new(
            "PUT /v1/containers/{id}/allowed-hosts",
            "setAllowedHosts",
            "Replaces allowedHosts",
            |call, Json(list): Json<Vec<Pattern>>| {
                set(call, |overrides| overrides.allowed_hosts = Some(list))
            },
        ),
        Route::new(
            "PATCH /v1/containers/{id}/allowed-hosts",
            "patchAllowedHosts",
            "Adds to and removes from allowedHosts",
            |call, Json(edit): Json<ListEdit>| {
                change(call, move |policy, overrides| {
                    if policy.allowed_hosts().is_none() && edit.add.is_empty() {
                        let why = "there is no list to remove from, so this would shut nothing; add the host to denied-hosts, or set a list";
                        return Err(Tier::Runtime.place().key("allowedHosts").invalid(why));
                    }
                    overrides.allowed_hosts = Some(edit.apply(policy.allowed_hosts())?);
                    Ok(())
                })
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/allowed-hosts",
            "unsetAllowedHosts",
            "Brings back the configured allowedHosts",
            |call, ()| set(call, |overrides| overrides.allowed_hosts = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/denied-hosts",
            "setDeniedHosts",
            "Replaces deniedHosts",
            |call, Json(list): Json<Vec<Pattern>>| {
                set(call, |overrides| overrides.denied_hosts = Some(list))
            },
        ),
        Route::new(
            "PATCH /v1/containers/{id}/denied-hosts",
            "patchDeniedHosts",
            "Adds to and removes from deniedHosts",
            |call, Json(edit): Json<ListEdit>| {
                change(call, move |policy, overrides| {
                    overrides.denied_hosts = Some(edit.apply(Some(policy.denied_hosts()))?);
                    Ok(())
                })
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/denied-hosts",
            "unsetDeniedHosts",
            "Brings back the configured deniedHosts",
            |call, ()| set(call, |overrides| overrides.denied_hosts = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/guards",
            "setGuards",
            "Replaces the guards",
            |call, Json(guards): Json<Vec<Binding>>| {
                set(call, |overrides| overrides.guards = Some(guards))
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/guards",
            "unsetGuards",
            "Brings back the configured guards",
            |call, ()| set(call, |overrides| overrides.guards = None),
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct PolicyState {
    etag: String,
    #[serde(flatten)]
    rules: Rules,
}

/// The policy that is in force.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    enable_internet: bool,
    allowed_hosts: Option<Vec<Pattern>>,
    denied_hosts: Vec<Pattern>,
    tunnels: Vec<Pattern>,
    peers: Vec<Pattern>,
    /// Those that still apply, in the order of choice.
    rules: Vec<RuleInForce>,
}

#[derive(Serialize, JsonSchema)]
struct RuleInForce {
    role: Role,
    tier: Tier,
    pattern: Option<Pattern>,
    binding: Binding,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `add` or `remove`")]
struct ListEdit {
    add: Vec<Pattern>,
    remove: Vec<Pattern>,
}

impl Rules {
    pub fn of(policy: &Policy) -> Self {
        let rules = policy.rules_in_force().into_iter();
        let rules = rules.map(|(pattern, rule)| RuleInForce {
            role: rule.role,
            tier: rule.tier,
            pattern: pattern.cloned(),
            binding: rule.binding.clone(),
        });
        Self {
            enable_internet: policy.enable_internet(),
            allowed_hosts: policy.allowed_hosts().map(PatternSet::patterns),
            denied_hosts: policy.denied_hosts().patterns(),
            tunnels: policy.tunnels().patterns(),
            peers: policy.peers().patterns(),
            rules: rules.collect(),
        }
    }
}

impl ListEdit {
    /// Refuses a removal that would seem to succeed and change nothing for its host.
    fn apply(&self, list: Option<&PatternSet>) -> Result<Vec<Pattern>, Invalid> {
        let listed = list.map(PatternSet::patterns).unwrap_or_default();
        let (present, added): (HashSet<_>, HashSet<_>) =
            (listed.iter().collect(), self.add.iter().collect());
        for (index, pattern) in self.remove.iter().enumerate() {
            let place = Place::at("remove").index(index);
            if added.contains(pattern) {
                return Err(
                    place.invalid(format_args!("\"{pattern}\" is also in `add`; keep one of them"))
                );
            }
            let host = Destination::parse(&pattern.to_string(), 443)
                .ok()
                .filter(|_| !present.contains(pattern));
            if let Some((wider, ())) = host.and_then(|host| list?.get(&host)) {
                return Err(place.invalid(format_args!("\"{pattern}\" is not in the list itself, and \"{wider}\" covers it; remove that, or use the other list")));
            }
        }
        let mut left_out: HashSet<_> = self.remove.iter().collect();
        Ok(listed
            .iter()
            .chain(&self.add)
            .filter(|pattern| left_out.insert(pattern))
            .cloned()
            .collect())
    }
}

/// Rules are kept under canonical patterns, so that any spelling replaces or removes one.
fn merge(
    overrides: &mut Overrides,
    rules: impl IntoIterator<Item = (String, Option<Binding>)>,
) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    for (text, binding) in rules {
        let place = Tier::Runtime.place().key("outboundByHost").key(&text);
        let pattern = text.parse::<Pattern>().map_err(|error| place.invalid(error))?.to_string();
        if !seen.insert(pattern.clone()) {
            return Err(
                place.invalid(format_args!("another key is also {pattern:?}; keep one of them"))
            );
        }
        match binding {
            Some(binding) => overrides.outbound_by_host.insert(pattern, binding),
            None => overrides.outbound_by_host.remove(&pattern),
        };
    }
    Ok(())
}

async fn set(call: Call, edit: impl FnOnce(&mut Overrides)) -> Answer<PolicyState> {
    change(call, |_, overrides| {
        edit(overrides);
        Ok(())
    })
    .await
}

async fn change(
    call: Call,
    edit: impl FnOnce(&Policy, &mut Overrides) -> Result<(), Invalid>,
) -> Answer<PolicyState> {
    let container = call.container()?;
    let changing = container.change(|old, settings| {
        call.expected.check(Some(&container.etag(old)))?;
        Ok(edit(&old.policy, &mut settings.overrides)?)
    });
    let snapshot = changing.await?;
    let etag = container.etag(&snapshot);
    Reply::tagged(etag.clone(), false, PolicyState { etag, rules: Rules::of(&snapshot.policy) })
}
