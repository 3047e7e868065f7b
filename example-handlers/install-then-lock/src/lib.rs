//! An example of a handler that changes its own container's policy. It lets the workload read from
//! package registries, and locks the container down permanently at the first request to any other
//! host.
//!
//! The workload signals the end of its install by requesting `http://install.done/`. If it does
//! not, its first request outside the registries locks it down anyway. The handler needs the grant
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
                // Deny writes such as npm's audit request, but let the install continue.
                _ => Denial::new(
                    "read-only",
                    "package registries are read-only for this container; use GET or HEAD",
                )
                .into(),
            });
        }
        // This returns once the new policy is stored and applied.
        context.set_outbound_handler("noHttp")?;
        log::info(format_args!("locked down after a request to {}", request.host()));
        Ok(match &*request.host() {
            DONE => Response::text(200, "locked down\n")?.into(),
            _ => Denial::new(
                "no-http",
                "only package registries were allowed; this request has locked the container down, so all HTTP is now denied",
            )
            .into(),
        })
    }
}

outbound_sdk::export!(InstallThenLock);
