//! Runs handlers. This is the only crate that names wasmtime.
//!
//! A [`Runtime`] compiles a handler into a [`Module`]. Each container has a [`Pool`] of instances,
//! which calls a module with a request and the [`Caller`] that serves its imports. All pools share
//! one [`Capacity`].

mod backtrace;
mod bindings;
mod cache;
mod caller;
mod capacity;
mod component;
mod handles;
mod imports;
mod instance;
mod memory;
mod meter;
mod pool;
mod proxy;
mod runtime;
mod state;
mod ticker;
mod wasi;

pub use caller::{
    Ask, Caller, Item, Level, Outcome, Part, Selection, Sending, Storage, Task, Upload, View,
};
pub use capacity::{Capacity, Usage};
pub use component::LoadError;
pub use pool::{Pool, check};
pub use runtime::{Module, Runtime};
