//! The crate as the host uses it: configuration text in, decisions out.

#![allow(clippy::unwrap_used, reason = "a test should stop at the first surprise")]

mod configuration;
mod properties;
mod selection;
