//! `readOnly`: forwards read-only requests, including git fetches, and denies the rest with 405.

use outbound_sdk::{Action, Context, Denial, Handler, Request, Result, log};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadOnly {}

impl Handler for ReadOnly {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        let Some(write) = request.what_writes() else {
            return Ok(Action::Forward(request));
        };
        let (host, path) = (request.host(), request.path());
        // Omit the query, which may contain a credential.
        let (refused, message) = match request.action() {
            Some(action) => (
                format!("{action} {path}"),
                format!("this container may only read, and {action} can write"),
            ),
            None => (
                format!("{write} {host}{path}"),
                format!("this container may only read from {host}, and {write} can write"),
            ),
        };
        log::warn(format_args!("refused {refused}"));
        Ok(Denial::new("read-only", message)
            .with_status(405)?
            .with_header("allow", "GET, HEAD, OPTIONS")?
            .into())
    }
}

outbound_sdk::export!(ReadOnly);
