//! `requireCheck`: a publish needs a passed check of its subject, with none failed or running since.

use std::num::NonZeroU32;
use std::time::Duration;

use outbound_sdk::history::{self, Entry, Outcome, Query, States, View};
use outbound_sdk::{Action, Context, Denial, Field, Filter, Handler, Request, Result};
use sha2::{Digest, Sha256};

/// Of the checks that are requests. Those that a trusted source reports are events.
const SERIES: &str = "requireCheck";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RequireCheck {
    publishes: Filter,
    checks: Option<Filter>,
    /// Of the event, and what keeps this check apart from others.
    #[serde(default = "default_name")]
    name: String,
    /// Without one, all checks and publishes are of the same thing.
    subject: Option<Field>,
    /// Where a check has it, if not in the same place.
    check_subject: Option<Field>,
    passes: Option<Passes>,
    max_age_seconds: Option<NonZeroU32>,
}

/// What a check's response must say, besides having a status of 200, 201 or 204.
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
                            format!("the request must say once what it is about, in {field}"),
                        )
                        .into());
                    }
                }
            }
        };
        match checks {
            Some(checks) if checks.matches(&request) => self.run_check(request, &subject),
            Some(_) => Ok(Denial::new("ambiguous-path", "servers read this path in different ways, so it cannot be told whether it is a check").into()),
            None => self.publish(request, &subject).or_else(|error| error.or_denial()),
        }
    }

    fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b":._-".contains(&byte);
        if !(1..=64).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            Err("name: it is 1 to 64 letters, digits, `:`, `.`, `_` and `-`".into())
        } else if self.checks.is_none() && (self.passes.is_some() || self.check_subject.is_some()) {
            Err("passes and checkSubject are about `checks`; give that, or remove them".into())
        } else if self.check_subject.is_some() && self.subject.is_none() {
            Err("checkSubject: also give `subject`, which says where a publish has it".into())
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
        // Whatever goes wrong from here on, it has not passed.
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
            // A lost pass is none, and a workload's word for its own is worth nothing.
            passes.extend(
                view.last(&fresh)
                    .ok()
                    .flatten()
                    .filter(|pass| pass.source().as_deref() != Some("workload")),
            );
        }
        let refuse = |why: &str| {
            Ok(Denial::new(
                "check-required",
                format!("this needs a passed {} of its subject, and {why}", self.name),
            )
            .into())
        };
        let Some(pass) = passes.iter().map(Entry::position).max() else {
            return refuse("there is none, or none that is recent; run it first");
        };
        for (states, why) in [
            (States::PENDING, "one is still running; wait for it"),
            (
                States::FAILED | States::UNKNOWN,
                "one has failed or been lost since the last that passed began; run it again",
            ),
        ] {
            for query in both(states) {
                if view.count(&query.after(pass))? > 0 {
                    return refuse(why);
                }
            }
        }
        both(States::PENDING).iter().try_for_each(|query| view.end_when(query))?;
        Ok(Action::Forward(request))
    }

    /// A digest, as keys are logged and the subject may come from the query.
    fn key(&self, subject: &str) -> String {
        let digest: String =
            Sha256::digest(subject)[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{} {digest}", self.name)
    }
}

outbound_sdk::export!(RequireCheck);
