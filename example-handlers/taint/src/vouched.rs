//! `vouched`: lets a tainted container write to destinations that a trusted event has listed.

mod addresses;
mod destinations;

use outbound_sdk::history::{Query, States, View};
use outbound_sdk::{PatternSet, Request, Result};

use self::destinations::Destinations;

const MAX_BODY: u32 = 256 << 10;
/// Many frameworks let these headers override the request's method.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// Why a request is not vouched for. This is logged, so it must not quote the request.
pub type Reason = &'static str;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Vouched {
    /// The trusted event whose keys are destinations.
    event: String,
    /// Hosts, such as a mail API, that do not themselves count as destinations.
    services: Option<PatternSet>,
    /// The names of query parameters or JSON members whose values are destinations.
    #[serde(default)]
    fields: Vec<String>,
    #[serde(default = "only_delete")]
    except_methods: Vec<String>,
    #[serde(default)]
    require_destination: bool,
}

fn only_delete() -> Vec<String> {
    vec!["DELETE".into()]
}

impl Vouched {
    /// Returns `None` if the request is vouched for. This waits for the body, so no view may be
    /// open.
    pub fn why_not_vouched(&self, request: &mut Request) -> Result<Option<Reason>> {
        if let Some(reason) = self.check_head(request) {
            return Ok(Some(reason));
        }
        // Require the complete body, so that no unchecked bytes can follow.
        let body = request.peek(MAX_BODY + 1)?;
        if !body.complete || body.bytes.len() > MAX_BODY as usize {
            return Ok(Some("its body has more than 256 KiB"));
        }
        let destinations = match self.destinations(request, &body.bytes) {
            Ok(found) if found.is_empty() && self.require_destination => {
                return Ok(Some("it names no destination"));
            }
            Ok(found) => found,
            Err(reason) => return Ok(Some(reason)),
        };
        let (series, view) = (format!("event:{}", self.event), View::open()?);
        for destination in destinations {
            match view.last(&Query::new(&series, States::SUCCEEDED).key(&destination)) {
                Ok(Some(_)) => {}
                Err(error) if error.code != "incomplete" => return Err(error),
                _ => return Ok(Some("it names a destination that nobody has vouched for")),
            }
        }
        Ok(None)
    }

    pub fn check(&self) -> Result<(), String> {
        let fits = |c: char| c.is_ascii_alphanumeric() || ":._-".contains(c);
        if !(1..=64).contains(&self.event.len()) || !self.event.chars().all(fits) {
            return Err("vouched.event must be the name of an event, such as \"vouch\"".into());
        }
        Ok(())
    }

    fn check_head(&self, request: &Request) -> Option<Reason> {
        let method = request.method();
        if request.action().is_some() {
            // A command does not have to reveal where it sends data.
            Some("it is an action")
        } else if method == "CONNECT" || request.upgrade().is_some() {
            Some("it opens a WebSocket or a tunnel")
        } else if self.except_methods.iter().any(|never| never.eq_ignore_ascii_case(&method)) {
            Some("its method is listed in exceptMethods")
        } else if OVERRIDES.iter().any(|name| request.header(name).is_some()) {
            Some("it overrides its method")
        } else if request.header("content-encoding").is_some() {
            Some("its body is compressed")
        } else {
            None
        }
    }

    fn destinations(&self, request: &Request, body: &[u8]) -> Result<Vec<String>, Reason> {
        let mut found = Destinations::new(&self.fields);
        if !self.services.as_ref().is_some_and(|services| services.matches(request)) {
            found.add(&request.host())?;
        }
        found.add_target(&request.path(), &request.query().unwrap_or_default())?;
        if !body.is_empty() {
            found.add_body(&request.header("content-type").unwrap_or_default(), body)?;
        }
        Ok(found.into_list())
    }
}
