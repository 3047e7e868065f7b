//! `allowHosts`: forwards requests to the listed hosts and denies all others.

use outbound_sdk::{Action, Context, Denial, Handler, PatternSet, Request, Result};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct AllowHosts {
    allowed_hostnames: PatternSet,
}

impl Handler for AllowHosts {
    fn handle(&self, request: Request, _: &Context) -> Result<Action> {
        if self.allowed_hostnames.matches(&request) {
            return Ok(Action::Forward(request));
        }
        let message = format!(
            "{} is not among the hosts that this container may reach; ask for it to be allowed",
            request.host()
        );
        Ok(Denial::new("host-not-allowed", message).into())
    }
}

outbound_sdk::export!(AllowHosts);
