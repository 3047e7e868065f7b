//! `requireApproval`: requires a person's approval for writes. The request either waits for the
//! approval, or is denied and can be sent again once approved.

use std::num::NonZeroU32;
use std::time::Duration;

use outbound_sdk::{Action, Context, Handler, Request, Result};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RequireApproval {
    /// Shown to the approver.
    reason: Option<String>,
    #[serde(default)]
    wait_seconds: u32,
    valid_seconds: Option<NonZeroU32>,
    /// Whether reads also need approval.
    #[serde(default)]
    reads: bool,
}

impl Handler for RequireApproval {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        if !self.reads && request.what_writes().is_none() {
            return Ok(Action::Forward(request));
        }
        let reason = self.reason.as_deref().unwrap_or("the container's policy requires approval");
        let [wait, valid] = [self.wait_seconds, self.valid_seconds.map_or(900, NonZeroU32::get)]
            .map(|seconds| Duration::from_secs(seconds.into()));
        match request.require_approval(reason, wait, valid) {
            Ok(()) => Ok(Action::Forward(request)),
            Err(error) => error.or_denial(),
        }
    }
}

outbound_sdk::export!(RequireApproval);
