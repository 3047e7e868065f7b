use outbound_sdk::{Action, Context, Handler, Request, Result};

/// The params of its binding.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Forward {}

impl Handler for Forward {
    fn handle(&self, request: Request, _context: &Context) -> Result<Action> {
        Ok(Action::Forward(request))
    }
}

outbound_sdk::export!(Forward);
