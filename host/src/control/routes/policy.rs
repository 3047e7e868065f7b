//! `setOutboundHandler` and its family.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;

use outbound_policy::{
    Binding, Destination, Invalid, Overrides, Pattern, PatternSet, Place, Policy, Role, Tier,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::container::Part;
use crate::control::call::{Answer, Call, Json, Reply};
use crate::control::route::Route;
use crate::gateway::Rejection;

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "PUT /v1/containers/{id}/outbound-handler",
            "setOutboundHandler",
            "Sets the catch-all",
            |call, Json(binding): Json<Binding>| {
                let binding = Call::gateway(&call).handlers.settled(binding);
                set(call, Part::CatchAll, |overrides| overrides.outbound = Some(binding))
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/outbound-handler",
            "unsetOutboundHandler",
            "Brings back the configured catch-all",
            |call, ()| set(call, Part::CatchAll, |overrides| overrides.outbound = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/outbound-by-host",
            "setOutboundByHost",
            "Replaces the runtime rules by host",
            |call, Json(rules): Json<BTreeMap<String, Binding>>| {
                change(call, Part::Hosts, |_, overrides| {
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
                change(call, Part::Hosts, |_, overrides| merge(overrides, rules))
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/outbound-by-host",
            "unsetOutboundByHost",
            "Removes the runtime rules by host",
            |call, ()| set(call, Part::Hosts, |overrides| overrides.outbound_by_host.clear()),
        ),
        Route::new(
            "PUT /v1/containers/{id}/allowed-hosts",
            "setAllowedHosts",
            "Replaces allowedHosts",
            |call, Json(list): Json<Vec<Pattern>>| {
                set(call, Part::Hosts, |overrides| overrides.allowed_hosts = Some(list))
            },
        ),
        Route::new(
            "PATCH /v1/containers/{id}/allowed-hosts",
            "patchAllowedHosts",
            "Adds to and removes from allowedHosts",
            |call, Json(edit): Json<ListEdit>| {
                change(call, Part::Hosts, move |policy, overrides| {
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
            |call, ()| set(call, Part::Hosts, |overrides| overrides.allowed_hosts = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/denied-hosts",
            "setDeniedHosts",
            "Replaces deniedHosts",
            |call, Json(list): Json<Vec<Pattern>>| {
                set(call, Part::Hosts, |overrides| overrides.denied_hosts = Some(list))
            },
        ),
        Route::new(
            "PATCH /v1/containers/{id}/denied-hosts",
            "patchDeniedHosts",
            "Adds to and removes from deniedHosts",
            |call, Json(edit): Json<ListEdit>| {
                change(call, Part::Hosts, move |policy, overrides| {
                    overrides.denied_hosts = Some(edit.apply(Some(policy.denied_hosts()))?);
                    Ok(())
                })
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/denied-hosts",
            "unsetDeniedHosts",
            "Brings back the configured deniedHosts",
            |call, ()| set(call, Part::Hosts, |overrides| overrides.denied_hosts = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/guards",
            "setGuards",
            "Replaces the guards",
            |call, Json(guards): Json<Vec<Binding>>| {
                set(call, Part::Guards, |overrides| overrides.guards = Some(guards))
            },
        ),
        Route::new(
            "DELETE /v1/containers/{id}/guards",
            "unsetGuards",
            "Brings back the configured guards",
            |call, ()| set(call, Part::Guards, |overrides| overrides.guards = None),
        ),
        Route::new(
            "PUT /v1/containers/{id}/allowances/{pattern}",
            "setAllowance",
            "Has a pattern count as being on every allow-list, for good or for a while",
            allow,
        ),
        Route::new(
            "DELETE /v1/containers/{id}/allowances/{pattern}",
            "deleteAllowance",
            "Ends an allowance",
            |call, ()| async move {
                let pattern = pattern_of(&call)?.to_string();
                set(call, Part::Hosts, |overrides| _ = overrides.allowances.remove(&pattern)).await
            },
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
    allowances: Vec<Allowance>,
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

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Allowance {
    pattern: Pattern,
    #[serde(with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    expires_at: Option<OffsetDateTime>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `forSeconds`, or an empty one"
)]
struct AllowanceTerm {
    /// Without it, for good.
    for_seconds: Option<NonZeroU32>,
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
        let allowance = |(pattern, end): (&Pattern, &Option<i64>)| Allowance {
            pattern: pattern.clone(),
            expires_at: end.map(|ms| {
                OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::milliseconds(ms))
            }),
        };
        Self {
            enable_internet: policy.enable_internet(),
            allowed_hosts: policy.allowed_hosts().map(PatternSet::patterns),
            allowances: policy.allowances().iter().map(allowance).collect(),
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

async fn allow(call: Call, term: Option<Json<AllowanceTerm>>) -> Answer<PolicyState> {
    let (container, pattern) = (call.container()?, pattern_of(&call)?);
    let denial = Destination::parse(&pattern.to_string(), 443)
        .ok()
        .and_then(|host| container.current().policy.denied_by(&host).cloned());
    if let Some(denial) = denial {
        let why = format!(
            "\"{denial}\" in deniedHosts covers it, which no allowance beats; remove that first"
        );
        return Err(Rejection::Conflict(why).into());
    }
    let seconds = term.and_then(|Json(term)| term.for_seconds);
    let end =
        seconds.map(|seconds| container.allowance_time_ms() + 1000 * i64::from(seconds.get()));
    set(call, Part::Other, |overrides| _ = overrides.allowances.insert(pattern.to_string(), end))
        .await
}

fn pattern_of(call: &Call) -> Result<Pattern, Invalid> {
    call.name.parse().map_err(|error| Place::at("pattern").invalid(error))
}

async fn set(call: Call, part: Part, edit: impl FnOnce(&mut Overrides)) -> Answer<PolicyState> {
    change(call, part, |_, overrides| {
        edit(overrides);
        Ok(())
    })
    .await
}

async fn change(
    call: Call,
    part: Part,
    edit: impl FnOnce(&Policy, &mut Overrides) -> Result<(), Invalid>,
) -> Answer<PolicyState> {
    let container = call.container()?;
    let changing = container.change(&call.by.name, part, |old, settings| {
        call.expected.check(Some(&container.etag(old)))?;
        Ok(edit(&old.policy, &mut settings.overrides)?)
    });
    let snapshot = changing.await?;
    let etag = container.etag(&snapshot);
    Reply::tagged(etag.clone(), false, PolicyState { etag, rules: Rules::of(&snapshot.policy) })
}
