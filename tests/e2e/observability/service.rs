//! The procedures in `docs/how-to/operating.md`.

use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, Running, chown_to_lab_user, skip_without};

#[test]
fn systemd_accepts_the_unit_and_is_notified_when_the_server_is_ready() {
    if skip_without(&["systemd-analyze"]) {
        return;
    }
    let lab = Lab::new();
    let unit = include_str!("../../../examples/systemd/outbound.service");
    lab.write("outbound.service", unit.replace("/usr/local/bin/", "/dev/shm/bin/"));
    lab.shell("systemd-analyze verify --man=no ./outbound.service 2>&1 | grep outbound; echo done")
        .prints(&["done"]);

    drop(lab.serve());
    let socket = UnixDatagram::bind(lab.path("notify")).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    chown_to_lab_user(&lab.path("notify"));
    let server = Running::start(lab.serve_command().env("NOTIFY_SOCKET", lab.path("notify")));
    let heard = || {
        let mut word = [0; 32];
        let length = socket.recv(&mut word).unwrap();
        String::from_utf8_lossy(&word[..length]).into_owned()
    };
    assert_eq!(heard(), "READY=1");
    lab.shell("outbound container create box --state-dir state >/dev/null; echo $?").prints(&["0"]);
    server.signal(Signal::TERM);
    assert_eq!(heard(), "STOPPING=1");
}

#[test]
fn a_rotated_key_decrypts_everything_in_a_copy_of_the_state() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let server = lab.serve();
    let secret = |value| json!({"value": value, "hosts": ["a.test"], "allowPlaintext": true});
    let inject =
        |name| json!({"handler": "injectSecret", "params": {"secret": name, "header": name}});
    let asks = json!({"handler": "requireApproval", "match": {"methods": ["POST"]}});
    server.call("PUT /secrets/SHARED", secret("the-shared-value"));
    let policy = json!({"guards": [asks, inject("SHARED")], "outbound": inject("OWN")});
    let mut client = server
        .register("box", json!({"policy": policy, "secrets": {"OWN": secret("its-own-value")}}));
    client.exchange("POST http://a.test/", "", b"").unwrap();
    let all = |server: &crate::lab::server::Server| {
        [
            server.get("/containers/box")["caPem"].clone(),
            server.get("/approvals"),
            server.api().get("/.well-known/jwks.json").json(),
        ]
    };
    let before = all(&server);
    let rotate = "outbound state rotate-key --state-dir state --new-key-file new-key";
    lab.shell(rotate).reports("a running server is using it");
    drop(server);

    assert!(
        lab.shell(&format!("{rotate} && cp -a state copy && rm -r state && mv copy state"))
            .status
            .success()
    );
    Running::start(&mut lab.serve_command()).finish().reports("is not the one");
    let server = lab.serve_with(&["--key-file", "new-key"]);
    assert_eq!(
        (all(&server), server.connect_as("box").get("http://a.test/").status),
        (before, 200)
    );
    assert_eq!(
        [origin.headers("shared"), origin.headers("own")],
        [["the-shared-value"], ["its-own-value"]]
    );
}
