//! `respond`: returns a fixed response, which turns any host name into a virtual host.

use std::collections::BTreeMap;

use outbound_sdk::{Action, Context, Handler, Request, Response, Result};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Respond {
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
}

impl Handler for Respond {
    fn handle(&self, _: Request, _: &Context) -> Result<Action> {
        Ok(self.response()?.into())
    }

    fn check(&self) -> Result<(), String> {
        self.response().map(drop).map_err(|error| error.message)
    }
}

impl Respond {
    fn response(&self) -> Result<Response> {
        let mut response = if self.body.is_empty() {
            Response::new(200)
        } else {
            Response::text(200, &self.body)?
        };
        if let Some(status) = self.status {
            response.set_status(status)?;
        }
        for (name, value) in &self.headers {
            response.set_header(name, value)?;
        }
        Ok(response)
    }
}

outbound_sdk::export!(Respond);
