//! Tests the crate through its public API, from configuration text to decisions.

#![allow(clippy::unwrap_used, reason = "a test should stop at the first surprise")]

mod changes;
mod configuration;
mod properties;
mod selection;
