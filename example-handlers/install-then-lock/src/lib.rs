//! An example of a handler that switches its own container's policy: it lets the workload read from
//! package registries, and locks the container down for good at the first request for anything else.
//!
//! The workload ends its install by asking for `http://install.done/`. One that does not is locked
//! down all the same as soon as it reaches past the registries. It needs the grant
//! `switchTo = [{ handler = "noHttp" }]`.

use outbound_sdk::{Action, Context, Denial, Handler, PatternSet, Request, Response, Result, log};

const DONE: &str = "install.done";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct InstallThenLock {
    registries: PatternSet,
}

impl Handler for InstallThenLock {
    fn handle(&self, request: Request, context: &Context) -> Result<Action> {
        if self.registries.matches(&request) {
            return Ok(match &*request.method() {
                "GET" | "HEAD" => Action::Forward(request),
                // Such as npm's audit, which is no reason to end the install.
                _ => Denial::new(
                    "read-only",
                    "packages can be fetched here, and nothing can be sent",
                )
                .into(),
            });
        }
        // This returns once the switch is stored and in force.
        context.set_outbound_handler("noHttp")?;
        log::info(format_args!("locked down, at a request for {}", request.host()));
        Ok(match &*request.host() {
            DONE => Response::text(200, "locked down\n")?.into(),
            _ => Denial::new(
                "no-http",
                "only package registries could be reached, and now nothing can",
            )
            .into(),
        })
    }
}

outbound_sdk::export!(InstallThenLock);
