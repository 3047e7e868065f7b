//! An example of a custom guard. It adds the container's ID to each request as a header, and logs
//! the status of the response.

use outbound_sdk::{Action, Context, Handler, Request, Result, log};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Audit {
    /// The name of the header. The default is `x-container-id`.
    header: Option<String>,
}

impl Handler for Audit {
    fn handle(&self, mut request: Request, context: &Context) -> Result<Action> {
        request.set_header(
            self.header.as_deref().unwrap_or("x-container-id"),
            context.container_id(),
        )?;
        let summary = format!("{} {}{}", request.method(), request.host(), request.path());
        let response = request.forward()?;
        log::info(format_args!("{summary} {}", response.status()));
        Ok(response.into())
    }
}

outbound_sdk::export!(Audit);
