//! Which rules and handlers a request would meet, and why. No handler is run and no name resolved.

use http::Method;
use http::uri::PathAndQuery;
use outbound_message::Request;
use outbound_policy::{Applies, Binding, Choice, Facts, Listing, Mode, Policy, Role, Rule};
use schemars::JsonSchema;
use serde::Serialize;

use crate::control::call::{Answer, Call, Reply};
use crate::control::error::ApiError;
use crate::control::route::Route;
use crate::handlers::stock;

pub fn routes() -> Vec<Route> {
    let route = Route::new(
        "GET /v1/containers/{id}/explain",
        "explain",
        "Says which rules and handlers a request would meet",
        explain,
    );
    vec![route.with_query(&[("url", "string"), ("method", "string")])]
}

#[derive(Serialize, JsonSchema)]
struct Explanation {
    outcome: Outcome,
    steps: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Outcome {
    Denied,
    Forwarded,
    /// A handler decides.
    Handled,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    /// `container`, `deniedHosts`, `peers`, `allowedHosts`, `guard`, `tunnels`, `handler` or `default`.
    stage: &'static str,
    /// What runs at this step, if anything does.
    binding: Option<Binding>,
    reason: String,
}

#[derive(Default)]
struct Steps(Vec<Step>);

async fn explain(call: Call, (): ()) -> Answer<Explanation> {
    let container = call.container()?;
    let snapshot = container.snapshot();
    let url = call
        .all_of("url")
        .last()
        .ok_or_else(|| ApiError::invalid("url: it is missing; give the request's whole URL"))?;
    let method = call.parsed("method", "a method such as POST")?.unwrap_or(Method::GET);
    let mut request =
        Request::new(method, url).map_err(|problem| ApiError::invalid(&problem.message))?;
    if snapshot.policy.tunnels().matches(&request.origin.destination) {
        (request.method, request.target) = (Method::CONNECT, PathAndQuery::from_static("/"));
    }
    let mut steps = Steps::default();
    let outcome = match container.check_open(&snapshot) {
        Ok(()) => steps.walk(&snapshot.policy, request.facts()),
        Err(problem) => steps.end("container", None, &problem.message, Outcome::Denied),
    };
    Reply::ok(Explanation { outcome, steps: steps.0 })
}

impl Steps {
    fn walk(&mut self, policy: &Policy, request: Facts<'_>) -> Outcome {
        let allowed_by = policy.allowed_hosts().and_then(|list| list.get(request.destination));
        let listing = policy.listing(request.destination);
        if let Listing::Denied(pattern) = listing {
            return self.end(
                "deniedHosts",
                None,
                format!("\"{pattern}\" matches"),
                Outcome::Denied,
            );
        }
        self.add("deniedHosts", None, "no pattern matches");
        if policy.is_peer(request.destination) {
            let reason = "a pattern matches, so where the container has a network of its own, the connection goes there as it is";
            return self.end("peers", None, reason, Outcome::Forwarded);
        }
        let allowance = policy
            .allowances()
            .get(request.destination)
            .map(|(pattern, _)| format!("the allowance \"{pattern}\" matches"));
        match allowed_by {
            _ if listing == Listing::NotAllowed => {
                return self.end("allowedHosts", None, "no pattern matches", Outcome::Denied);
            }
            Some((pattern, ())) => self.add("allowedHosts", None, format!("\"{pattern}\" matches")),
            None => self.add(
                "allowedHosts",
                None,
                allowance.as_deref().unwrap_or("there is no such list"),
            ),
        }
        for (_, guard) in
            policy.rules_in_force().into_iter().filter(|(_, rule)| rule.role == Role::Guard)
        {
            let manner = if guard.binding.mode == Mode::Observe {
                "only observes"
            } else {
                "runs, and may deny or change the request"
            };
            match guard.binding.applies(request) {
                _ if policy.is_waived(guard, request) => {
                    self.add("guard", None, format!("{} is skipped by an allowance", guard.place))
                }
                Applies::No => self.add(
                    "guard",
                    None,
                    format!(
                        "{} ({}) is skipped by its match or except",
                        guard.place, guard.binding.handler
                    ),
                ),
                _ => self.add("guard", Some(guard), format!("{} {manner}", guard.place)),
            }
        }
        match policy.choose(request) {
            Choice::Handler(rule) => {
                self.end("handler", Some(rule), why_chosen(rule, request), Outcome::Handled)
            }
            Choice::Ambiguous(rule) => self.end(
                "handler",
                None,
                format!("{} depends on a path that origins read in different ways", rule.place),
                Outcome::Denied,
            ),
            Choice::Forward if request.method == Method::CONNECT => self.end(
                "tunnels",
                None,
                "a pattern matches, so the connection is passed on as it is",
                Outcome::Forwarded,
            ),
            Choice::Deny if request.method == Method::CONNECT => {
                self.end("tunnels", None, "no pattern matches", Outcome::Denied)
            }
            Choice::Forward if allowance.is_some() => {
                self.end("default", None, allowance.unwrap_or_default(), Outcome::Forwarded)
            }
            Choice::Forward if allowed_by.is_some() => self.end(
                "default",
                None,
                "no handler applies, and allowedHosts matched",
                Outcome::Forwarded,
            ),
            Choice::Forward => self.end(
                "default",
                None,
                "no handler applies, and enableInternet is on",
                Outcome::Forwarded,
            ),
            Choice::Deny => self.end(
                "default",
                None,
                "no handler applies, and enableInternet is off",
                Outcome::Denied,
            ),
        }
    }

    fn add(&mut self, stage: &'static str, rule: Option<&Rule>, reason: impl Into<String>) {
        self.0.push(Step {
            stage,
            binding: rule.map(|rule| rule.binding.clone()),
            reason: reason.into(),
        });
    }

    fn end(
        &mut self,
        stage: &'static str,
        rule: Option<&Rule>,
        reason: impl Into<String>,
        outcome: Outcome,
    ) -> Outcome {
        self.add(stage, rule, reason);
        outcome
    }
}

fn why_chosen(rule: &Rule, request: Facts<'_>) -> String {
    let why = match rule.role {
        Role::ByHost => "is the most specific rule by host in the first tier that has one",
        _ if rule.exclusive => "is an exclusive catch-all, which beats rules by host",
        _ => "is the catch-all, and no rule by host applies",
    };
    let verdict = match stock::allows(&rule.binding, request.destination) {
        Some(true) => "; its list has this host",
        Some(false) => "; its list lacks this host, so it will deny",
        None => "",
    };
    format!("{} {why}{verdict}", rule.place)
}
