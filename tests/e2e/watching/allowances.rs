use serde_json::{Value, json};

use crate::lab::{Lab, eventually};

#[test]
fn an_allowance_opens_each_kind_of_allow_list_and_nothing_else() {
    let lab = Lab::new();
    let (origin, other) = (lab.origin("a.test"), lab.origin("b.test"));
    let host = lab.serve();
    let list = json!({"handler": "allowHosts", "params": {"allowedHostnames": []}});
    let policies = [
        json!({}),
        json!({"allowedHosts": []}),
        json!({"outbound": list}),
        json!({"guards": [list]}),
    ];
    for (number, policy) in policies.iter().enumerate() {
        let mut wire = host.register("box", json!({"policy": policy}));
        assert_eq!((wire.get("http://a.test/").status, origin.seen().len()), (403, number));
        let state = host.call("PUT /containers/box/allowances/A.test", Value::Null);
        assert_eq!(state["allowances"], json!([{"pattern": "a.test", "expiresAt": null}]));
        assert_eq!(
            [wire.get("http://a.test/").status, wire.get("http://b.test/").status],
            [200, 403]
        );
        assert_eq!(host.get("/containers/box/explain?url=http://a.test/")["outcome"], "forwarded");
        host.call("DELETE /containers/box/allowances/a.test", Value::Null);
    }
    host.call("PUT /containers/box/allowances/*.test", Value::Null);
    for (policy, outcome) in [
        (json!({"guards": [{"handler": "readOnly"}]}), "405 read-only"),
        (json!({"outbound": {"handler": "noHttp"}}), "403 no-http"),
        (json!({"deniedHosts": ["a.test"]}), "403 host-denied"),
    ] {
        let mut wire = host.register("box", json!({"policy": policy}));
        assert_eq!(wire.exchange("POST http://a.test/", "", b"").unwrap().outcome(), outcome);
    }
    assert_eq!(host.try_call("PUT /containers/box/allowances/a.test", Value::Null).status, 409);
    assert_eq!(host.try_call("PUT /containers/box/allowances/a..test", Value::Null).status, 400);
    assert_eq!((origin.seen().len(), other.connections()), (policies.len(), 0));
}

#[test]
fn an_allowance_outlasts_a_crash_and_ends_at_its_time() {
    let lab = Lab::new();
    let (_long, short) = (lab.origin("a.test"), lab.origin("b.test"));
    let host = lab.serve();
    host.register("box", Value::Null);
    host.call("PUT /containers/box/allowances/a.test", json!({"forSeconds": 3600}));
    host.call("PUT /containers/box/allowances/b.test", json!({"forSeconds": 2}));
    drop(host);
    let host = lab.serve();
    eventually(|| host.get("/containers/box")["allowances"][1].is_null(), || "its end".into());
    let mut wire = host.connect_as("box");
    assert_eq!([wire.get("http://a.test/").status, wire.get("http://b.test/").status], [200, 403]);
    assert_eq!(short.connections(), 0);
    let last = || {
        host.get("/containers/box/overview")["milestones"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    };
    eventually(|| last()["source"] == "host", || last().to_string());
    assert_eq!(last()["change"], "ended the allowance of b.test");
}
