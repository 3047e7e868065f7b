//! `taint`: once the container has read something sensitive, less may leave it.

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
    /// What may always go on.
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
    /// Those that name their hosts or actions. Reads of the others could go to any host, and carry data there.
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
        let why = if self.is_spared(&mut request) { None } else { self.why_tainted()? };
        let Some(why) = why else { return Ok(Action::Forward(request)) };
        let why = match &self.vouched {
            // A history with a gap vouches for nothing.
            Some(vouched) if why == HAS_READ => match vouched.doubt(&mut request)? {
                Some(doubt) => format!("{why} and this request is not vouched for ({doubt})"),
                None => return Ok(Action::Forward(request)),
            },
            _ => why.to_owned(),
        };
        let rest = match self.then {
            Then::Deny => "nothing may leave it for here",
            Then::Reads => "it may only read from here",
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
            true => Err("waitSeconds and validSeconds are for then = \"approval\"; set that, or remove them".into()),
            false => self.vouched.as_ref().map_or(Ok(()), Vouched::check),
        }
    }
}

impl Taint {
    fn is_spared(&self, request: &mut Request) -> bool {
        self.except.as_ref().is_some_and(|except| except.matches(request))
            // Files do not leave, and what reads them to send them is a request of its own.
            || request.action().is_some_and(|action| action.starts_with("fs:"))
            || (self.then != Then::Deny || self.sources.readable.iter().any(|source| source.matches(request))) && request.what_writes().is_none()
    }

    /// If it is not, the request is revoked should that change while it is still sending.
    fn why_tainted(&self) -> Result<Option<&'static str>> {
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
