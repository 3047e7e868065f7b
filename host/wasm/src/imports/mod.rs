//! The imports of the handler world.
//!
//! An import traps when the guest breaks a rule of the interface, and returns an error when a
//! correct guest could meet it: bad data, a missing grant, a peer that fails.

/// Returns the error that an import gives the guest, if there is one.
macro_rules! or_reply {
    ($state:ident, $result:expr) => {
        match $result {
            Ok(value) => value,
            Err(problem) => return $state.reply(Err(problem)),
        }
    };
}

mod body;
mod context;
mod denial;
mod headers;
mod history;
mod patterns;
mod request;
mod response;
mod secrets;
mod sending;
mod store;

pub(crate) use body::{Reader, Writer};
pub use patterns::{Filters, Patterns};
pub(crate) use sending::InFlight;

/// What an import that can fail returns: a trap, or else a result for the guest.
type Reply<T> = wasmtime::Result<Result<T, crate::bindings::http::Error>>;

fn invalid(message: impl std::fmt::Display) -> outbound_message::Problem {
    outbound_message::Code::InvalidArgument.because(message)
}
