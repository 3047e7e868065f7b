//! The way from the host to origins.

use std::sync::Arc;

use crate::lab::origin::{RUNTIME, tls_config};
use crate::lab::{BOTH, Lab, Origin, Running, reply};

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
    assert_eq!(origin.connections(), 2);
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
fn an_origin_must_prove_its_name_to_an_authority_that_is_trusted() {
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
    .tells("1 request failed")
    .tells("upstream.caFiles");
    lab.run(&["--allow", "*.test"], "status https://b.test/").prints(&["502 upstream-certificate"]);
    assert!(origin.seen().is_empty());
    lab.run(&["--allow", "*.test"], "status https://a.test/").prints(&["200"]);
}

#[test]
fn loopback_is_dialled_only_when_it_is_named() {
    let lab = Lab::new();
    let origin =
        Origin::start(([127, 0, 0, 1], 0).into(), &["localhost"], BOTH, |_| async { reply("") });
    let script = format!("status -H 'Host: localhost' http://a.test:{}/", origin.address.port());
    let run = |toml: &str| {
        lab.write("own.toml", format!("policy.enableInternet = true\n{toml}"));
        Running::start(&mut lab.outbound(&["--config", "own.toml"], &script)).finish()
    };
    run("").prints(&["403 address-not-public"]).tells("upstream.allowPrivate");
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
        .tells("Connection refused");
}

/// An HTTP/2 origin that takes few streams at a time, and sends GOAWAY after a few more.
fn grudging(lab: &Lab) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    lab.route("a.test", listener.local_addr().unwrap());
    let tls = tokio_rustls::TlsAcceptor::from(tls_config(&["a.test"], &["h2"]));
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let accepting = tls.accept(stream);
            tokio::spawn(async {
                let mut connection = h2::server::Builder::new()
                    .max_concurrent_streams(4)
                    .handshake::<_, bytes::Bytes>(accepting.await.ok()?)
                    .await
                    .ok()?;
                for count in 1.. {
                    let (_, mut respond) = connection.accept().await?.ok()?;
                    respond.send_response(http::Response::new(()), true).ok()?;
                    if count == 10 {
                        connection.graceful_shutdown();
                    }
                }
                Some(())
            });
        }
    });
}

#[test]
fn a_stream_that_the_origin_turns_away_unread_is_sent_again() {
    let lab = Lab::new();
    grudging(&lab);
    let script = "curl -s --parallel --parallel-max 16 -w '%{http_code}\n' 'https://a.test/[1-100]' | uniq -c | xargs";
    lab.run(&["--allow", "a.test"], script).prints(&["100 200"]);
}

#[test]
fn tls_that_ends_without_notice_ends_only_a_body_that_has_no_length() {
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
