//! Runs handlers. This is the only crate that names wasmtime.
//!
//! A [`Runtime`] compiles a handler into a [`Module`]. Each container has a [`Pool`] of instances,
//! which calls a module with a request and the [`Caller`] that serves its imports.

mod bindings;
mod cache;
mod caller;
mod handles;
mod imports;
mod instance;
mod memory;
mod meter;
mod pool;
mod runtime;
mod state;
mod ticker;
mod wasi;

pub use caller::{Ask, Caller, Level, Outcome, Part, Selection, Sending, Task, View};
pub use pool::Pool;
pub use runtime::{LoadError, Module, Runtime};
