//! Real commands through the real binary, against origins that each test starts.
//!
//! `scripts/test` builds what these need. `OUTBOUND_BIN` names another binary to try.

#![allow(clippy::unwrap_used, reason = "a test should stop at the first surprise")]

mod authors;
mod bad_input;
mod budgets;
mod capture;
mod clients;
mod confinement;
mod containers;
mod destinations;
mod differential;
mod faults;
mod files;
mod fleet;
mod foreign;
mod formats;
mod git_scope;
mod handlers;
mod history;
mod http;
mod instances;
mod jobs;
mod lab;
mod limits;
mod logging;
mod main_job;
mod mcp_tools;
mod oauth;
mod parent;
mod policies;
mod policy;
mod process;
mod scrubbing;
mod secrets;
mod serve;
mod sources;
mod stock;
mod storage;
mod streams;
mod tunnels;
mod upstream;
mod watching;
