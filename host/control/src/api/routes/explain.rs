//! Explains which rules and handlers apply to a request, without running a handler or resolving a
//! name.

use http::Method;
use http::uri::PathAndQuery;
use outbound_message::Request;
use outbound_policy::{
    Applies, Binding, HandlerChoice, HostListVerdict, Mode, Policy, RequestFacts, Role, Rule,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::call::{ApiResult, Call, Reply};
use crate::api::error::ApiError;
use crate::api::route::Route;

pub fn routes() -> Vec<Route> {
    let route = Route::new(
        "GET /v1/containers/{id}/explain",
        "explain",
        "Explains which rules and handlers would apply to a request",
        explain,
    );
    vec![route.with_query(&[("url", "string"), ("method", "string")])]
}

#[derive(Serialize, JsonSchema)]
struct Explanation {
    outcome: ExplainedOutcome,
    steps: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum ExplainedOutcome {
    Denied,
    Forwarded,
    /// A handler decides.
    Handled,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    /// `container`, `deniedHosts`, `peers`, `allowedHosts`, `guard`, `tunnels`, `handler` or `default`.
    stage: &'static str,
    /// The binding that runs at this step, if any.
    binding: Option<Binding>,
    reason: String,
}

#[derive(Default)]
struct Steps(Vec<Step>);

async fn explain(call: Call, (): ()) -> ApiResult<Explanation> {
    let container = call.container()?;
    let snapshot = container.snapshot();
    let url = call.query_values("url").last().ok_or_else(|| {
        ApiError::invalid("url: this parameter is required; give the request's full URL")
    })?;
    let method = call.parsed("method", "a method such as POST")?.unwrap_or(Method::GET);
    let mut request =
        Request::new(method, url).map_err(|problem| ApiError::invalid(&problem.message))?;
    if snapshot.policy.tunnels().matches(&request.origin.destination) {
        (request.method, request.target) = (Method::CONNECT, PathAndQuery::from_static("/"));
    }
    let mut steps = Steps::default();
    let outcome = match container.check_open(&snapshot) {
        Ok(()) => steps.walk(&snapshot.policy, request.facts()),
        Err(problem) => steps.end("container", None, &problem.message, ExplainedOutcome::Denied),
    };
    Reply::ok(Explanation { outcome, steps: steps.0 })
}

impl Steps {
    fn walk(&mut self, policy: &Policy, request: RequestFacts<'_>) -> ExplainedOutcome {
        let allowed_by = policy.allowed_hosts().and_then(|list| list.get(request.destination));
        let listing = policy.listing(request.destination);
        if let HostListVerdict::Denied(pattern) = listing {
            return self.end(
                "deniedHosts",
                None,
                format!("\"{pattern}\" matches"),
                ExplainedOutcome::Denied,
            );
        }
        self.add("deniedHosts", None, "no pattern matches");
        if policy.is_peer(request.destination) {
            let reason = "a pattern matches, so if the container has its own network, the connection goes there uninspected";
            return self.end("peers", None, reason, ExplainedOutcome::Forwarded);
        }
        let allowance = policy
            .allowances()
            .get(request.destination)
            .map(|(pattern, _)| format!("the allowance \"{pattern}\" matches"));
        match allowed_by {
            _ if listing == HostListVerdict::NotAllowed => {
                return self.end(
                    "allowedHosts",
                    None,
                    "no pattern matches",
                    ExplainedOutcome::Denied,
                );
            }
            Some((pattern, ())) => self.add("allowedHosts", None, format!("\"{pattern}\" matches")),
            None => self.add(
                "allowedHosts",
                None,
                allowance.as_deref().unwrap_or("there is no such list"),
            ),
        }
        for (_, guard) in
            policy.effective_rules().into_iter().filter(|(_, rule)| rule.role == Role::Guard)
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
            HandlerChoice::Handler(rule) => self.end(
                "handler",
                Some(rule),
                why_chosen(rule, request),
                ExplainedOutcome::Handled,
            ),
            HandlerChoice::Ambiguous(rule) => self.end(
                "handler",
                None,
                format!(
                    "{} depends on the path, which origins interpret in different ways",
                    rule.place
                ),
                ExplainedOutcome::Denied,
            ),
            HandlerChoice::Forward if request.method == Method::CONNECT => self.end(
                "tunnels",
                None,
                "a pattern matches, so the connection is relayed uninspected",
                ExplainedOutcome::Forwarded,
            ),
            HandlerChoice::Deny if request.method == Method::CONNECT => {
                self.end("tunnels", None, "no pattern matches", ExplainedOutcome::Denied)
            }
            HandlerChoice::Forward if allowance.is_some() => self.end(
                "default",
                None,
                allowance.unwrap_or_default(),
                ExplainedOutcome::Forwarded,
            ),
            HandlerChoice::Forward if allowed_by.is_some() => self.end(
                "default",
                None,
                "no handler applies, and allowedHosts matched",
                ExplainedOutcome::Forwarded,
            ),
            HandlerChoice::Forward => self.end(
                "default",
                None,
                "no handler applies, and enableInternet is on",
                ExplainedOutcome::Forwarded,
            ),
            HandlerChoice::Deny => self.end(
                "default",
                None,
                "no handler applies, and enableInternet is off",
                ExplainedOutcome::Denied,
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
        outcome: ExplainedOutcome,
    ) -> ExplainedOutcome {
        self.add(stage, rule, reason);
        outcome
    }
}

fn why_chosen(rule: &Rule, request: RequestFacts<'_>) -> String {
    let why = match rule.role {
        Role::ByHost => "is the most specific rule by host in the first tier that has one",
        _ if rule.exclusive => "is an exclusive catch-all, which overrides rules by host",
        _ => "is the catch-all, and no rule by host applies",
    };
    let verdict = match rule.allows(request.destination) {
        Some(true) => "; its list has this host",
        Some(false) => "; its list lacks this host, so it will deny",
        None => "",
    };
    format!("{} {why}{verdict}", rule.place)
}
