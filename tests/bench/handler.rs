use outbound_sdk::{Action, Context, Handler, Request, Result};

#[derive(serde::Deserialize)]
struct AddToken {}

impl Handler for AddToken {
    fn handle(&self, mut request: Request, _context: &Context) -> Result<Action> {
        request.inject_header("SECRET", "x-auth-token", "")?;
        Ok(Action::Forward(request))
    }
}

outbound_sdk::export!(AddToken);
