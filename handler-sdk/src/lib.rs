//! Write handlers for the `outbound` egress host.
//!
//! A handler is a type that deserializes from its binding's params and implements [`Handler`]:
//!
//! ```no_run
//! use outbound_sdk::{Action, Context, Denial, Handler, Request, Result};
//!
//! #[derive(serde::Deserialize)]
//! struct OnlyBelow {
//!     prefix: String,
//! }
//!
//! impl Handler for OnlyBelow {
//!     fn handle(&self, mut request: Request, context: &Context) -> Result<Action> {
//!         if !request.path_within(&self.prefix) {
//!             return Ok(Denial::new("path-not-allowed", format!("stay below {}", self.prefix)).into());
//!         }
//!         request.set_header("x-container", context.container_id())?;
//!         Ok(Action::Forward(request))
//!     }
//! }
//!
//! outbound_sdk::export!(OnlyBelow);
//! ```
//!
//! Build it as a `cdylib` for `wasm32-unknown-unknown` or `wasm32-wasip2`. The host takes the
//! `.wasm` file as it is.

#![warn(missing_docs)]

mod body;
mod context;
mod field;
#[doc(hidden)]
pub mod glue;
pub mod history;
pub mod log;
mod message;
mod patterns;
pub mod store;
mod writes;

pub use bindings::outbound::handler::http::{Error, Prefix};
pub use body::{Body, Writer};
pub use context::Context;
pub use field::Field;
pub use message::{Denial, Headers, PendingResponse, Request, Response, SigV4};
pub use patterns::{Filter, PatternSet};

/// The bindings that `wit/handler.wit` generates.
#[doc(hidden)]
#[allow(
    missing_docs,
    unused_qualifications,
    clippy::all,
    clippy::restriction,
    reason = "generated code"
)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "checked-handler",
        pub_export_macro: true,
        export_macro_name: "export_bindings",
        default_bindings_module: "outbound_sdk::bindings",
    });
}

/// The result of anything that can fail in a handler.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A handler. A value of the type is the params of one binding, parsed once for many requests.
///
/// An instance serves one request at a time and one container only, and may be dropped between any
/// two requests: keep nothing in it that must last.
pub trait Handler: serde::de::DeserializeOwned + 'static {
    /// Decides what becomes of a request. An error or a panic denies it.
    fn handle(&self, request: Request, context: &Context) -> Result<Action>;

    /// Refuses params that parsed but make no sense, before any request meets them. Say what is
    /// wrong and how to mend it.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

/// What becomes of a request.
#[derive(Debug)]
pub enum Action {
    /// Send it on, and free this instance at once. Prefer this to [`Request::forward`].
    Forward(Request),
    /// Answer it.
    Respond(Response),
    /// Refuse it with the host's standard denial.
    Deny(Denial),
    /// It was answered with [`Response::stream`].
    Done,
}

impl From<Response> for Action {
    fn from(response: Response) -> Self {
        Self::Respond(response)
    }
}

impl From<Denial> for Action {
    fn from(denial: Denial) -> Self {
        Self::Deny(denial)
    }
}

impl Error {
    /// An error of the handler's own. If it is returned, the workload gets a 502 with both texts.
    pub fn new(code: impl Into<String>, message: impl ToString) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }

    /// The denial that this error stands for, if it is one of history or approvals. A guard that only
    /// observes lets a denial pass, and never an error.
    pub fn or_denial(self) -> Result<Action> {
        match &*self.code {
            "incomplete" | "approval-required" | "approval-denied" => {
                Ok(Denial::new(&self.code, &self.message).into())
            }
            _ => Err(self),
        }
    }
}

/// Exports a [`Handler`] from this crate. Use it once.
#[macro_export]
macro_rules! export {
    ($handler:ty) => {
        const _: () = {
            type Exported = $crate::glue::Exported<$handler>;
    $crate::bindings::export_bindings!(Exported with_types_in $crate::bindings);
        };
    };
}
