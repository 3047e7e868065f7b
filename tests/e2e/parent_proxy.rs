//! Behind a corporate proxy.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use crate::lab::origin::upgrading;
use crate::lab::script::Scripted;
use crate::lab::{ALL_PROTOCOLS, Lab, Origin};

/// Starts a parent proxy that records each request line, accepts only `me:p@ss`, and sends
/// everything to `origin`.
fn parent(origin: SocketAddr) -> Scripted {
    Scripted::start(move |peer| {
        let head = peer.head();
        peer.note(head.split(" HTTP/").next().unwrap());
        if !head.to_lowercase().contains("proxy-authorization: basic bwu6cebzcw==") {
            peer.send("HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n");
            return;
        }
        let mut to = TcpStream::connect(origin).unwrap();
        match head.starts_with("CONNECT") {
            true => drop(peer.send("HTTP/1.1 200 Established\r\n\r\n")),
            false => to.write_all(head.as_bytes()).unwrap(),
        }
        let (mut from, mut back) =
            (to.try_clone().unwrap(), peer.stream.get_ref().try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut back));
        let _ = std::io::copy(&mut peer.stream, &mut to);
    })
}

fn behind_parent(user: &str, more: &str) -> (Lab, Scripted, Origin) {
    let lab = Lab::new();
    let origin = Origin::start(([127, 0, 0, 1], 0).into(), &["a.test"], ALL_PROTOCOLS, upgrading);
    let parent = parent(origin.address);
    lab.configure_upstream(&format!("proxy = 'http://{user}{}'\n{more}", parent.address));
    (lab, parent, origin)
}

#[test]
fn the_parent_sees_http_https_websockets_and_tunnels_by_name() {
    let (lab, parent, origin) = behind_parent("me:p%40ss@", "");
    let script = r#"
        get 'http://a.test/@a%2fb?q'
        get https://a.test/
        raw a.test 81 'GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n'
        get http://b.test:22/
        wc -c <outbound.toml"#;
    lab.run(&["--allow", "a.test", "--tunnel", "b.test:22"], script).prints(&[
        "plain",
        "plain",
        "HTTP/1.1 101 Switching Protocols",
        "plain",
        "0",
    ]);
    assert_eq!(
        parent.notes(),
        [
            "GET http://a.test/@a%2fb?q",
            "CONNECT a.test:443",
            "CONNECT a.test:81",
            "CONNECT b.test:22"
        ]
    );
    assert_eq!(origin.headers("proxy-authorization")[1..], [""; 3]);
}

#[test]
fn policy_and_the_address_guard_come_before_the_parent() {
    let (lab, parent, _origin) = behind_parent("me:p%40ss@", "");
    lab.configure("[policy]\nenableInternet = true\ndeniedHosts = ['b.test']");
    let script = "status https://b.test/; for host in 127.0.0.1 localhost x.localhost; do status -H \"Host: $host\" http://a.test/; done";
    lab.run(&[], script)
        .prints(&[&["403 host-denied"][..], &["403 address-not-public"; 3]].concat());
    assert!(parent.notes().is_empty());
    lab.run(&[], "status http://a.test/").prints(&["200"]);
}

#[test]
fn a_refusal_by_the_parent_is_reported_and_never_bypassed() {
    let (lab, _parent, origin) = behind_parent("me:wrong@", "");
    let output = lab.run(&["--allow", "a.test"], "status http://a.test/; status https://a.test/");
    output.prints(&["502 parent-proxy"; 2]).reports("check the user and password");
    assert!(!output.stderr.contains("wrong"));
    assert_eq!(origin.connections(), 0);
}

#[test]
fn routes_and_exceptions_go_direct_and_the_url_can_come_from_a_variable() {
    let (lab, parent, _origin) = behind_parent("", "");
    let _routed = lab.origin("routed.test");
    let direct = Origin::start(
        (crate::lab::isolation::PUBLIC_ADDRESS, 0).into(),
        &[],
        ALL_PROTOCOLS,
        upgrading,
    );
    lab.export("CORP", &format!("me:p@ss@{}", parent.address))
        .configure_upstream("proxyFromEnv = 'CORP'\nnoProxy = ['other.test']");
    let script = format!(
        "get https://routed.test/; get http://other.test:{}/; get https://a.test/; echo \"[$CORP]\"",
        direct.address.port()
    );
    lab.run(&["--allow", "*.test"], &script).prints(&["routed.test", "plain", "plain", "[]"]);
    assert_eq!(parent.notes(), ["CONNECT a.test:443"]);
}
