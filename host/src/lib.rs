//! An egress host for sandboxes and AI agents. `docs/architecture.md` has the map.
//!
//! ```text
//! capture -> intercept -> dispatch -> upstream        control, attach -> gateway -> store
//! ```
//!
//! The interface of this crate is the `outbound` command.

mod approvals;
mod attach;
mod budgets;
mod ca;
mod capture;
mod channel;
mod cli;
mod clock;
mod container;
mod control;
mod crypto;
mod dispatch;
mod dns;
mod engine;
mod files;
mod fingerprint;
mod fleet;
mod gateway;
mod handlers;
mod history;
mod hop;
mod intercept;
mod jobs;
mod json;
mod listen;
mod log;
mod pass_writes;
mod random;
mod sandbox;
mod secrets;
mod store;
mod telemetry;
mod trust;
mod upstream;

pub use cli::main;
