use serde_json::{Value, json};

use crate::lab::{Lab, eventually};

#[test]
fn an_allowance_satisfies_each_kind_of_allow_list_and_no_other_rule() {
    let lab = Lab::new();
    let (origin, other) = (lab.origin("a.test"), lab.origin("b.test"));
    let server = lab.serve();
    let list = json!({"handler": "allowHosts", "params": {"allowedHostnames": []}});
    let policies = [
        json!({}),
        json!({"allowedHosts": []}),
        json!({"outbound": list}),
        json!({"guards": [list]}),
    ];
    for (number, policy) in policies.iter().enumerate() {
        let mut client = server.register("box", json!({"policy": policy}));
        assert_eq!((client.get("http://a.test/").status, origin.seen().len()), (403, number));
        let state = server.call("PUT /containers/box/allowances/A.test", Value::Null);
        assert_eq!(state["allowances"], json!([{"pattern": "a.test", "expiresAt": null}]));
        assert_eq!(
            [client.get("http://a.test/").status, client.get("http://b.test/").status],
            [200, 403]
        );
        assert_eq!(
            server.get("/containers/box/explain?url=http://a.test/")["outcome"],
            "forwarded"
        );
        server.call("DELETE /containers/box/allowances/a.test", Value::Null);
    }
    server.call("PUT /containers/box/allowances/*.test", Value::Null);
    for (policy, outcome) in [
        (json!({"guards": [{"handler": "readOnly"}]}), "405 read-only"),
        (json!({"outbound": {"handler": "noHttp"}}), "403 no-http"),
        (json!({"deniedHosts": ["a.test"]}), "403 host-denied"),
    ] {
        let mut client = server.register("box", json!({"policy": policy}));
        assert_eq!(client.exchange("POST http://a.test/", "", b"").unwrap().outcome(), outcome);
    }
    assert_eq!(server.try_call("PUT /containers/box/allowances/a.test", Value::Null).status, 409);
    assert_eq!(server.try_call("PUT /containers/box/allowances/a..test", Value::Null).status, 400);
    assert_eq!((origin.seen().len(), other.connections()), (policies.len(), 0));
}

#[test]
fn an_allowance_survives_a_crash_and_expires_on_time() {
    let lab = Lab::new();
    let (_long, short) = (lab.origin("a.test"), lab.origin("b.test"));
    let server = lab.serve();
    server.register("box", Value::Null);
    server.call("PUT /containers/box/allowances/a.test", json!({"forSeconds": 3600}));
    server.call("PUT /containers/box/allowances/b.test", json!({"forSeconds": 2}));
    drop(server);
    let server = lab.serve();
    eventually(|| server.get("/containers/box")["allowances"][1].is_null(), || "its end".into());
    let mut client = server.connect_as("box");
    assert_eq!(
        [client.get("http://a.test/").status, client.get("http://b.test/").status],
        [200, 403]
    );
    assert_eq!(short.connections(), 0);
    let last = || {
        server.get("/containers/box/overview")["milestones"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    };
    eventually(|| last()["source"] == "host", || last().to_string());
    assert_eq!(last()["change"], "ended the allowance of b.test");
}
