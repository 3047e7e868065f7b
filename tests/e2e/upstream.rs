//! Connections from the server to origins.

use std::sync::Arc;

use serde_json::json;

use crate::lab::origin::tls_config;
use crate::lab::{ALL_PROTOCOLS, Lab, Origin, Running, reply};

#[test]
fn connections_are_kept_for_the_next_request() {
    let lab = Lab::new();
    let origins = [
        lab.origin_with("one.test", &["http/1.1"], |_| async { reply("") }),
        lab.origin("two.test"),
        lab.origin("plain.test"),
    ];
    let script = "for _ in {1..10}; do for url in https://one.test https://two.test http://plain.test; do status $url; done; done | uniq -c | xargs";
    lab.run(&["--allow", "*.test"], script).prints(&["30 200"]);
    assert_eq!(origins.map(|origin| origin.connections()), [1, 1, 1]);
}

#[test]
fn a_burst_shares_http2_connections_and_never_queues_behind_open_streams() {
    let lab = Lab::new();
    // No request is answered until all have arrived.
    let all = Arc::new(tokio::sync::Barrier::new(150));
    let origin = lab.origin_with("a.test", &["h2"], move |_| {
        let all = all.clone();
        async move {
            all.wait().await;
            reply("ok\n")
        }
    });
    lab.run(
        &["--allow", "a.test"],
        "curl -s --parallel --parallel-max 150 'https://a.test/[1-150]' | uniq -c | xargs",
    )
    .prints(&["150 ok"]);
    assert_eq!(
        origin.connections(),
        3,
        "32 streams with the widest window, 100 and 18 with the next"
    );
}

#[test]
fn an_origin_that_closes_each_connection_is_dialled_again() {
    let lab = Lab::new();
    let origin = lab.origin_with("a.test", &["http/1.1"], |_| async {
        let mut response = reply("ok\n");
        response.headers_mut().insert("connection", "close".parse().unwrap());
        response
    });
    lab.run(
        &["--allow", "a.test"],
        "curl -s --http1.1 -w '%{num_connects}\n' 'https://a.test/[1-3]' | xargs",
    )
    .prints(&["ok 1 ok 0 ok 0"]);
    assert_eq!(origin.connections(), 3);
}

#[test]
fn an_origin_needs_a_trusted_certificate_for_its_name() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    lab.route("b.test", origin.address);
    lab.write("bare.toml", format!("upstream.connectTo.'a.test' = '{}'", origin.address));
    Running::start(
        &mut lab
            .outbound(&["--config", "bare.toml", "--allow", "a.test"], "status -k https://a.test/"),
    )
    .finish()
    .prints(&["502 upstream-certificate"])
    .reports("1 request failed")
    .reports("upstream.caFiles");
    lab.run(&["--allow", "*.test"], "status https://b.test/").prints(&["502 upstream-certificate"]);
    assert!(origin.seen().is_empty());
    lab.run(&["--allow", "*.test"], "status https://a.test/").prints(&["200"]);
}

#[test]
fn loopback_is_dialled_only_when_allow_private_lists_it() {
    let lab = Lab::new();
    let origin =
        Origin::start(([127, 0, 0, 1], 0).into(), &["localhost"], ALL_PROTOCOLS, |_| async {
            reply("")
        });
    let script = format!("status -H 'Host: localhost' http://a.test:{}/", origin.address.port());
    let run = |toml: &str| {
        lab.write("own.toml", format!("policy.enableInternet = true\n{toml}"));
        Running::start(&mut lab.outbound(&["--config", "own.toml"], &script)).finish()
    };
    run("").prints(&["403 address-not-public"]).reports("upstream.allowPrivate");
    run("upstream.allowPrivate = ['127.0.0.1:1']").prints(&["403 address-not-public"]);
    run("upstream.allowPrivate = ['127.0.0.0/8']\npolicy.deniedHosts = ['127.0.0.1']")
        .prints(&["403 address-denied"]);
    assert_eq!(origin.connections(), 0);
    run("upstream.allowPrivate = ['127.0.0.0/8']").prints(&["200"]);
}

#[test]
fn an_origin_that_is_down_is_a_502_that_says_so() {
    let lab = Lab::new();
    lab.route("a.test", ([127, 0, 0, 1], 9).into());
    lab.run(&["--allow", "a.test"], "status https://a.test/")
        .prints(&["502 upstream-unreachable"])
        .reports("Connection refused");
}

#[test]
fn only_a_safe_request_without_an_approval_is_sent_again_and_it_is_recorded_once() {
    let lab = Lab::new();
    let origin = lab.scripted("a.test", |peer| {
        let first = peer.head();
        peer.note(first.split(" HTTP").next().unwrap());
        peer.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        let second = peer.head();
        second.split_once(" HTTP").inspect(|(line, _)| peer.note(format!("lost {line}")));
    });
    let approval = json!({"handler": "requireApproval", "params": {"reads": true, "waitSeconds": 100}, "match": {"paths": ["/approved"]}});
    let server = lab.serve();
    server.register("box", json!({"policy": {"enableInternet": true, "guards": [approval]}}));
    // Each client reuses its connection, and the origin closes its own at the second request.
    let after_a_first = |line: &'static str| {
        let mut client = server.connect_as("box");
        assert_eq!(client.exchange("POST http://a.test/first", "", b"").unwrap().status, 200);
        std::thread::spawn(move || client.exchange(line, "", b"").map(|it| it.status).ok())
    };
    assert_eq!(after_a_first("GET http://a.test/safe").join().unwrap(), Some(200));
    assert_eq!(after_a_first("DELETE http://a.test/unsafe").join().unwrap(), None);
    let waiting = after_a_first("GET http://a.test/approved");
    let pending =
        || server.get("/approvals?state=pending")["items"][0]["id"].as_str().map(String::from);
    crate::lab::eventually(|| pending().is_some(), || "an approval".into());
    server.call(&format!("POST /approvals/{}", pending().unwrap()), json!({"decision": "grant"}));
    assert_eq!(waiting.join().unwrap(), None);

    let notes = origin.notes().into_iter().filter(|note| note != "POST /first");
    assert_eq!(
        notes.collect::<Vec<_>>(),
        ["lost GET /safe", "GET /safe", "lost DELETE /unsafe", "lost GET /approved"]
    );
    let entries = server.get("/containers/box/history?kind=request")["items"].take();
    let settled = entries
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["path"] != "/first" && it["state"] != "pending");
    let states: Vec<_> = settled.map(|entry| entry["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["succeeded", "unknown", "unknown"]);
}

#[test]
fn a_request_that_fails_on_a_new_connection_is_not_sent_again() {
    let lab = Lab::new();
    let one = lab.answering("one.test", "");
    let two =
        lab.origin_with("two.test", &["h2"], |_| async { std::panic::resume_unwind(Box::new(())) });
    let script = "get http://one.test/ | grep -c 'may have acted'; status https://two.test/once";
    lab.run(&["--allow", "*.test"], script).prints(&["1", "502 upstream-error"]);
    assert_eq!((one.notes().len(), two.targets()), (1, vec!["/once".into()]));
}

#[test]
fn a_silent_origin_times_out_at_each_stage() {
    let lab = Lab::new();
    let silent = |first: &'static str| {
        move |peer: &mut crate::lab::script::Peer| {
            if !first.is_empty() {
                peer.head();
                peer.send(first);
            }
            peer.drain();
            peer.note("closed");
        }
    };
    let origins = [
        lab.scripted("a.test", silent("")),
        lab.scripted("b.test", silent("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")),
    ];
    for (key, call, outcome) in [
        ("connect", "status https://a.test/", "504 upstream-timeout"),
        ("firstByte", "status http://a.test/", "504 upstream-silent"),
        ("silence", "curl -s http://b.test/ || echo ' cut'", "half cut"),
    ] {
        lab.configure_upstream(&format!("{key}TimeoutSeconds = 1"))
            .run(&["--allow", "*.test"], call)
            .prints(&[outcome]);
    }
    origins[0].await_notes(&["closed"; 2]);
}

#[test]
fn connections_use_the_configured_source_address_or_fail() {
    let lab = Lab::new();
    let origin = lab.scripted("a.test", |peer| {
        peer.note(peer.stream.get_ref().peer_addr().unwrap().ip());
        peer.head();
        peer.send("HTTP/1.1 204 None\r\n\r\n");
    });
    let (flags, script) = (
        ["--allow", "a.test", "--tunnel", "a.test:22"],
        "status http://a.test/; status http://a.test:22/ 2>/dev/null",
    );
    lab.configure_upstream("sourceAddress = '::1'")
        .run(&flags, script)
        .prints(&["502 upstream-unreachable", ""]);
    lab.configure_upstream("sourceAddress = ['127.0.0.7', '::1']")
        .run(&flags, script)
        .prints(&["204"; 2]);
    assert_eq!(origin.notes(), ["127.0.0.7"; 2]);
    lab.configure_upstream("sourceAddress = '203.0.113.5'")
        .run(&flags, script)
        .reports("not an address of this machine");
}

#[test]
fn tls_without_close_notify_completes_only_a_body_that_has_no_length() {
    let lab = Lab::new();
    for (host, response) in [
        ("old.test", "HTTP/1.0 200 OK\r\n\r\nbody"),
        ("cut.test", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nbody"),
    ] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        lab.route(host, listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let session =
                rustls::ServerConnection::new(tls_config(&[host], &["http/1.1"])).unwrap();
            let mut stream = rustls::StreamOwned::new(session, listener.accept().unwrap().0);
            assert!(std::io::Read::read(&mut stream, &mut [0; 4096]).unwrap() > 0);
            std::io::Write::write_all(&mut stream, response.as_bytes()).unwrap();
        });
    }
    lab.run(&["--allow", "*.test"], "get https://old.test/; can curl https://cut.test/")
        .prints(&["body", "no"]);
}

#[test]
fn a_body_without_a_length_is_not_lost_after_an_answer_in_http_1_0() {
    let lab = Lab::new();
    let origin = lab.scripted("a.test", |peer| {
        while let Some(head) = Some(peer.head()).filter(|head| !head.is_empty()) {
            peer.note(head.contains("chunked"));
            peer.send("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 0\r\nContent-Length: 0\r\n\r\n");
            if head.contains("chunked") {
                peer.drain();
            }
        }
    });
    let script = "status -I --http2-prior-knowledge http://a.test/; echo body | status -H Expect: -T - http://a.test/";
    lab.run(&["--allow", "a.test"], script).prints(&["200"; 2]);
    assert_eq!(origin.notes(), ["false", "true"]);
}

#[test]
fn connections_to_origins_are_bounded_and_requests_queue() {
    let lab = Lab::new();
    let gate = crate::lab::origin::Gate::default();
    let origin = lab.origin_with("a.test", &["http/1.1"], gate.service());
    let script =
        "curl -s --parallel -o /dev/null -w '%{http_code}\n' 'https://a.test/[1-6]' | grep -c 200";
    let run = lab.configure("limits.connections = 2").start(&["--allow", "a.test"], script);
    crate::lab::eventually(|| origin.seen().len() == 2, || "two requests".into());
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(origin.connections(), 2);
    gate.open();
    run.finish().prints(&["6"]);
}
