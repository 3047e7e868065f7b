//! Tunnels: connections that are relayed without inspection.

use serde_json::{Value, json};

use crate::lab::Lab;
use crate::lab::script::Scripted;

/// Prints the greeting of a port, or `closed`.
const GREET: &str =
    r#"greet() { (head -n 1 <"/dev/tcp/$1/$2") 2>/dev/null | grep . || echo closed; }; "#;

/// Starts an origin that sends a greeting, reads to the end, and then sends the byte count.
fn counter(lab: &Lab) -> Scripted {
    lab.scripted("db.test", |peer| {
        peer.note("opened");
        peer.send("greeting\n");
        let count = peer.drain();
        peer.send(format!("{count}\n"));
    })
}

#[test]
fn only_a_listed_destination_is_reached_and_its_server_may_speak_first() {
    let lab = Lab::new();
    let origin = counter(&lab);
    lab.run(&["--allow", "db.test"], &format!("{GREET} greet db.test 5432"))
        .prints(&["closed"])
        .reports("add --tunnel db.test:5432");
    assert!(origin.notes().is_empty());
    let script = format!("{GREET} greet db.test 5432; greet db.test 5433");
    lab.run(&["--tunnel", "db.test:5432", "--allow", "other.test"], &script)
        .prints(&["greeting", "closed"]);
    assert_eq!(origin.notes(), ["opened"]);
}

#[test]
fn a_half_closed_tunnel_still_delivers_the_response() {
    if crate::lab::skip_without(&["socat"]) {
        return;
    }
    let lab = Lab::new();
    let _origin = counter(&lab);
    lab.run(
        &["--tunnel", "db.test:5432"],
        "head -c 5000000 /dev/urandom | socat -t 600 - TCP:db.test:5432",
    )
    .prints(&["greeting", "5000000"]);
}

#[test]
fn the_lists_the_guards_and_the_address_guard_all_apply() {
    let lab = Lab::with_probe();
    let origin = counter(&lab);
    let guard = |task: &str, arg: &str| {
        format!(
            "guards = [{{ handler = 'probe', params = {{ do = '{task}', arg = '{arg}' }}, match.methods = ['CONNECT'] }}]"
        )
    };
    let run = |policy: &str, target: &str| {
        lab.configure(&format!(
            "handlers.probe.file = 'probe.wasm'\n[policy]\ntunnels = ['*']\n{policy}"
        ));
        lab.run(&[], &format!("{GREET} greet {target}"))
    };
    for (policy, code) in [
        ("deniedHosts = ['db.test']", "host-denied"),
        ("allowedHosts = ['other.test']", "host-not-allowed"),
        ("outbound.handler = 'noHttp'", "db.test:5432"),
        (&guard("deny", "no"), "probed"),
        (&guard("count", ""), "its own 200 response"),
        (&guard("rewrite", "http://db.test:1/"), "not-granted"),
    ] {
        run(policy, "db.test 5432").prints(&["closed"]).reports(code);
    }
    run("deniedHosts = ['3f00::/16']", "other.test. 5432")
        .prints(&["closed"])
        .reports("address-denied");
    assert!(origin.notes().is_empty());
    for policy in [&*guard("wrap", "x"), "outbound.handler = 'respond'"] {
        run(policy, "db.test 5432").prints(&["greeting"]);
    }
}

#[test]
fn a_client_that_pins_its_certificate_gets_the_real_one_and_cannot_front_another_host() {
    let lab = Lab::new();
    let origin = crate::lab::Origin::start(
        ([127, 0, 0, 1], 0).into(),
        &["pinned.test", "near.test"],
        &["h2"],
        crate::lab::echo,
    );
    lab.route("pinned.test", origin.address);
    let script = "
        pinned() { can curl --cacert origins.pem --capath /none \"$@\"; }
        pinned https://pinned.test/named
        pinned --resolve pinned.test:443:203.0.113.5 https://pinned.test/by-address
        pinned --connect-to near.test:443:pinned.test:443 https://near.test/fronted";
    lab.run(&["--allow", "*.test"], script).prints(&["no"; 3]);
    lab.run(&["--tunnel", "pinned.test:443"], script)
        .prints(&["yes", "yes", "no"])
        .reports("the TLS inside it is for near.test");
    assert_eq!(origin.targets(), ["/named", "/by-address"]);
}

#[test]
fn the_explicit_proxy_opens_tunnels_and_a_lockdown_ends_them() {
    let lab = Lab::new();
    let origin = counter(&lab);
    let server = lab.serve();
    server.register("box", json!({"policy": {"tunnels": ["db.test:5432"]}}));
    assert_eq!(
        server.get("/containers/box/explain?url=http://db.test:5432")["outcome"],
        "forwarded"
    );
    let connect = || {
        let mut client = server.connect_as("box");
        client.send_head("CONNECT db.test:5432", "").unwrap();
        (client.receive().unwrap().outcome(), client)
    };
    for (line, change) in
        [("outbound-handler", json!({"handler": "noHttp"})), ("denied-hosts", json!(["db.test"]))]
    {
        let (outcome, mut tunnel) = connect();
        assert_eq!([outcome, tunnel.line().unwrap()], ["200", "greeting\n"]);
        server.call(&format!("PUT /containers/box/{line}"), change);
        assert_eq!(tunnel.line().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
        assert!(connect().0.starts_with("403"));
        server.call(&format!("DELETE /containers/box/{line}"), Value::Null);
    }
    assert_eq!(origin.notes(), ["opened"; 2]);
}
