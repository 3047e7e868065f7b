//! `vouched`: a tainted container may still write to those whom a trusted event has named.

mod addresses;
mod destinations;

use outbound_sdk::history::{Query, States, View};
use outbound_sdk::{PatternSet, Request, Result};

use self::destinations::Destinations;

const MAX_BODY: u32 = 256 << 10;
/// Many frameworks act on these in place of the request's own method.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// Why a request is not spared. It is logged, so it quotes nothing of the request.
pub type Doubt = &'static str;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Vouched {
    /// The trusted event whose keys are destinations.
    event: String,
    /// Hosts that are no destination themselves.
    services: Option<PatternSet>,
    /// Names in a query or a body whose values are destinations.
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
    /// None if the request may go on. It waits for the body, so no view may be open.
    pub fn doubt(&self, request: &mut Request) -> Result<Option<Doubt>> {
        if let Some(doubt) = self.doubt_of_head(request) {
            return Ok(Some(doubt));
        }
        // Once the body has ended, nothing unchecked can follow it.
        let body = request.peek(MAX_BODY + 1)?;
        if !body.complete || body.bytes.len() > MAX_BODY as usize {
            return Ok(Some("its body has more than 256 KiB"));
        }
        let destinations = match self.destinations(request, &body.bytes) {
            Ok(found) if found.is_empty() && self.require_destination => {
                return Ok(Some("it names no destination"));
            }
            Ok(found) => found,
            Err(doubt) => return Ok(Some(doubt)),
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
            return Err("vouched.event is the name of an event, such as \"vouch\"".into());
        }
        Ok(())
    }

    fn doubt_of_head(&self, request: &Request) -> Option<Doubt> {
        let method = request.method();
        if request.action().is_some() {
            // A command need not show where it sends.
            Some("it is an action")
        } else if method == "CONNECT" || request.upgrade().is_some() {
            Some("it opens a stream")
        } else if self.except_methods.iter().any(|never| never.eq_ignore_ascii_case(&method)) {
            Some("its method is never spared")
        } else if OVERRIDES.iter().any(|name| request.header(name).is_some()) {
            Some("it overrides its method")
        } else if request.header("content-encoding").is_some() {
            Some("its body is compressed")
        } else {
            None
        }
    }

    fn destinations(&self, request: &Request, body: &[u8]) -> Result<Vec<String>, Doubt> {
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
