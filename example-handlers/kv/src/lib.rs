//! `kv`: a virtual host for small values, with conditional writes.

use outbound_sdk::{Action, Context, Handler, Request, Result};
use shelf::Shelf;

#[derive(serde::Deserialize)]
struct Kv(Shelf);

impl Handler for Kv {
    fn handle(&self, request: Request, _: &Context) -> Result<Action> {
        self.0.handle(request, 1 << 20, shelf::whole)
    }
}

outbound_sdk::export!(Kv);
