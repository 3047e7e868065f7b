//! `requireCheck`: allows a publish request only if a check of its subject has passed, and no check
//! of that subject is running or has failed since.

use std::num::NonZeroU32;
use std::time::Duration;

use outbound_sdk::history::{self, Entry, Outcome, Query, States, View};
use outbound_sdk::{Action, Context, Denial, Field, Filter, Handler, Request, Result};
use sha2::{Digest, Sha256};

/// The history series for checks that are requests. Checks reported by a trusted source are events.
const SERIES: &str = "requireCheck";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RequireCheck {
    publishes: Filter,
    checks: Option<Filter>,
    /// The name of the check's events. It also separates this rule's checks from those of other
    /// rules.
    #[serde(default = "default_name")]
    name: String,
    /// The field that identifies the subject, such as a commit. If absent, there is only one
    /// subject.
    subject: Option<Field>,
    /// The field that identifies the subject in a check request, if it differs from `subject`.
    check_subject: Option<Field>,
    passes: Option<Passes>,
    max_age_seconds: Option<NonZeroU32>,
}

/// A condition on a check's response, in addition to a status of 200, 201 or 204.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Passes {
    field: Field,
    equals: String,
}

fn default_name() -> String {
    "check".to_owned()
}

impl Handler for RequireCheck {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        let is_publish = self.publishes.may_match(&request);
        let checks =
            self.checks.as_ref().filter(|checks| !is_publish && checks.may_match(&request));
        if !is_publish && checks.is_none() {
            return Ok(Action::Forward(request));
        }
        let field = self.check_subject.as_ref().filter(|_| !is_publish).or(self.subject.as_ref());
        let subject = match field {
            None => String::new(),
            Some(field) => {
                match field.of_request(&mut request)?.filter(|subject| !subject.is_empty()) {
                    Some(subject) => subject,
                    None => {
                        return Ok(Denial::new(
                            "no-subject",
                            format!("the request must contain {field} exactly once, to identify the subject of the check"),
                        )
                        .into());
                    }
                }
            }
        };
        match checks {
            Some(checks) if checks.matches(&request) => self.run_check(request, &subject),
            Some(_) => Ok(Denial::new("ambiguous-path", "this path is ambiguous, so the request may or may not be a check; send it with a normalised path").into()),
            None => self.publish(request, &subject).or_else(|error| error.or_denial()),
        }
    }

    fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b":._-".contains(&byte);
        if !(1..=64).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            Err("name: must be 1 to 64 letters, digits, `:`, `.`, `_` and `-`".into())
        } else if self.checks.is_none() && (self.passes.is_some() || self.check_subject.is_some()) {
            Err("passes and checkSubject apply only with `checks`; add `checks`, or remove them"
                .into())
        } else if self.check_subject.is_some() && self.subject.is_none() {
            Err("checkSubject: also set `subject`, the field that identifies the subject in a publish request".into())
        } else {
            Ok(())
        }
    }
}

impl RequireCheck {
    fn run_check(&self, request: Request, subject: &str) -> Result<Action> {
        View::open()?.tag(SERIES, &self.key(subject), 1)?;
        if request.action().is_some() {
            return Ok(Action::Forward(request));
        }
        // If anything fails from here on, the check must not count as passed.
        history::settle(Outcome::Unknown);
        let mut response = request.forward()?;
        let has_passed = matches!(response.status(), 200 | 201 | 204)
            && match &self.passes {
                Some(Passes { field, equals }) => {
                    field.of_response(&mut response)?.as_ref() == Some(equals)
                }
                None => true,
            };
        history::settle(if has_passed { Outcome::Succeeded } else { Outcome::Failed });
        Ok(response.into())
    }

    fn publish(&self, request: Request, subject: &str) -> Result<Action> {
        let (events, key) = (format!("event:{}", self.name), self.key(subject));
        let both = |states| {
            [Query::new(SERIES, states).key(&key), Query::new(&events, states).key(subject)]
        };
        let mut view = View::open()?;
        let mut passes = Vec::new();
        for query in both(States::SUCCEEDED) {
            let fresh = self
                .max_age_seconds
                .into_iter()
                .fold(query, |query, age| query.within(Duration::from_secs(age.get().into())));
            // Ignore a pass that is in a lost part of the history, or that the workload reported
            // itself.
            passes.extend(
                view.last(&fresh)
                    .ok()
                    .flatten()
                    .filter(|pass| pass.source().as_deref() != Some("workload")),
            );
        }
        let refuse = |state: &str, advice: &str| {
            let (name, subject) = (&self.name, self.describe_subject(subject));
            let message = format!("the check {name:?}{subject} {state}; {advice}, then retry");
            Ok(Denial::new("check-required", message).into())
        };
        let run = match self.checks {
            Some(_) => "run the check",
            None => "ask for the check to be run and reported as an event",
        };
        let Some(pass) = passes.iter().map(Entry::position).max() else {
            return match self.max_age_seconds {
                Some(age) => refuse(&format!("has not passed in the last {age} s"), run),
                None => refuse("has not passed", run),
            };
        };
        for (states, state, advice) in [
            (States::PENDING, "is still running", "wait for it to finish"),
            (
                States::FAILED | States::UNKNOWN,
                "has failed or been lost since its last passing run began",
                run,
            ),
        ] {
            for query in both(states) {
                if view.count(&query.after(pass))? > 0 {
                    return refuse(state, advice);
                }
            }
        }
        both(States::PENDING).iter().try_for_each(|query| view.end_when(query))?;
        Ok(Action::Forward(request))
    }

    /// Denial messages are logged. Paths are logged anyway, but values from a query, a header or a
    /// body must not be, so for those the message names the field and not the value.
    fn describe_subject(&self, subject: &str) -> String {
        match self.subject.as_ref().map(Field::to_string) {
            None => String::new(),
            Some(field) if field.starts_with("path:") => {
                format!(" for {:?}", format!("{subject:.100}"))
            }
            Some(field) => format!(" for this request's {field}"),
        }
    }

    /// Hashes the subject, because keys are logged and the subject may come from the query.
    fn key(&self, subject: &str) -> String {
        let digest: String =
            Sha256::digest(subject)[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{} {digest}", self.name)
    }
}

outbound_sdk::export!(RequireCheck);
