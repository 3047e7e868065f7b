//! Containers that others make: those of real engines, plain namespaces, and stand-ins for guests.

mod clearing;
mod coverage;
mod created;
mod doctor;
mod engines;
mod inbound;
pub mod machine;
mod neighbours;
mod ports;
mod refusals;
mod sidecar;
mod taps;

use serde_json::Value;

use crate::lab::host::Host;

/// Those entries of a container's history that are of `kind`.
fn entries(host: &Host, id: &str, kind: &str) -> Vec<Value> {
    serde_json::from_value(
        host.get(&format!("/containers/{id}/history?kind={kind}"))["items"].take(),
    )
    .unwrap()
}
