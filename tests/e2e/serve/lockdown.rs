//! What a change does to requests that are under way.

use serde_json::{Value, json};

use super::{allow_hosts, open_policy};
use crate::lab::flows::{Flows, recording};
use crate::lab::origin::Gate;
use crate::lab::{BOTH, Lab, eventually};

#[test]
fn a_host_that_loses_its_permission_loses_its_flows_and_the_other_keeps_its_own() {
    let lab = Lab::new();
    let [(_a, to_a), (_b, to_b)] = ["a.test", "b.test"].map(|name| recording(&lab, name));
    let host = lab.serve();
    for (id, line, body) in [
        ("denied", "PATCH denied-hosts", json!({"add": ["a.test"]})),
        ("unlisted", "PUT allowed-hosts", json!(["b.test"])),
        ("narrowed", "PUT outbound-handler", allow_hosts(&["b.test"])),
        (
            "locked",
            "PUT outbound-handler",
            json!({"handler": "noHttp", "except": {"hosts": ["b.test"]}}),
        ),
    ] {
        host.register(id, open_policy());
        let (a, b) = (
            Flows::open(|| host.connect_as(id), "a.test", &to_a),
            Flows::open(|| host.connect_as(id), "b.test", &to_b),
        );
        host.call(&line.replacen(' ', &format!(" /containers/{id}/"), 1), body);
        a.assert_ended(&to_a);
        b.assert_alive(&to_b);
    }
}

#[test]
fn an_ordinary_swap_ends_nothing_and_a_deletion_everything() {
    let lab = Lab::new();
    let (_origin, uploaded) = recording(&lab, "a.test");
    let host = lab.serve();
    host.register("box", open_policy());
    let flows = Flows::open(|| host.connect_as("box"), "a.test", &uploaded);
    host.call("PUT /containers/box/outbound-handler", json!({"handler": "readOnly"}));
    flows.assert_alive(&uploaded);

    host.call("DELETE /containers/box/outbound-handler", Value::Null);
    let flows = Flows::open(|| host.connect_as("box"), "a.test", &uploaded);
    host.call("DELETE /containers/box", Value::Null);
    flows.assert_ended(&uploaded);
}

#[test]
fn a_download_finishes_after_a_lockdown() {
    let (lab, gate) = (Lab::new(), Gate::default());
    let origin = lab.origin_with("a.test", BOTH, gate.service());
    let host = lab.serve();
    let mut wire = host.register("box", open_policy());
    wire.send_head("GET http://a.test/", "").unwrap();
    eventually(|| !origin.seen().is_empty(), || "the request".into());
    host.call("PUT /containers/box/outbound-handler", json!({"handler": "noHttp"}));
    gate.open();
    assert_eq!(wire.receive().unwrap().body, "released");
    assert_eq!(
        (wire.get("http://a.test/").outcome(), origin.seen().len()),
        ("403 no-http".to_owned(), 1)
    );
}
