//! `readOnly`: forwards what only reads, git's fetches included, and answers the rest with 405.

use outbound_sdk::{Action, Context, Denial, Handler, Request, Result, log};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadOnly {}

impl Handler for ReadOnly {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        let Some(write) = request.what_writes() else {
            return Ok(Action::Forward(request));
        };
        // Without the query, which may hold a credential.
        log::warn(format_args!("refused {write} {}{}", request.host(), request.path()));
        let message =
            format!("this container may only read from {}, and {write} can write", request.host());
        Ok(Denial::new("read-only", message)
            .with_status(405)?
            .with_header("allow", "GET, HEAD, OPTIONS")?
            .into())
    }
}

outbound_sdk::export!(ReadOnly);
