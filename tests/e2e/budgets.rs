//! Memory, connections and disk are bounded. Idle resources are reclaimed, and a quiet container is
//! still served.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use bytes::Bytes;
use h2::client::SendRequest;
use http_body_util::BodyExt;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::lab::client::RawClient;
use crate::lab::origin::RUNTIME;
use crate::lab::server::{Server, connect};
use crate::lab::{ALL_PROTOCOLS, Lab, Request, Running, eventually, reply};

const OPEN: &str = "policy.enableInternet = true";
static ZEROS: [u8; 4 << 20] = [0; _];

/// Raises the limit on open files, because these tests hold thousands of connections.
fn lab() -> Lab {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid structure.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
    }
    Lab::new()
}

fn serve_under_limit(lab: &Lab, resource: libc::__rlimit_resource_t, count: u64) -> Server {
    lab.share_compiled_code("state");
    let (mut command, limit) =
        (lab.serve_command(), libc::rlimit { rlim_cur: count, rlim_max: count });
    let lower = move || {
        // SAFETY: the call gets a valid structure.
        let result = unsafe { libc::setrlimit(resource, &raw const limit) };
        if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: the closure only makes one system call.
    lab.await_server("state", Running::start(unsafe { command.pre_exec(lower) }))
}

fn register(server: &Server, id: &str) -> String {
    server.call(&format!("PUT /containers/{id}"), Value::Null);
    server.credential_of(id)
}

/// Sends each request on its own connection, and reads no response.
fn send_at_once(server: &Server, credential: &str, count: usize, url: &str) -> Vec<RawClient> {
    let send = |_| {
        let mut client = connect(server.proxy, credential.to_owned());
        client.send_head(&format!("GET {url}"), "").unwrap();
        client
    };
    (0..count).map(send).collect()
}

/// Opens a connection to port 80 of `name`, which the server treats like a captured one.
async fn open(server: &Server, credential: &str, name: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.proxy).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let request = format!("CONNECT {name}:80 HTTP/1.1\r\n{credential}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    assert!(head.starts_with(b"HTTP/1.1 200"), "{}", head.escape_ascii());
    stream
}

/// The returned task ends with the connection. The window is so large that an unread stream blocks
/// no other.
async fn http2(stream: TcpStream) -> (SendRequest<Bytes>, JoinHandle<Result<(), h2::Error>>) {
    let mut builder = h2::client::Builder::new();
    let handshake = builder.initial_connection_window_size(1 << 30).handshake(stream);
    let (sender, connection) = handshake.await.unwrap();
    (sender, tokio::spawn(connection))
}

/// Sends a gRPC request, so that it reaches the origin over HTTP/2 without the cost of TLS.
fn call(sender: &mut SendRequest<Bytes>, url: &str) -> h2::client::ResponseFuture {
    let request = http::Request::post(url).header("content-type", "application/grpc");
    sender.send_request(request.body(()).unwrap(), true).unwrap().0
}

async fn length_of(mut body: h2::RecvStream) -> usize {
    let mut length = 0;
    while let Some(chunk) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(chunk.len()).unwrap();
        length += chunk.len();
    }
    length
}

fn brotli(plain: &[u8], times: usize) -> Bytes {
    let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 2, 24);
    (0..times).for_each(|_| encoder.write_all(plain).unwrap());
    encoder.into_inner().into()
}

fn memory_mib(server: &Server, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.pid())).unwrap();
    let kib = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() / 1024
}

fn metric(server: &Server, name: &str) -> usize {
    let metrics = server.api().get("/metrics").body;
    metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

/// Without budgets this load would use over 7 GiB.
#[test]
fn noisy_containers_stay_under_a_memory_cap_and_a_quiet_container_is_served() {
    const CAP_MIB: usize = 1024;
    let lab = lab();
    // 200 MiB of zeros under a window of 128 MiB, in 6.4 kB.
    let zstd =
        [&[0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3][..], &[2, 0, 0x10, 0].repeat(1600), &[1, 0, 0]];
    let bodies = [
        ("/zstd", "zstd", Bytes::from(zstd.concat())),
        ("/br", "br", brotli(&ZEROS, 4)),
        ("/small", "br", brotli(b"small", 1)),
    ];
    // The responses wait for the last request, because their memory could otherwise get it refused.
    let gate = crate::lab::origin::Gate::default();
    let opened = gate.service();
    let encoded = lab.origin_with("secret.test", ALL_PROTOCOLS, move |request: Request| {
        let (_, coding, body) = bodies.iter().find(|body| body.0 == request.uri().path()).unwrap();
        let mut response = reply(body.clone());
        response.headers_mut().insert("content-encoding", coding.parse().unwrap());
        let opened = opened(request);
        async { (opened.await, response).1 }
    });
    let _large = lab.origin_with("large.test", ALL_PROTOCOLS, |_| async { reply(&ZEROS[..]) });
    let secret =
        "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['secret.test'], allowPlaintext = true }";
    lab.export("TOKEN", "s3cr3t/value+0123456789").configure(&format!("{OPEN}\n{secret}"));
    // This limit also counts memory that is allocated but never touched.
    let server = serve_under_limit(&lab, libc::RLIMIT_DATA, 2 << 30);
    let [zstd, br, downloads, heads, idle, quiet] =
        ["zstd", "br", "downloads", "heads", "idle", "quiet"].map(|id| register(&server, id));
    let before = memory_mib(&server, "VmRSS:");

    let (mut unread, _held) = RUNTIME.block_on(async {
        let (mut unread, mut held) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            let (mut sender, _) = http2(open(&server, &downloads, "large.test").await).await;
            for response in
                Vec::from_iter((0..200).map(|_| call(&mut sender, "http://large.test/")))
            {
                let response = response.await.unwrap();
                assert_eq!(response.status(), 200);
                unread.push(response.into_body());
            }
        }
        for _ in 0..2000 {
            held.push(http2(open(&server, &idle, "large.test").await).await);
        }
        let head = Bytes::from(format!("GET / HTTP/1.1\r\nx-long: {}", "x".repeat(250_000)));
        for _ in 0..1000 {
            let (mut stream, head) = (open(&server, &heads, "large.test").await, head.clone());
            tokio::spawn(async move {
                let _ = stream.write_all(&head).await;
                stream.read_u8().await
            });
        }
        (unread, held)
    });
    let _zstd = send_at_once(&server, &zstd, 24, "http://secret.test/zstd");
    let _br = send_at_once(&server, &br, 200, "http://secret.test/br");
    eventually(
        || encoded.seen().len() == 224,
        || format!("every request, not {}", encoded.seen().len()),
    );
    gate.open();
    let reserved = || metric(&server, "outbound_buffer_bytes") >> 20;
    eventually(
        || memory_mib(&server, "VmRSS:") > before + 500,
        || format!("the load, at {} MiB", reserved()),
    );

    RUNTIME.block_on(async {
        let (mut small, _) = http2(open(&server, &quiet, "secret.test").await).await;
        let (mut large, _) = http2(open(&server, &quiet, "large.test").await).await;
        for _ in 0..5 {
            let response = call(&mut small, "http://secret.test/small").await.unwrap();
            assert_eq!(response.status(), 200);
            let response = call(&mut large, "http://large.test/").await.unwrap();
            assert_eq!(length_of(response.into_body()).await, ZEROS.len());
        }
        // The last download has a small window, but the unread ones do not block it.
        assert_eq!(length_of(unread.pop().unwrap()).await, ZEROS.len());
    });
    let peak = memory_mib(&server, "VmHWM:");
    assert!(peak < CAP_MIB, "the peak was {peak} MiB, from {before} MiB");
}

#[test]
fn uploads_and_compressed_responses_wait_for_memory_and_all_succeed() {
    let lab = lab();
    let body = brotli(&ZEROS, 1);
    let _origin = lab.origin_with("secret.test", ALL_PROTOCOLS, move |request: Request| {
        let mut response = reply(body.clone());
        response.headers_mut().insert("content-encoding", "br".parse().unwrap());
        async { request.into_body().collect().await.map(|_| response).unwrap() }
    });
    let secret =
        "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['secret.test'], allowPlaintext = true }";
    lab.export("TOKEN", "s3cr3t/value+0123456789").write("upload", &ZEROS[..1 << 20]);
    let script =
        "curl -s --parallel --compressed --data-binary @upload 'https://secret.test/[1-8]' | wc -c";
    lab.configure(&format!("{OPEN}\n{secret}\nlimits.bufferMb = 36"))
        .run(&[], script)
        .prints(&[&(8 * ZEROS.len()).to_string()]);
    lab.configure(&format!("{OPEN}\n{secret}\nlimits.bufferMb = 6"))
        .run(&[], "status https://secret.test/")
        .prints(&["503 overloaded"])
        .reports("limits.bufferMb");
}

#[test]
fn the_interim_responses_of_an_http2_request_are_bounded() {
    let lab = lab();
    let hints = format!("HTTP/1.1 103 Early Hints\r\nx-hint: {}\r\n\r\n", "h".repeat(3000));
    let last =
        format!("HTTP/1.1 200 OK\r\nx-last: {}\r\nContent-Length: 0\r\n\r\n", "l".repeat(100));
    lab.answering("a.test", hints.repeat(12) + &last);
    let script = "curl -s --http2-prior-knowledge -D - http://a.test/ | grep -o '^x-[a-z]*' | uniq -c | xargs";
    lab.configure(OPEN).run(&[], script).prints(&["12 x-hint 1 x-last"]);
    lab.configure(&format!("{OPEN}\nlimits.headKb = 16"))
        .run(&[], script)
        .prints(&["4 x-hint 1 x-last"]);
}

#[test]
fn under_a_low_file_limit_idle_connections_are_closed_for_other_containers() {
    let lab = lab();
    let all = Arc::new(tokio::sync::Barrier::new(240));
    let _origin = lab.origin_with("a.test", ALL_PROTOCOLS, move |_| {
        let all = all.clone();
        async move {
            // Without a timeout, one refused request would leave the others waiting and hide the
            // reason.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(15), all.wait()).await;
            reply("ok")
        }
    });
    let server = serve_under_limit(lab.configure(OPEN), libc::RLIMIT_NOFILE, 1024);
    let mut left_open = Vec::new();
    for id in ["a", "b", "c", "d", "e"] {
        for mut client in send_at_once(&server, &register(&server, id), 240, "http://a.test/") {
            assert_eq!(client.receive().unwrap().body, "ok");
            left_open.push(client);
        }
    }
}

#[test]
fn a_failed_accept_is_logged_and_closes_idle_connections() {
    let lab = lab();
    let _origin = lab.origin("a.test");
    let server = serve_under_limit(lab.configure(OPEN), libc::RLIMIT_NOFILE, 128);
    let mut idle = server.register("box", Value::Null);
    assert_eq!(idle.get("http://a.test/").status, 200);
    let callers: Vec<_> = (0..128).map(|_| server.api()).collect();
    server.process.wait_for_stderr("cannot accept a connection: Too many open files");
    assert_eq!(idle.line().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    drop(callers);
    assert_eq!(server.connect_as("box").get("http://a.test/").status, 200);
}

#[test]
fn a_few_containers_cannot_use_up_all_connections() {
    let lab = lab();
    let gate = crate::lab::origin::Gate::default();
    let (slow, _quick) =
        (lab.origin_with("slow.test", ALL_PROTOCOLS, gate.service()), lab.origin("a.test"));
    let server = lab.configure(&format!("{OPEN}\nlimits.hostConnections = 64")).serve();
    let mut busy = Vec::new();
    for (id, share) in [("a", 48), ("b", 1), ("c", 1), ("d", 1)] {
        let credential = register(&server, id);
        busy.extend(send_at_once(&server, &credential, share, "http://slow.test/"));
        eventually(|| slow.seen().len() == busy.len(), || "its share".into());
        let refused = connect(server.proxy, credential).get("http://slow.test/");
        assert_eq!(refused.outcome(), "503 overloaded");
    }
    assert_eq!(server.register("quiet", Value::Null).get("http://a.test/").status, 200);
    gate.open();
    assert!(busy.iter_mut().all(|client| client.receive().unwrap().status == 200));
    assert_eq!(slow.seen().len(), busy.len());
}

#[test]
fn an_idle_http2_connection_is_closed_on_timeout_or_when_its_slot_is_needed() {
    let lab = lab();
    let origins = [lab.origin("a.test"), lab.origin("b.test")];
    for (limit, is_needed) in [("idleSeconds = 1", false), ("connections = 1", true)] {
        let server = lab.configure(&format!("{OPEN}\nlimits.{limit}")).serve();
        let credential = register(&server, "box");
        let (_sender, connection) = RUNTIME.block_on(async {
            let (mut sender, connection) = http2(open(&server, &credential, "a.test").await).await;
            let response = call(&mut sender, "http://a.test/").await.unwrap();
            assert_eq!(length_of(response.into_body()).await, "a.test".len());
            (sender, connection)
        });
        if is_needed {
            // The idle connection to the origin must be closed too.
            assert_eq!(server.connect_as("box").get("http://b.test/").status, 200);
        }
        eventually(|| connection.is_finished(), || "the end of the connection".into());
    }
    assert_eq!(origins.map(|origin| origin.connections()), [2, 1]);
}

#[test]
fn labels_secrets_and_containers_have_limits_and_stored_data_over_a_limit_is_kept() {
    let lab = lab();
    let labels = |count: usize| Map::from_iter((0..count).map(|at| (format!("k{at}"), json!("v"))));
    let secret = |hosts: usize| json!({"value": "0123456789", "hosts": Vec::from_iter((0..hosts).map(|at| format!("h{at}.test")))});
    let secrets = |count: usize| Map::from_iter((0..count).map(|at| (format!("S{at}"), secret(1))));
    let server = lab.configure("limits.containers = 2").serve();
    server.call("PUT /containers/box", json!({"labels": labels(256), "secrets": secrets(1024)}));
    for (line, body, why) in [
        ("PUT /containers/new", json!({"labels": labels(257)}), "257 labels"),
        ("PUT /containers/box", json!({"labels": {"k": "v".repeat(4097)}}), "bytes in a value"),
        ("PUT /containers/box", json!({"labels": {"k".repeat(513): "v"}}), "bytes in a key"),
        ("PUT /containers/box/secrets/MORE", secret(1), "1025 secrets"),
        ("PUT /secrets/WIDE", secret(10_000), "hosts and options"),
    ] {
        let refused = server.try_call(line, body);
        assert!(refused.status == 400 && refused.body.contains(why), "{refused:?}");
    }
    server.call("PUT /containers/old", json!({"labels": {"k": "SHORT"}}));
    assert_eq!(server.try_call("PUT /containers/third", Value::Null).outcome(), "429 too-many");
    drop(server);

    let long = "v".repeat(10_000);
    let sql = "UPDATE containers SET value = CAST(replace(CAST(value AS TEXT), 'SHORT', ?) AS BLOB) WHERE key = 'old'";
    rusqlite::Connection::open(lab.path("state/state.db")).unwrap().execute(sql, [&long]).unwrap();
    let server = lab.configure("limits.containers = 1").serve();
    assert_eq!(server.get("/containers/old")["labels"]["k"], long);
    server.call("PUT /containers/old/denied-hosts", json!(["a.test"]));
    server.call("PUT /containers/old", json!({"labels": {"k": long[1..], "other": "v"}}));
    assert_eq!(server.try_call("PUT /containers/old", json!({"labels": {"k": long}})).status, 400);
}

#[test]
fn stored_values_and_held_bodies_are_bounded_for_all_containers_together() {
    let lab = lab();
    let origin = lab.origin("a.test");
    let server = lab.configure("limits = { hostStoreMb = 4, hostHeldBodiesMb = 4 }").serve();
    let storing = json!({"policy": {"outbound": {"handler": "objects"}}});
    let [mut first, mut second] = ["a", "b"].map(|id| server.register(id, storing.clone()));
    let put = |client: &mut RawClient, key: &str, size: usize| {
        client.exchange(&format!("PUT http://kv.test/{key}"), "", &ZEROS[..size]).unwrap()
    };
    assert!(["1", "2", "3"].iter().all(|key| put(&mut first, key, 1_000_000).status < 300));
    assert_eq!(put(&mut first, "4", 200_000).outcome(), "507 store-full");
    assert_eq!(put(&mut second, "1", 1_000_000).outcome(), "507 store-full");
    assert!(put(&mut second, "2", 50_000).status < 300);

    let policy = json!({"enableInternet": true, "guards": [{"handler": "requireApproval"}]});
    let mut client = server.register("held", json!({"policy": policy}));
    client.send_head("POST http://a.test/", "Content-Length: 4000000\r\n").unwrap();
    assert_eq!(
        (&*client.receive().unwrap().outcome(), origin.connections()),
        ("413 body-too-large", 0)
    );
}
