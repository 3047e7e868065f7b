use outbound_sdk::{Action, Context, Handler, Request, Result};

/// The handler. Add a field for each param that its binding may set.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Forward {}

impl Handler for Forward {
    fn handle(&self, request: Request, _context: &Context) -> Result<Action> {
        Ok(Action::Forward(request))
    }
}

outbound_sdk::export!(Forward);
