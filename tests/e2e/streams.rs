//! Streaming, `100-continue` and cancellation, through a handler that injects a secret.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Channel};

use crate::lab::{Lab, Request, Response, Running, eventually, reply};

const VERSIONS: [&str; 2] = ["--http1.1", "--http2-prior-knowledge"];

fn lab() -> Lab {
    let lab = Lab::new();
    lab.export("TOKEN", "real-secret").configure(
        "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['*.test'], allowPlaintext = true }",
    );
    lab
}

fn start(lab: &Lab, script: &str) -> Running {
    lab.start(&["--handler", "injectSecret", "--params", r#"{"secret": "TOKEN"}"#], script)
}

/// Increments a counter when it is dropped.
struct DropCounter(Arc<AtomicU64>);

impl Drop for DropCounter {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn the_origin_decides_whether_to_send_100_continue() {
    let lab = lab();
    lab.scripted("yes.test", |peer| {
        let is_signed = peer.head().contains("real-secret");
        peer.send("HTTP/1.1 100 Continue\r\n\r\n");
        peer.stream.read_exact(&mut [0; 4]).unwrap();
        peer.send(format!(
            "HTTP/1.1 {} X\r\nContent-Length: 0\r\n\r\n",
            if is_signed { 200 } else { 401 }
        ));
    });
    let refusing = lab.scripted("no.test", |peer| {
        peer.head();
        // Longer than the server waits in the cases where it sends 100 itself.
        std::thread::sleep(Duration::from_millis(1200));
        peer.send("HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        let uploaded = peer.drain();
        peer.note(uploaded);
    });
    for version in VERSIONS {
        let script = format!(
            "for host in yes no; do curl -sS -i {version} -H 'Expect: 100-continue' --expect100-timeout 600 -X PUT -d body \
            http://$host.test/ | sed -n 's|^HTTP/[0-9.]* \\([0-9]*\\).*|\\1|p' | xargs; done"
        );
        start(&lab, &script).finish().prints(&["100 200", "401"]);
    }
    refusing.await_notes(&["0", "0"]);
}

#[test]
fn the_server_sends_100_continue_when_the_origin_will_not() {
    let lab = Lab::with_probe();
    let _origin = lab.origin_with("a.test", &["h2"], |request: Request| async {
        reply(request.into_body().collect().await.unwrap().to_bytes())
    });
    let script = "for task in '' peek; do for version in --http1.1 --http2; do
        get $version -H \"x-do: $task\" -H 'Expect: 100-continue' --expect100-timeout 600 -d body https://a.test/; done; done";
    lab.run(&["--handler", "probe.wasm"], script).prints(&["body"; 4]);
}

#[test]
fn an_early_refusal_of_an_upload_is_read_though_the_origin_hangs_up() {
    let lab = lab();
    lab.answering(
        "a.test",
        "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
    );
    let script = "head -c 20000000 /dev/zero >large; for _ in 1 2 3 4 5; do status -H Expect: -T large http://a.test/; done";
    start(&lab, script).finish().prints(&["413"; 5]);
}

#[test]
fn a_client_that_disconnects_cancels_its_request_at_every_stage() {
    for protocol in ["http/1.1", "h2"] {
        let (lab, ended) = (lab(), Arc::new(AtomicU64::new(0)));
        let counter = ended.clone();
        let origin = lab.origin_with("a.test", &[protocol], move |request: Request| {
            let counter = DropCounter(counter.clone());
            async move {
                let (head, upload) = request.into_parts();
                match head.uri.path() {
                    "/waiting" => std::future::pending().await,
                    "/uploading" => {
                        return reply(
                            upload.collect().await.expect_err("it never ends").to_string(),
                        );
                    }
                    _ => {}
                }
                let (mut sender, body) = Channel::new(1);
                sender.send_data(Bytes::from("begun")).await.unwrap();
                Response::new(body.map_frame(move |frame| (frame, &sender, &counter).0).boxed())
            }
        });
        let mut count = 0;
        for version in ["--http1.1", "--http2"] {
            for call in [
                "https://a.test/waiting",
                "-H Expect: -T . https://a.test/uploading",
                "https://a.test/reading",
            ] {
                let mut run = start(
                    &lab,
                    &format!(
                        "curl -sN {version} {call} < <(echo part; sleep 600) & read; kill $!; read"
                    ),
                );
                count += 1;
                eventually(|| origin.seen().len() == count, || format!("{call} to arrive"));
                if call.ends_with("reading") {
                    run.wait_for("begun");
                }
                run.send_line("");
                eventually(
                    || ended.load(SeqCst) == count as u64,
                    || format!("{version} {call} to end at a {protocol} origin"),
                );
            }
        }
    }
}

#[test]
fn a_reader_that_stalls_stops_the_writer_in_either_direction() {
    const TOTAL: u64 = 256 << 20;
    let (lab, sent) = (lab(), Arc::new(AtomicU64::new(0)));
    let count = sent.clone();
    let origin = lab.scripted("a.test", move |peer| {
        if peer.head().starts_with("PUT") {
            peer.note("uploading");
            return std::thread::park();
        }
        peer.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {TOTAL}\r\n\r\n"));
        while count.fetch_add(1 << 20, SeqCst) < TOTAL && peer.send(vec![0; 1 << 20]) {}
    });
    /// Returns the value of `read` once it has stopped growing.
    fn settled(read: impl Fn() -> u64) -> u64 {
        let mut last = 0;
        let has_settled = || {
            std::thread::sleep(Duration::from_millis(500));
            std::mem::replace(&mut last, read()) == last && last > 0
        };
        eventually(has_settled, || "the writer to stop".into());
        last
    }
    let _download = start(&lab, "curl -s http://a.test/ | sleep 600");
    assert!(settled(|| sent.load(SeqCst)) < TOTAL / 4);

    let _upload = start(
        &lab,
        "for _ in $(seq 256); do head -c 1048576 /dev/zero; printf x >>written; done | curl -s -H Expect: -T - http://a.test/",
    );
    origin.await_notes(&["uploading"]);
    assert!(settled(|| lab.path("written").metadata().map_or(0, |file| file.len())) < 64);
}
