//! A request's path through policy, handlers and approvals, with no registry, socket or process. The clock is
//! paused, so an hour passes in no time.

#![allow(clippy::unwrap_used, reason = "a surprise fails the test")]

mod approvals;
mod harness;
mod policy;
