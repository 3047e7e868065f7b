//! Messages arrive as they were sent, unless a handler changes them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http_body_util::{BodyExt, Channel};
use tokio::sync::Notify;

use crate::lab::{ALL_PROTOCOLS, Lab, Request, Response, echo, reply, skip_without};

const THROUGH_WASM: [&str; 4] =
    ["--handler", "allowHosts", "--params", r#"{"allowedHostnames": ["*.test"]}"#];

#[test]
fn either_version_reaches_an_origin_of_either_version() {
    let lab = Lab::new();
    let (one, two) = (
        lab.origin_with("one.test", &["http/1.1"], echo),
        lab.origin_with("two.test", &["h2"], echo),
    );
    let script = r#"
        for host in one.test two.test; do
            for version in --http1.0 --http1.1 --http2; do
                get $version -w ' %{http_version}' -d body -H 'Cookie: a=1' "https://$host/"
            done
        done
        get --http2-prior-knowledge -w ' %{http_version}' -d body -H 'Cookie: a=1' -H 'Cookie: b=2' http://one.test/"#;
    let output = lab.run(&THROUGH_WASM, script);
    assert_eq!(
        output.stdout.replace("1.0", "1").lines().collect::<Vec<_>>(),
        ["body 1", "body 1.1", "body 2", "body 1", "body 1.1", "body 2", "body 2"]
    );
    assert!(
        one.seen()
            .iter()
            .all(|seen| seen.0.version == Version::HTTP_11 && seen.header("host") == "one.test")
    );
    assert!(
        two.seen()
            .iter()
            .all(|seen| seen.0.version == Version::HTTP_2 && seen.0.uri == "https://two.test/")
    );
    assert_eq!(one.headers("cookie")[3], "a=1; b=2");
}

#[test]
fn heads_pass_byte_for_byte() {
    let lab = Lab::new();
    const REQUEST: &str = "GET /@scope%2fname/../x//y?a=%20&b HTTP/1.1\r\nHost: A.test\r\nX-Odd-CASE: b\r\nX-Odd-CASE: a\r\nempty: \r\n\r\n";
    const RESPONSE: &str = "HTTP/1.1 299 Quite Fine\r\nSet-Cookie: b\r\nSet-Cookie: a\r\nETag: x\r\nContent-Length: 2\r\n\r\nok";
    let origin = lab.answering("a.test", RESPONSE);
    lab.write("request", REQUEST);
    let output = lab.run(
        &THROUGH_WASM,
        &format!("exec 3<>/dev/tcp/a.test/80; cat request >&3; head -c {} <&3", RESPONSE.len()),
    );
    assert_eq!(origin.notes().concat().replace("empty:\r", "empty: \r"), REQUEST);
    assert_eq!(output.stdout, RESPONSE);
}

#[test]
fn head_keeps_its_length_and_get_keeps_its_body() {
    let lab = Lab::new();
    let _origins = (lab.origin("a.test"), lab.origin_with("echo.test", &["http/1.1"], echo));
    let script = r#"
        for version in --http1.1 --http2; do
            curl -sI $version http://a.test/ | tr -d '\r' | grep -i ^content-length
            echo -n body | get $version -X GET -H Expect: -T - https://echo.test/
        done"#;
    lab.run(&THROUGH_WASM, script).prints(&[
        "content-length: 6",
        "body",
        "content-length: 6",
        "body",
    ]);
}

#[test]
fn large_bodies_arrive_intact_in_both_directions() {
    let lab = Lab::new();
    let collect =
        |request: Request| async { reply(request.into_body().collect().await.unwrap().to_bytes()) };
    let _origins = (
        lab.origin_with("one.test", &["http/1.1"], collect),
        lab.origin_with("two.test", &["h2"], collect),
    );
    let script = r#"
        head -c 20000000 /dev/urandom >sent
        curl -sS --http1.1 -T sent https://two.test/ | cmp - sent && echo same
        curl -sS --http2 -T - https://one.test/ <sent | cmp - sent && echo same"#;
    lab.run(&THROUGH_WASM, script).prints(&["same", "same"]);
}

#[test]
fn an_event_arrives_at_once_and_its_stream_outlives_the_handlers_limits() {
    let lab = Lab::with_probe();
    let go_on = Arc::new(Notify::new());
    let waiting = go_on.clone();
    let _origin = lab.origin_with("a.test", ALL_PROTOCOLS, move |_| {
        let ((mut events, body), waiting) = (Channel::new(1), waiting.clone());
        tokio::spawn(async move {
            events.send_data(Bytes::from("first\n")).await.unwrap();
            waiting.notified().await;
            tokio::time::sleep(Duration::from_millis(1500)).await;
            events.send_data(Bytes::from("second\n")).await.unwrap();
        });
        async { Response::new(body.boxed()) }
    });
    lab.configure("limits.handlerWaitSeconds = 1");
    for (task, events) in [("wrap", ["first", "second"]), ("shout-response", ["FIRST", "SECOND"])] {
        let run = lab.start(
            &["--handler", "probe.wasm"],
            &format!("curl -sSN -H 'x-do: {task}' https://a.test/"),
        );
        run.wait_for(events[0]);
        go_on.notify_one();
        run.finish().prints(&events);
    }
}

#[test]
fn a_reply_that_is_cut_off_upstream_is_cut_off_downstream() {
    let lab = Lab::new();
    lab.answering("cut.test", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    lab.answering("short.test", "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf");
    lab.answering(
        "whole.test",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n0\r\n\r\n",
    );
    lab.answering("old.test", "HTTP/1.0 200 OK\r\n\r\nuntil the end");
    lab.run(
        &THROUGH_WASM,
        "for host in cut short whole; do can curl http://$host.test/; done; get http://old.test/",
    )
    .prints(&["no", "no", "yes", "until the end"]);
}

#[test]
fn trailers_arrive() {
    let lab = Lab::with_probe();
    let _origin = lab.origin_with("a.test", &["h2"], |_| async {
        let (mut sender, body) = Channel::new(2);
        sender.send_data(Bytes::from("body\n")).await.unwrap();
        sender
            .send_trailers([("grpc-status".parse().unwrap(), 7.into())].into_iter().collect())
            .await
            .unwrap();
        http::Response::builder().header("trailer", "grpc-status").body(body.boxed()).unwrap()
    });
    let script = r#"
        for task in '' shout-response; do
            for version in --http1.1 --http2; do
                curl -sS $version -H 'TE: trailers' -H "x-do: $task" -o /dev/null -D - https://a.test/ | tr -d '\r' | grep ^grpc-status
            done
        done"#;
    lab.run(&["--handler", "probe.wasm"], script).prints(&["grpc-status: 7"; 4]);
}

#[test]
fn an_upgrade_passes_unless_it_would_carry_http() {
    let lab = Lab::new();
    let origin = lab.origin_with("a.test", ALL_PROTOCOLS, crate::lab::origin::upgrading);
    let script = r#"
        switch() {
            exec 3<>/dev/tcp/a.test/9000
            printf "$1 / HTTP/1.1\r\nHost: a.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: $2\r\n\r\n" >&3
            read -r _ status _ <&3; [ "$status" = 101 ] || { echo "$status"; return; }
            until [ "$line" = greeting ]; do read -r line <&3 || exit; done
            line=; echo "$3" >&3; head -n 1 <&3
        }"#;
    let calls = "switch GET websocket frame; switch POST SPDY/3.1 bytes; switch GET TLS/1.2; get --http2 http://a.test/";
    lab.run(&THROUGH_WASM, &format!("{script}\n{calls}"))
        .prints(&["frame", "bytes", "200", "plain"]);
    assert_eq!(origin.headers("upgrade"), ["websocket", "SPDY/3.1", "", ""]);
    assert_eq!(origin.headers("http2-settings"), [""; 4]);

    lab.run(&["--handler", "readOnly"], &format!("{script}\nswitch GET tcp")).prints(&["405"]);
    assert_eq!(origin.seen().len(), 4);
    lab.export("TOKEN", "real-secret").configure(
        "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['a.test'], allowPlaintext = true }",
    );
    let output = lab
        .run(&["--allow", "a.test"], &format!("{script}\nswitch GET tcp 'an echo of real-secre't"));
    assert!(
        output.stdout.starts_with("an echo of ") && !output.stdout.contains("real-secret"),
        "{}",
        output.stdout
    );
}

#[test]
fn a_client_that_half_closes_after_its_request_gets_the_response() {
    if skip_without(&["socat"]) {
        return;
    }
    let lab = Lab::new();
    lab.scripted("a.test", |peer| {
        let head = peer.head();
        // Long enough for the server to probe the client, before the response or inside it.
        let pause = |stage| {
            std::thread::sleep(Duration::from_millis(if head.contains(stage) { 1400 } else { 0 }))
        };
        pause("/before");
        peer.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        pause("/inside");
        peer.send("5\r\nwhole\r\n0\r\n\r\n");
    });
    let script = r#"for path in now before inside; do
        printf "GET /$path HTTP/1.1\r\nHost: a.test\r\n\r\n" | socat -t 600 - TCP:a.test:80 | tr -d '\r' | sed 's/^0*5/5/' | xargs &
        done; wait"#;
    lab.run(&THROUGH_WASM, script)
        .prints(&["HTTP/1.1 200 OK Transfer-Encoding: chunked 5 whole 0"; 3]);
}

#[test]
fn a_truncated_response_does_not_look_complete_in_any_http_version() {
    let lab = Lab::new();
    lab.answering("a.test", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    let script = "for version in 1.0 1.1 2-prior-knowledge; do curl -s --http$version http://a.test/ || echo ' cut'; done";
    lab.run(&THROUGH_WASM, script).prints(&["half cut"; 3]);
}

#[test]
fn obsolete_response_syntax_is_normalized_and_ambiguous_framing_is_refused() {
    let lab = Lab::new();
    lab.answering(
        "old.test",
        "HTTP/1.1 200 OK\r\nX-A: one\r\n two\r\nX-B : three\r\nContent-Length: 0\r\n\r\n",
    );
    lab.answering(
        "two.test",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    );
    lab.answering("coded.test", "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nab");
    lab.answering("other.test", "SSH-2.0-OpenSSH\r\n");
    lab.answering("long.test", format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(1 << 20)));
    let script = "get -w '%header{x-a}|%header{x-b}' http://old.test/; for host in two coded other long; do status http://$host.test/; done";
    lab.run(&THROUGH_WASM, script)
        .prints(&[&["one two|three"][..], &["502 upstream-error"; 4]].concat());
}

#[test]
fn a_sloppy_response_that_curl_accepts_directly_arrives() {
    let lab = Lab::new();
    let chunks = "\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    let responses = [
        "HTTP/1.1  200  OK\r\nContent-Length: 2\r\n\r\nok".to_owned(),
        "HTTP/1.1 200 OK\r\nA bad name: b\r\nContent-Length: 2\r\n\r\nok".to_owned(),
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\n\r\nok".to_owned(),
        format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked{chunks}"
        ),
        format!("HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked{chunks}"),
    ];
    for (number, response) in responses.into_iter().enumerate() {
        lab.answering(&format!("{number}.a.test"), response);
    }
    lab.run(&THROUGH_WASM, "for number in {0..4}; do get http://$number.a.test/; done")
        .prints(&["ok"; 5]);
}

#[test]
fn malformed_tls_http2_and_chunks_are_closed_and_never_forwarded() {
    let lab = Lab::new();
    let origin = lab.origin_with("a.test", ALL_PROTOCOLS, |request: Request| async {
        reply(if request.into_body().collect().await.is_ok() { "whole" } else { "cut" })
    });
    let script = r#"
        ends() { (exec 3<>/dev/tcp/a.test/443 && printf "$1" >&3 && cat <&3) 2>/dev/null | grep -ac whole; }
        ends '\x16\x03\x01\x00\x05\x01\x00\x00\x01x'
        ends '\x16\x03\x01\xff\xffx'
        ends 'PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n'
        ends 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\1\4\0\0\0\0\0x'
        ends 'GET / HTTP/1.1\r\nHost : a.test\r\n\r\n'
        ends 'GET / HTTP/1.1\r\nHost: a.test\r\nX: a\r\n b\r\n\r\n'"#;
    lab.run(&THROUGH_WASM, script).prints(&["0"; 6]);
    assert_eq!(origin.connections(), 0);

    let script = r#"
        post() { printf "POST / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n$1\r\n0\r\n\r\n" >&3; grep -ac whole <&3; }
        for chunk in '1\r\nx' '-1\r\nx' '1\nx' '1\r\nxy' '10000000000000001\r\nx'; do post "$chunk" 3<>/dev/tcp/a.test/80; done"#;
    lab.run(&THROUGH_WASM, script).prints(&["1", "0", "0", "0", "0"]);
}

#[test]
fn an_origin_cannot_switch_protocols_unasked() {
    let lab = Lab::new();
    lab.answering(
        "a.test",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    );
    lab.run(&THROUGH_WASM, "status http://a.test/").prints(&["502 upstream-error"]);
}

#[test]
fn malformed_and_ambiguous_requests_are_never_forwarded() {
    let lab = Lab::new();
    let origin = lab.origin("a.test");
    let script = r#"
        post() { raw a.test 80 "POST / HTTP/1.1\r\n$1\r\n\r\n0\r\n\r\n" | cut -d' ' -f2; }
        post 'Host: a.test\r\nContent-Length: 5\r\nContent-Length: 4'
        post 'Host: a.test\r\nTransfer-Encoding: gzip, chunked'
        post 'Host: a.test\r\nHost: b.test'
        post 'Host: a.test\0.b.test'
        post 'Host: user@a.test'
        post 'Host: a..test'
        post 'Accept: */*'"#;
    lab.run(&THROUGH_WASM, script).prints(&["400"; 7]);
    assert_eq!(origin.connections(), 0);

    let script = r"raw a.test 80 'POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n'";
    lab.run(&THROUGH_WASM, script).prints(&["HTTP/1.1 200 OK"]);
    assert_eq!(
        (origin.headers("content-length"), origin.headers("transfer-encoding")),
        (vec![String::new()], vec!["chunked".to_owned()])
    );
}

#[test]
fn a_client_that_is_still_uploading_can_read_its_denial() {
    let script = r#"
        exec 3<>/dev/tcp/a.test/80
        printf 'PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 30000000\r\n\r\n' >&3
        head -c 30000000 /dev/zero >&3 && head -n 1 <&3 | tr -d '\r'
        head -c 30000000 /dev/zero >large
        status --http2 -T large https://a.test/"#;
    Lab::new().run(&[], script).prints(&["HTTP/1.1 403 Forbidden", "403 host-not-allowed"]);
}

#[test]
fn git_clones_and_pushes_with_a_token_that_it_never_holds() {
    if skip_without(&["git"]) {
        return;
    }
    let lab = Lab::new();
    let origin = crate::lab::git::serve(&lab, "git.test");
    lab.export("TOKEN", "real-git-token");
    let script = r#"
        git clone -q "https://me:$TOKEN@git.test/project.git" work 2>/dev/null && cd work
        head -c 3000000 /dev/urandom >large && git add large && git -c user.name=a -c user.email=a@a.test commit -qm large
        can git push origin HEAD:main
        grep -c 'real-git-toke[n]' .git/config"#;
    lab.run(&["--secret", "TOKEN@git.test", "--handler", "readOnly"], script)
        .prints(&["no", "0"])
        .reports("readOnly: refused POST git.test/project.git/git-receive-pack");
    assert!(!origin.targets().iter().any(|target| target.ends_with("/git-receive-pack")));
    lab.shell("rm -rf work");
    lab.run(&["--secret", "TOKEN@git.test"], script).prints(&["yes", "0"]);
    let fetch = "git clone -q -b main https://me:$TOKEN@git.test/project.git again && cmp again/large work/large && echo same";
    lab.run(&["--secret", "TOKEN@git.test", "--handler", "readOnly"], fetch).prints(&["same"]);
}
