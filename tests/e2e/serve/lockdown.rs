//! A lockdown is a state of its own, above the policy.

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{allow_hosts, open_policy};
use crate::lab::disk::SmallDisk;
use crate::lab::flows::{Flows, recording};
use crate::lab::host::{address_after, connect};
use crate::lab::origin::Gate;
use crate::lab::{BOTH, Lab, Response, eventually};

const LOCKED: &str = "403 locked-down";

#[test]
fn only_unlocking_lifts_it_and_the_policy_is_then_as_it_was_last_set() {
    let lab = Lab::new();
    let origins = ["a.test", "b.test", "c.test"].map(|name| lab.origin(name));
    let mut host = lab.serve();
    host.register("box", open_policy());
    let etag =
        host.call("PUT /containers/box/outbound-handler", allow_hosts(&["a.test"]))["etag"].take();
    lab.shell("outbound container lock box --state-dir state").prints(&[]);
    let described = host.get("/containers/box");
    assert_eq!((&described["locked"], &described["etag"]), (&json!(true), &etag));
    assert_eq!(host.get("/containers/box/explain?url=http://a.test/")["outcome"], "denied");

    host.call("PUT /containers/box", open_policy());
    host.call("PUT /containers/box/outbound-handler", allow_hosts(&["b.test"]));
    host.call("PUT /containers/box/secrets/TOKEN", json!({"value": "v", "hosts": ["d.test"]}));
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        host.process.signal(signal);
        host.process.finish();
        host = lab.serve();
        assert_eq!(host.connect_as("box").get("http://b.test/").outcome(), LOCKED);
    }
    let action = || host.call("POST /containers/box/actions", json!({"name": "shell:exec"}));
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
    drop(host);
    let host = lab.serve();
    let mut wire = host.connect_as("box");
    assert_eq!(
        ["a", "b", "c"].map(|name| wire.get(&format!("http://{name}.test/")).status),
        [403, 200, 403]
    );
}

#[test]
fn it_ends_uploads_websockets_waits_and_downloads() {
    let (lab, gate) = (Lab::new(), Gate::default());
    let (_origin, uploaded) = recording(&lab, "a.test");
    let slow = lab.origin_with("slow.test", BOTH, gate.service());
    let rest = gate.clone();
    let _download = lab.origin_with("download.test", BOTH, move |_| {
        let ((mut sender, body), rest) = (Channel::new(1), rest.clone());
        tokio::spawn(async move {
            sender.send_data(Bytes::from("start\n")).await?;
            rest.opened().await;
            sender.send_data(Bytes::from("end\n")).await
        });
        async { Response::new(body.boxed()) }
    });
    let host = lab.serve();
    let mut waiting = host.register("box", open_policy());
    let flows = Flows::open(|| host.connect_as("box"), "a.test", &uploaded);
    waiting.send_head("GET http://slow.test/", "").unwrap();
    eventually(|| !slow.seen().is_empty(), || "the request".into());
    let downloads = ["--http1.1", "--http2"].map(|version| {
        let mut run = lab.join("box", &[]);
        run.say(&format!("curl -sN {version} https://download.test/ || echo cut"));
        run.wait_for("start");
        run
    });

    assert_eq!(host.call("PUT /containers/box/lockdown", Value::Null)["locked"], true);
    flows.assert_ended_as(LOCKED, &uploaded);
    assert_eq!(waiting.receive().unwrap().outcome(), LOCKED);
    downloads.iter().for_each(|run| run.wait_for("start\ncut\n"));

    gate.open();
    host.call("DELETE /containers/box/lockdown", Value::Null);
    for mut run in downloads {
        assert_eq!(run.ask("curl -s https://download.test/ | xargs"), "start end");
    }
}

#[test]
fn on_a_full_disk_access_is_still_taken_away_and_no_restart_gives_it_back() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let disk = SmallDisk::new(&lab);
    let serve = || lab.serve_with(&["--listen", "127.0.0.1:0"]);
    let mut host = serve();
    let ids = ["locked", "swapped", "deleted"];
    ids.iter().for_each(|id| _ = host.register(id, open_policy()));
    let token =
        host.call("POST /tokens", json!({"name": "leaked", "scope": "read"}))["token"].take();
    let secret = json!({"value": "v", "hosts": ["b.test"]});
    host.call("PUT /secrets/SHARED", secret.clone());

    disk.fill();
    host.call("PUT /containers/locked/lockdown", Value::Null);
    host.call("DELETE /tokens/leaked", Value::Null);
    host.call("DELETE /secrets/SHARED", Value::Null);
    for (line, body) in [
        ("PUT /containers/swapped/outbound-handler", json!({"handler": "noHttp"})),
        ("DELETE /containers/deleted", Value::Null),
    ] {
        assert_eq!(host.try_call(line, body).outcome(), "503 state-unwritable", "{line}");
    }
    for has_room in [false, true, true] {
        drop(host);
        if has_room {
            disk.free();
        }
        host = serve();
        for id in ids.iter().filter(|_| has_room) {
            host.call(&format!("PUT /containers/{id}/secrets/OWN"), secret.clone());
            host.call(&format!("PUT /containers/{id}"), json!({"labels": {"a": "b"}}));
        }
        let outcomes = ids.map(|id| host.connect_as(id).get("http://a.test/").outcome());
        assert_eq!(outcomes, [LOCKED, "503 state-unwritable", "503 state-unwritable"]);
        let bearer = format!("Authorization: Bearer {}\r\n", token.as_str().unwrap());
        assert_eq!(
            connect(address_after(&host.greeting, "API on http://"), bearer)
                .get("/v1/containers")
                .status,
            401
        );
        assert_eq!(host.get("/secrets")["items"], json!([]));
    }
    assert_eq!(origin.connections(), 0);

    host.call("DELETE /containers/locked/lockdown", Value::Null);
    host.call("PUT /containers/swapped/outbound-handler", allow_hosts(&["a.test"]));
    host.call("PUT /containers/deleted", open_policy());
    assert_eq!(ids.map(|id| host.connect_as(id).get("http://a.test/").status), [200; 3]);
}
