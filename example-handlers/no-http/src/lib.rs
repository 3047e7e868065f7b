//! `noHttp`: denies every request.

use outbound_sdk::{Action, Context, Denial, Handler, Request, Result};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct NoHttp {}

impl Handler for NoHttp {
    fn handle(&self, _: Request, _: &Context) -> Result<Action> {
        Ok(Denial::new(
            "no-http",
            "HTTP is switched off for this container; work with what is already here",
        )
        .into())
    }
}

outbound_sdk::export!(NoHttp);
