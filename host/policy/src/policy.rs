//! The lists, the guards, and the choice of one handler.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::invalid::{Invalid, Place, Step, suggestion};
use crate::{
    Applies, Binding, Destination, Facts, Mode, Pattern, PatternMap, PatternSet, WatchedPath,
};

/// A container's policy as it is written.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of policy settings"
)]
pub struct PolicySpec {
    /// Whether a request that meets no handler and no `allowedHosts` is forwarded.
    pub enable_internet: bool,
    /// If present, nothing else is allowed.
    pub allowed_hosts: Option<Vec<Pattern>>,
    pub denied_hosts: Vec<Pattern>,
    /// Destinations whose connections are passed on as they are, whatever they speak.
    pub tunnels: Vec<Pattern>,
    /// Destinations on the container's own network, such as a database beside it. They meet no handler.
    pub peers: Vec<Pattern>,
    pub guards: Vec<Binding>,
    /// The catch-all.
    pub outbound: Option<Binding>,
    /// Bindings by pattern. The keys stay as written, so that a mistake can be pointed at.
    pub outbound_by_host: BTreeMap<String, Binding>,
}

/// What was set while the container ran. Each beats its configured counterpart.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overrides {
    pub allowed_hosts: Option<Vec<Pattern>>,
    pub denied_hosts: Option<Vec<Pattern>>,
    pub guards: Option<Vec<Binding>>,
    pub outbound: Option<Binding>,
    pub outbound_by_host: BTreeMap<String, Binding>,
    /// Patterns that count as being on every allow-list, and when each ends, in milliseconds of Unix time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub allowances: BTreeMap<String, Option<i64>>,
}

/// The stock handler that is an allow-list.
pub const ALLOW_HOSTS: &str = "allowHosts";

impl PolicySpec {
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.guards.iter().chain(&self.outbound).chain(self.outbound_by_host.values())
    }
}

impl Overrides {
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.guards.iter().flatten().chain(&self.outbound).chain(self.outbound_by_host.values())
    }
}

/// The handlers that a policy may name, and whether each is exclusive as a catch-all.
pub type Catalog = BTreeMap<String, bool>;

/// A checked policy, indexed for requests. It never changes: a swap builds a new one.
#[derive(Debug)]
pub struct Policy {
    enable_internet: bool,
    allowed: Option<PatternSet>,
    allowances: PatternMap<Option<i64>>,
    denied: PatternSet,
    tunnels: PatternSet,
    peers: PatternSet,
    guards: Vec<Arc<Rule>>,
    /// The runtime tier, then the configured one.
    by_host: [PatternMap<Arc<Rule>>; 2],
    catch_all: [Option<Arc<Rule>>; 2],
}

/// A checked binding.
#[derive(Debug)]
pub struct Rule {
    pub binding: Binding,
    pub role: Role,
    pub tier: Tier,
    /// Of a rule by host.
    pub pattern: Option<Pattern>,
    /// Where it was written.
    pub place: Place,
    /// The same, as it is shown.
    pub label: Arc<str>,
    /// The params, as JSON.
    pub params: String,
    /// Unique in this process, so that a handler can keep what it derived from the params.
    pub id: u64,
    /// Whether, as a catch-all, it also beats rules by host.
    pub exclusive: bool,
}

/// What the two lists say of a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing<'a> {
    /// This entry of `deniedHosts` matches.
    Denied(&'a Pattern),
    /// There is an `allowedHosts`, and it does not match.
    NotAllowed,
    Passes,
}

/// What becomes of a request that has passed the lists and the guards.
#[derive(Clone, Copy, Debug)]
pub enum Choice<'a> {
    Handler(&'a Arc<Rule>),
    /// Whether this rule applies depends on how the origin reads the path, so neither using it nor
    /// skipping it is safe.
    Ambiguous(&'a Arc<Rule>),
    Forward,
    Deny,
}

impl Policy {
    /// Checks all of `spec` and `overrides`, or none of it takes effect.
    pub fn new(
        spec: &PolicySpec,
        overrides: &Overrides,
        catalog: &Catalog,
    ) -> Result<Self, Invalid> {
        let rule =
            |binding: &Binding, role, tier, place| Rule::new(binding, role, tier, place, catalog);
        let catch_all = |binding: &Option<Binding>, tier: Tier| {
            binding
                .as_ref()
                .map(|binding| rule(binding, Role::CatchAll, tier, tier.place().key("outbound")))
                .transpose()
        };
        let by_host = |bindings, tier: Tier| {
            PatternMap::parse(bindings, &tier.place().key("outboundByHost"), |binding, place| {
                rule(binding, Role::ByHost, tier, place)
            })
        };
        let guards = |bindings: &[Binding], tier: Tier| {
            let guard = |(index, binding)| {
                rule(binding, Role::Guard, tier, tier.place().key("guards").index(index))
            };
            bindings.iter().enumerate().map(guard).collect::<Result<Vec<_>, _>>()
        };
        if let Some(at) = spec.peers.iter().position(Pattern::is_everything) {
            return Err(Place::at("policy").key("peers").index(at).invalid(
                "this would let all connections pass unchecked; name the peers, as in \"db:5432\"",
            ));
        }
        // Checked even while they are overridden.
        let configured_guards = guards(&spec.guards, Tier::Configured)?;
        let allowed = overrides.allowed_hosts.as_ref().or(spec.allowed_hosts.as_ref());
        Ok(Self {
            enable_internet: spec.enable_internet,
            allowed: allowed.map(|patterns| patterns.iter().collect()),
            allowances: PatternMap::parse(
                &overrides.allowances,
                &Tier::Runtime.place().key("allowances"),
                |end, _| Ok(*end),
            )?,
            denied: overrides.denied_hosts.as_ref().unwrap_or(&spec.denied_hosts).iter().collect(),
            tunnels: spec.tunnels.iter().collect(),
            peers: spec.peers.iter().collect(),
            guards: overrides
                .guards
                .as_ref()
                .map_or(Ok(configured_guards), |runtime| guards(runtime, Tier::Runtime))?,
            by_host: [
                by_host(&overrides.outbound_by_host, Tier::Runtime)?,
                by_host(&spec.outbound_by_host, Tier::Configured)?,
            ],
            catch_all: [
                catch_all(&overrides.outbound, Tier::Runtime)?,
                catch_all(&spec.outbound, Tier::Configured)?,
            ],
        })
    }

    pub fn enable_internet(&self) -> bool {
        self.enable_internet
    }

    pub fn allowed_hosts(&self) -> Option<&PatternSet> {
        self.allowed.as_ref()
    }

    pub fn allowances(&self) -> &PatternMap<Option<i64>> {
        &self.allowances
    }

    pub fn denied_hosts(&self) -> &PatternSet {
        &self.denied
    }

    pub fn tunnels(&self) -> &PatternSet {
        &self.tunnels
    }

    pub fn peers(&self) -> &PatternSet {
        &self.peers
    }

    /// Those of the lists and of the rules by host.
    pub(crate) fn pattern_count(&self) -> usize {
        let lists = self.allowed.iter().chain([&self.denied, &self.tunnels, &self.peers]);
        lists.map(PatternSet::len).chain(self.by_host.iter().map(PatternMap::len)).sum::<usize>()
            + self.allowances.len()
    }

    /// Only `deniedHosts` can keep a container from one of its `peers`.
    pub fn is_peer(&self, destination: &Destination) -> bool {
        self.peers.matches(destination) && self.denied_by(destination).is_none()
    }

    pub fn listing(&self, destination: &Destination) -> Listing<'_> {
        match (self.denied_by(destination), &self.allowed) {
            (Some(pattern), _) => Listing::Denied(pattern),
            (None, Some(allowed))
                if !allowed.matches(destination) && !self.allowances.matches(destination) =>
            {
                Listing::NotAllowed
            }
            _ => Listing::Passes,
        }
    }

    /// The entry of `deniedHosts` that matches.
    pub fn denied_by(&self, destination: &Destination) -> Option<&Pattern> {
        self.denied.get(destination).map(|(pattern, ())| pattern)
    }

    /// The address or CIDR block of `deniedHosts` that covers what a name resolved to.
    pub fn denied_address(&self, address: SocketAddr) -> Option<&Pattern> {
        self.denied_by(&address.into()).filter(|pattern| pattern.is_network())
    }

    /// The first guard from position `from` on that applies, and its position. Guards are asked
    /// for one at a time because each may change the request. One that might apply does.
    pub fn next_guard(&self, from: usize, request: Facts<'_>) -> Option<(usize, &Arc<Rule>)> {
        self.guards
            .iter()
            .enumerate()
            .skip(from)
            .find(|(_, guard)| guard.may_apply(request) && !self.is_waived(guard, request))
    }

    /// What the guards name for `fs:read` and `fs:write`.
    pub fn watched_paths(&self) -> Vec<WatchedPath> {
        let mut all = Vec::new();
        for watched in self.guards.iter().flat_map(|guard| guard.binding.watched_paths()) {
            all.extend((!all.contains(&watched)).then_some(watched));
        }
        all
    }

    /// Whether `rule` is an allow-list that an allowance stands in for.
    pub fn is_waived(&self, rule: &Rule, request: Facts<'_>) -> bool {
        request.action.is_none()
            && self.allowances.matches(request.destination)
            && rule.binding.handler == ALLOW_HOSTS
    }

    /// A tunnel, which is a `CONNECT`, must be listed, and meets no handler but an exclusive one.
    /// An action meets none.
    pub fn choose(&self, request: Facts<'_>) -> Choice<'_> {
        if request.action.is_some() {
            return Choice::Forward;
        }
        let is_tunnel = request.method == "CONNECT";
        if is_tunnel && !self.tunnels.matches(request.destination) {
            return Choice::Deny;
        }
        let catch_all = self.catch_all.iter().flatten().find(|rule| rule.may_apply(request));
        let by_host = || {
            let mut tiers = self.by_host.iter();
            tiers.find_map(|tier| {
                Some(tier.get_where(request.destination, |rule| rule.may_apply(request))?.1)
            })
        };
        let others = || if is_tunnel { None } else { by_host().or(catch_all) };
        match catch_all.filter(|rule| rule.exclusive).or_else(others) {
            Some(rule) if self.is_waived(rule, request) => Choice::Forward,
            Some(rule) if rule.binding.applies(request) == Applies::Yes => Choice::Handler(rule),
            Some(rule) => Choice::Ambiguous(rule),
            None if is_tunnel
                || self.enable_internet
                || self.allowances.matches(request.destination) =>
            {
                Choice::Forward
            }
            None if self
                .allowed
                .as_ref()
                .is_some_and(|allowed| allowed.matches(request.destination)) =>
            {
                Choice::Forward
            }
            None => Choice::Deny,
        }
    }

    /// The rules that some request can still meet, in the order of choice, with their patterns.
    pub fn rules_in_force(&self) -> Vec<(Option<&Pattern>, &Arc<Rule>)> {
        let mut catch_alls: Vec<_> = self.catch_all.iter().flatten().collect();
        if catch_alls.first().is_some_and(|first| !first.binding.is_narrowed()) {
            catch_alls.truncate(1);
        }
        let is_total = catch_alls.iter().all(|rule| rule.exclusive)
            && catch_alls.iter().any(|rule| !rule.binding.is_narrowed());
        let [runtime, configured] = &self.by_host;
        let replaced: HashSet<_> = runtime
            .iter()
            .filter(|(_, rule)| !rule.binding.is_narrowed())
            .map(|(pattern, _)| pattern)
            .collect();
        let by_host = runtime
            .iter()
            .chain(configured.iter().filter(|(pattern, _)| !replaced.contains(pattern)));
        let by_host = by_host.filter(|_| !is_total).map(|(pattern, rule)| (Some(pattern), rule));
        let (exclusive, last): (Vec<_>, Vec<_>) =
            catch_alls.into_iter().partition(|rule| rule.exclusive);
        let plain = |rule| (None, rule);
        self.guards
            .iter()
            .chain(exclusive)
            .map(plain)
            .chain(by_host)
            .chain(last.into_iter().map(plain))
            .collect()
    }

    /// Every rule, in no particular order.
    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        let by_host = self.by_host.iter().flat_map(|tier| tier.iter().map(|(_, rule)| rule));
        self.guards.iter().chain(self.catch_all.iter().flatten()).chain(by_host)
    }
}

/// The part that a binding plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Guard,
    ByHost,
    CatchAll,
}

/// Whether a binding was set while the container ran, or came with its policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Tier {
    Runtime,
    Configured,
}

impl Tier {
    pub fn place(self) -> Place {
        Place::at(match self {
            Self::Runtime => "runtime",
            Self::Configured => "policy",
        })
    }
}

impl Rule {
    /// Checks a binding that may later become a catch-all.
    pub fn catch_all(
        binding: &Binding,
        place: Place,
        catalog: &Catalog,
    ) -> Result<Arc<Self>, Invalid> {
        Self::new(binding, Role::CatchAll, Tier::Runtime, place, catalog)
    }

    fn new(
        binding: &Binding,
        role: Role,
        tier: Tier,
        place: Place,
        catalog: &Catalog,
    ) -> Result<Arc<Self>, Invalid> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);

        let Some(&exclusive) = catalog.get(&binding.handler) else {
            return Err(place.key("handler").invalid(unknown_handler(&binding.handler, catalog)));
        };
        if binding.mode == Mode::Observe && role != Role::Guard {
            return Err(place
                .key("mode")
                .invalid("only a guard can observe; move the binding to `guards`"));
        }
        if binding.exclusive.is_some() && role != Role::CatchAll {
            return Err(place
                .key("exclusive")
                .invalid("only the catch-all, `outbound`, can be exclusive; remove the key"));
        }
        binding.check(&place)?;
        Ok(Arc::new(Self {
            params: serde_json::Value::Object(binding.params.clone()).to_string(),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            exclusive: binding.exclusive.unwrap_or(exclusive),
            pattern: match (role, place.steps().last()) {
                (Role::ByHost, Some(Step::Key(written))) => written.parse().ok(),
                _ => None,
            },
            binding: binding.clone(),
            label: place.to_string().into(),
            role,
            tier,
            place,
        }))
    }

    fn may_apply(&self, request: Facts<'_>) -> bool {
        self.binding.applies(request) != Applies::No
    }
}

fn unknown_handler(name: &str, catalog: &Catalog) -> String {
    let known = || catalog.keys().map(String::as_str);
    match suggestion(name, known()) {
        Some(meant) => format!("there is no handler {name:?}; did you mean {meant:?}?"),
        None => format!(
            "there is no handler {name:?}; use one of {}, or register it under [handlers] or with `outbound handler put`",
            known().collect::<Vec<_>>().join(", ")
        ),
    }
}
