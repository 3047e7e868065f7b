//! `taint`: restricts a container's egress after it has read sensitive data.

mod vouched;

use std::num::NonZeroU32;
use std::time::Duration;

use outbound_sdk::history::{self, Query, States, View};
use outbound_sdk::{Action, Context, Denial, Filter, Handler, Request, Result};
use serde_json::Value;

use crate::vouched::Vouched;

const HAS_READ: &str = "this container has read sensitive data";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Taint {
    sources: Sources,
    /// Requests that are always allowed.
    except: Option<Filter>,
    vouched: Option<Vouched>,
    #[serde(default)]
    then: Then,
    wait_seconds: Option<u32>,
    valid_seconds: Option<NonZeroU32>,
}

#[derive(serde::Deserialize)]
#[serde(try_from = "Value")]
struct Sources {
    all: Filter,
    /// The sources that list hosts or actions, which stay readable. A read of any other source
    /// could go to any host and leak data to it.
    readable: Option<Filter>,
}

#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Then {
    #[default]
    Deny,
    Reads,
    Approval,
}

impl Handler for Taint {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        let why = if self.is_exempt(&mut request) { None } else { self.taint_reason()? };
        let Some(why) = why else { return Ok(Action::Forward(request)) };
        let why = match &self.vouched {
            // If part of the history is lost, no request counts as vouched for.
            Some(vouched) if why == HAS_READ => match vouched.why_not_vouched(&mut request)? {
                Some(reason) => format!("{why} and this request is not vouched for ({reason})"),
                None => return Ok(Action::Forward(request)),
            },
            _ => why.to_owned(),
        };
        let rest = match self.then {
            Then::Deny => "it may not send requests to this destination",
            Then::Reads => "it may only read from this destination",
            Then::Approval => {
                let [wait, valid] = [
                    self.wait_seconds.unwrap_or(0),
                    self.valid_seconds.map_or(900, NonZeroU32::get),
                ]
                .map(|seconds| Duration::from_secs(seconds.into()));
                let approved = request.require_approval(&why, wait, valid);
                return approved
                    .map_or_else(|error| error.or_denial(), |()| Ok(Action::Forward(request)));
            }
        };
        Ok(Denial::new(
            "tainted",
            format!("{why}, so {rest}; do this in a new container, or ask for an exception"),
        )
        .into())
    }

    fn check(&self) -> Result<(), String> {
        match self.then != Then::Approval && (self.wait_seconds.is_some() || self.valid_seconds.is_some()) {
            true => Err("waitSeconds and validSeconds apply only with then = \"approval\"; set that, or remove them".into()),
            false => self.vouched.as_ref().map_or(Ok(()), Vouched::check),
        }
    }
}

impl Taint {
    fn is_exempt(&self, request: &mut Request) -> bool {
        self.except.as_ref().is_some_and(|except| except.matches(request))
            // File actions send nothing. Sending a file's contents takes a separate request.
            || request.action().is_some_and(|action| action.starts_with("fs:"))
            || (self.then != Then::Deny || self.sources.readable.iter().any(|source| source.matches(request))) && request.what_writes().is_none()
    }

    /// If the container is not tainted, this arranges for the request to be revoked if the
    /// container becomes tainted while the request is still sending.
    fn taint_reason(&self) -> Result<Option<&'static str>> {
        let reads = Query::new(&history::select(&self.sources.all)?, States::maybe_sent());
        let mut view = View::open()?;
        match view.last(&reads) {
            Ok(Some(_)) => Ok(Some(HAS_READ)),
            Ok(None) => view.end_when(&reads).map(|()| None),
            Err(error) if error.code == "incomplete" => Ok(Some(
                "part of this container's history is lost, and it may have read sensitive data",
            )),
            Err(error) => Err(error),
        }
    }
}

impl TryFrom<Value> for Sources {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let parse = |json: &Value| Filter::parse(&json.to_string()).map_err(|error| error.message);
        let each = json.as_array().map_or(std::slice::from_ref(&json), |list| list).iter();
        let named: Vec<_> = each
            .filter(|source| source["hosts"].is_array() || source["actions"].is_array())
            .cloned()
            .collect();
        let all = parse(&json)?;
        Ok(Self { all, readable: (!named.is_empty()).then(|| parse(&named.into())).transpose()? })
    }
}

outbound_sdk::export!(Taint);
