//! What a change does to requests that are under way.

use std::sync::Arc;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{allow_hosts, open_policy};
use crate::lab::origin::{Gate, upgrading};
use crate::lab::wire::Wire;
use crate::lab::{BOTH, Lab, Origin, Request, eventually, reply};

/// An origin, and the bytes of the uploads that it has read.
fn recording(lab: &Lab, host: &str) -> (Origin, Arc<Mutex<String>>) {
    let uploaded = Arc::<Mutex<String>>::default();
    let record = uploaded.clone();
    let origin = lab.origin_with(host, BOTH, move |mut request: Request| {
        let record = record.clone();
        async move {
            if request.headers().contains_key("upgrade") {
                return upgrading(request).await;
            }
            while let Some(Ok(frame)) = request.body_mut().frame().await {
                record.lock().push_str(str::from_utf8(frame.data_ref().unwrap()).unwrap());
            }
            reply("")
        }
    });
    (origin, uploaded)
}

/// A kept-alive connection, an unfinished upload and a WebSocket to one host.
struct Flows {
    url: String,
    idle: Wire,
    upload: Wire,
    socket: Wire,
}

impl Flows {
    fn open(connect: impl Fn() -> Wire, host: &str, uploaded: &Mutex<String>) -> Self {
        let (url, [mut idle, mut upload, mut socket]) =
            (format!("http://{host}/"), [(); 3].map(|()| connect()));
        uploaded.lock().clear();
        assert_eq!(idle.get(&url).status, 200);
        upload.send_head(&format!("PUT {url}"), "Content-Length: 11\r\n").unwrap();
        upload.send(b"before").unwrap();
        eventually(|| *uploaded.lock() == "before", || "the start of the upload".into());
        socket
            .send_head(&format!("GET {url}"), "Connection: upgrade\r\nUpgrade: websocket\r\n")
            .unwrap();
        assert_eq!(
            (socket.receive().unwrap().status, &*socket.line().unwrap()),
            (101, "greeting\n")
        );
        Self { url, idle, upload, socket }
    }

    #[track_caller]
    fn assert_alive(mut self, uploaded: &Mutex<String>) {
        self.upload.send(b"after").unwrap();
        self.socket.send(b"frame\n").unwrap();
        assert_eq!(
            (self.upload.receive().unwrap().status, &*self.socket.line().unwrap()),
            (200, "frame\n")
        );
        assert_eq!((self.idle.get(&self.url).status, &**uploaded.lock()), (200, "beforeafter"));
    }

    #[track_caller]
    fn assert_ended(mut self, uploaded: &Mutex<String>) {
        let _ = (self.upload.send(b"after"), self.socket.send(b"frame\n"));
        assert_eq!(self.upload.receive().unwrap().outcome(), "403 revoked");
        assert!(self.socket.line().is_err());
        assert_ne!(self.idle.get(&self.url).status, 200);
        assert_eq!(*uploaded.lock(), "before");
    }
}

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
