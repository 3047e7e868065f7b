//! Confines a workload with namespaces, file rules and nftables rules, sets up its trusted
//! certificates, and drives the container engines that may run it.
//!
//! This crate does not depend on the proxy. It only opens the sockets that the proxy serves.

pub mod capture;
pub mod engine;
pub mod files;
pub mod process;
mod sys;
pub mod trust;
