//! What `docs/operating.md` has an operator do.

use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::lab::{Lab, Running, hand_over, lacks};

#[test]
fn systemd_accepts_the_unit_and_hears_when_the_host_is_ready() {
    if lacks(&["systemd-analyze"]) {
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
    hand_over(&lab.path("notify"));
    let host = Running::start(lab.serve_command().env("NOTIFY_SOCKET", lab.path("notify")));
    let heard = || {
        let mut word = [0; 32];
        let length = socket.recv(&mut word).unwrap();
        String::from_utf8_lossy(&word[..length]).into_owned()
    };
    assert_eq!(heard(), "READY=1");
    lab.shell("outbound container create box --state-dir state >/dev/null; echo $?").prints(&["0"]);
    host.signal(Signal::SIGTERM);
    assert_eq!(heard(), "STOPPING=1");
}

#[test]
fn a_new_key_opens_all_that_the_old_one_did_and_a_copy_restores_it() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let host = lab.serve();
    let secret = |value| json!({"value": value, "hosts": ["a.test"], "allowPlaintext": true});
    let inject =
        |name| json!({"handler": "injectSecret", "params": {"secret": name, "header": name}});
    let asks = json!({"handler": "requireApproval", "match": {"methods": ["POST"]}});
    host.call("PUT /secrets/SHARED", secret("the-shared-value"));
    let policy = json!({"guards": [asks, inject("SHARED")], "outbound": inject("OWN")});
    let mut wire = host
        .register("box", json!({"policy": policy, "secrets": {"OWN": secret("its-own-value")}}));
    wire.exchange("POST http://a.test/", "", b"").unwrap();
    let all = |host: &crate::lab::host::Host| {
        [
            host.get("/containers/box")["caPem"].clone(),
            host.get("/approvals"),
            host.api().get("/.well-known/jwks.json").json(),
        ]
    };
    let before = all(&host);
    let rotate = "outbound state rotate-key --state-dir state --new-key-file new-key";
    lab.shell(rotate).tells("another host is using it");
    drop(host);

    assert!(
        lab.shell(&format!("{rotate} && cp -a state copy && rm -r state && mv copy state"))
            .status
            .success()
    );
    Running::start(&mut lab.serve_command()).finish().tells("is not the one");
    let host = lab.serve_with(&["--key-file", "new-key"]);
    assert_eq!((all(&host), host.connect_as("box").get("http://a.test/").status), (before, 200));
    assert_eq!(
        [origin.headers("shared"), origin.headers("own")],
        [["the-shared-value"], ["its-own-value"]]
    );
}
