//! A lockdown is separate from the policy and overrides it.

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{allow_hosts, open_policy};
use crate::lab::disk::SmallDisk;
use crate::lab::flows::{Flows, recording};
use crate::lab::origin::Gate;
use crate::lab::server::{address_after, connect};
use crate::lab::{ALL_PROTOCOLS, Lab, Response, eventually};

const LOCKED: &str = "403 locked-down";

#[test]
fn only_unlocking_lifts_a_lockdown_and_the_latest_policy_then_applies() {
    let lab = Lab::new();
    let origins = ["a.test", "b.test", "c.test"].map(|name| lab.origin(name));
    let mut server = lab.serve();
    server.register("box", open_policy());
    let etag =
        server.call("PUT /containers/box/outbound-handler", allow_hosts(&["a.test"]))["etag"]
            .take();
    lab.shell("outbound container lock box --state-dir state").prints(&[]);
    let described = server.get("/containers/box");
    assert_eq!((&described["locked"], &described["etag"]), (&json!(true), &etag));
    assert_eq!(server.get("/containers/box/explain?url=http://a.test/")["outcome"], "denied");

    server.call("PUT /containers/box", open_policy());
    server.call("PUT /containers/box/outbound-handler", allow_hosts(&["b.test"]));
    server.call("PUT /containers/box/secrets/TOKEN", json!({"value": "v", "hosts": ["d.test"]}));
    for signal in [Signal::KILL, Signal::TERM] {
        server.process.signal(signal);
        server.process.finish();
        server = lab.serve();
        assert_eq!(server.connect_as("box").get("http://b.test/").outcome(), LOCKED);
    }
    let action = || server.call("POST /containers/box/actions", json!({"name": "shell:exec"}));
    assert_eq!(action()["code"], "locked-down");
    assert_eq!(origins.each_ref().map(|origin| origin.connections()), [0; 3]);

    lab.shell("outbound container unlock box --state-dir state").prints(&[]);
    assert_eq!(action()["allowed"], true);
    let history = lab.shell("outbound history box --state-dir state").stdout;
    assert!(
        history.contains("local locked the container down")
            && history.contains("local lifted the lockdown"),
        "{history}"
    );
    drop(server);
    let server = lab.serve();
    let mut client = server.connect_as("box");
    assert_eq!(
        ["a", "b", "c"].map(|name| client.get(&format!("http://{name}.test/")).status),
        [403, 200, 403]
    );
}

#[test]
fn a_lockdown_ends_uploads_websockets_waiting_requests_and_downloads() {
    let (lab, gate) = (Lab::new(), Gate::default());
    let (_origin, uploaded) = recording(&lab, "a.test");
    let slow = lab.origin_with("slow.test", ALL_PROTOCOLS, gate.service());
    let rest = gate.clone();
    let _download = lab.origin_with("download.test", ALL_PROTOCOLS, move |_| {
        let ((mut sender, body), rest) = (Channel::new(1), rest.clone());
        tokio::spawn(async move {
            sender.send_data(Bytes::from("start\n")).await?;
            rest.opened().await;
            sender.send_data(Bytes::from("end\n")).await
        });
        async { Response::new(body.boxed()) }
    });
    let server = lab.serve();
    let mut waiting = server.register("box", open_policy());
    let flows = Flows::open(|| server.connect_as("box"), "a.test", &uploaded);
    waiting.send_head("GET http://slow.test/", "").unwrap();
    eventually(|| !slow.seen().is_empty(), || "the request".into());
    let downloads = ["--http1.1", "--http2"].map(|version| {
        let mut run = lab.join("box", &[]);
        run.send_line(&format!("curl -sN {version} https://download.test/ || echo cut"));
        run.wait_for("start");
        run
    });

    assert_eq!(server.call("PUT /containers/box/lockdown", Value::Null)["locked"], true);
    flows.assert_ended_as(LOCKED, &uploaded);
    assert_eq!(waiting.receive().unwrap().outcome(), LOCKED);
    downloads.iter().for_each(|run| run.wait_for("start\ncut\n"));

    gate.open();
    server.call("DELETE /containers/box/lockdown", Value::Null);
    for mut run in downloads {
        assert_eq!(run.ask("curl -s https://download.test/ | xargs"), "start end");
    }
}

#[test]
fn revocations_apply_on_a_full_disk_and_survive_restarts() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let disk = SmallDisk::new(&lab);
    let serve = || lab.serve_with(&["--listen", "127.0.0.1:0"]);
    let mut server = serve();
    let ids = ["locked", "swapped", "deleted"];
    ids.iter().for_each(|id| _ = server.register(id, open_policy()));
    let token =
        server.call("POST /tokens", json!({"name": "leaked", "scope": "read"}))["token"].take();
    let secret = json!({"value": "v", "hosts": ["b.test"]});
    server.call("PUT /secrets/SHARED", secret.clone());

    disk.fill();
    server.call("PUT /containers/locked/lockdown", Value::Null);
    server.call("DELETE /tokens/leaked", Value::Null);
    server.call("DELETE /secrets/SHARED", Value::Null);
    for (line, body) in [
        ("PUT /containers/swapped/outbound-handler", json!({"handler": "noHttp"})),
        ("DELETE /containers/deleted", Value::Null),
    ] {
        assert_eq!(server.try_call(line, body).outcome(), "503 state-unwritable", "{line}");
    }
    for has_room in [false, true, true] {
        drop(server);
        if has_room {
            disk.free();
        }
        server = serve();
        for id in ids.iter().filter(|_| has_room) {
            server.call(&format!("PUT /containers/{id}/secrets/OWN"), secret.clone());
            server.call(&format!("PUT /containers/{id}"), json!({"labels": {"a": "b"}}));
        }
        let outcomes = ids.map(|id| server.connect_as(id).get("http://a.test/").outcome());
        assert_eq!(outcomes, [LOCKED, "503 state-unwritable", "503 state-unwritable"]);
        let bearer = format!("Authorization: Bearer {}\r\n", token.as_str().unwrap());
        assert_eq!(
            connect(address_after(&server.startup_log, "API on http://"), bearer)
                .get("/v1/containers")
                .status,
            401
        );
        assert_eq!(server.get("/secrets")["items"], json!([]));
    }
    assert_eq!(origin.connections(), 0);

    server.call("DELETE /containers/locked/lockdown", Value::Null);
    server.call("PUT /containers/swapped/outbound-handler", allow_hosts(&["a.test"]));
    server.call("PUT /containers/deleted", open_policy());
    assert_eq!(ids.map(|id| server.connect_as(id).get("http://a.test/").status), [200; 3]);
}
