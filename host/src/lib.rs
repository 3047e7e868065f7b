//! An egress host for sandboxes and AI agents. `docs/architecture.md` has the map.
//!
//! ```text
//! capture -> intercept -> dispatch -> upstream
//! ```
//!
//! The interface of this crate is the `outbound` command.

mod ca;
mod capture;
mod cli;
mod container;
mod crypto;
mod dispatch;
mod dns;
mod gateway;
mod handlers;
mod history;
mod intercept;
mod log;
mod random;
mod sandbox;
mod secrets;
mod upstream;

pub use cli::main;
