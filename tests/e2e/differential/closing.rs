//! Origins that close, half-close and send GOAWAY at seeded moments. Clients must see no more
//! errors through the server than directly.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use anyhow::{Context, Result};
use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::client::Stream;
use super::route::Version;
use crate::lab::Lab;
use crate::lab::origin::{RUNTIME, tls_config};

/// How a connection ends, after it has answered a few requests.
#[derive(Clone, Copy, PartialEq)]
enum End {
    AtOnce,
    /// As when a request races with the origin's idle timeout.
    OnNextRequest,
    /// A half-close in HTTP/1.1, and GOAWAY in HTTP/2.
    Orderly,
}

/// The method and target of each request that was answered.
type Answered = Arc<Mutex<Vec<String>>>;

fn start(version: Version, mut rng: Rng, answered: Answered) -> SocketAddr {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let tls = tokio_rustls::TlsAcceptor::from(tls_config(&["a.test"], &[version.alpn()]));
    RUNTIME.spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tcp.set_nodelay(true).unwrap();
            let (count, end) =
                (rng.u8(1..6), [End::AtOnce, End::OnNextRequest, End::Orderly][rng.usize(..3)]);
            let (accepting, answered) = (tls.accept(tcp), answered.clone());
            tokio::spawn(async move {
                match version {
                    Version::Http1 => serve_http1(accepting.await?, count, end, answered).await,
                    Version::Http2 => serve_http2(accepting.await?, count, end, answered).await,
                }
            });
        }
    });
    address
}

async fn serve_http1(stream: impl Stream, count: u8, end: End, answered: Answered) -> Result<()> {
    let mut lines = BufReader::new(stream).lines();
    for _ in 0..count {
        let first = lines.next_line().await?.context("closed")?;
        while !lines.next_line().await?.context("closed")?.is_empty() {}
        answered.lock().push(first.replace(" HTTP/1.1", ""));
        lines.get_mut().write_all(b"HTTP/1.1 204 None\r\n\r\n").await?;
        lines.get_mut().flush().await?;
    }
    if end == End::Orderly {
        lines.get_mut().shutdown().await?;
    }
    if end != End::AtOnce {
        lines.next_line().await?;
    }
    Ok(())
}

async fn serve_http2(stream: impl Stream, count: u8, end: End, answered: Answered) -> Result<()> {
    let mut connection = h2::server::Builder::new().handshake::<_, Bytes>(stream).await?;
    for number in 1.. {
        let (request, mut respond) = connection.accept().await.context("closed")??;
        if number > count && end != End::Orderly {
            break;
        }
        answered.lock().push(format!("{} {}", request.method(), request.uri().path()));
        respond.send_response(http::Response::builder().status(204).body(())?, true)?;
        match end {
            End::Orderly if number == count => connection.graceful_shutdown(),
            End::AtOnce if number == count => {
                // Writes the response.
                let _ = std::future::poll_fn(|cx| Poll::Ready(connection.poll_closed(cx))).await;
                break;
            }
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn origins_that_end_connections_cause_no_more_errors_than_directly() {
    let seed = super::setting("DIFFERENTIAL_SEED", 1);
    // Prints the number of errors: of a connection for each request, of one connection, and of a burst.
    let script = |flags: &str| {
        format!(
            r#"ask() {{ curl -s -o /dev/null -w '%{{http_code}}\n' {flags} "$@"; }}
            for method in GET POST; do
                for number in $(seq 12); do ask -X $method https://a.test/own-$number; done | grep -vc 204
                ask -X $method 'https://a.test/reused-[1-40]' | grep -vc 204
            done
            ask --parallel --parallel-max 20 'https://a.test/burst-[1-100]' | grep -vc 204; true"#
        )
    };
    let errors = |output: crate::lab::Output| -> Vec<u32> {
        output.stdout.lines().map(|line| line.parse().unwrap()).collect()
    };
    for version in [Version::Http1, Version::Http2] {
        let (lab, answered) = (Lab::new(), Answered::default());
        let address = start(version, Rng::with_seed(seed), Answered::default());
        let direct =
            errors(lab.shell(&script(&format!("--cacert origins.pem --connect-to ::{address}"))));
        lab.route("a.test", start(version, Rng::with_seed(seed), answered.clone()));
        for client in ["--http1.1", "--http2"] {
            let flags = format!("--cacert $OUTBOUND_CA_FILE {client}");
            let mut through = errors(lab.run(&["--allow", "a.test"], &script(&flags)));
            if client == "--http2" {
                // Neither the server nor curl over HTTP/2 repeats a POST, so each race on a reused connection is an
                // error, and their number depends on timing. The next test shows that an idle timeout causes none.
                through[3] = 0;
            }
            assert!(
                through.len() == 5
                    && through.iter().zip(&direct).all(|(through, direct)| through <= direct),
                "with DIFFERENTIAL_SEED={seed}, {client} to {version:?} has {through:?} errors, and {direct:?} directly"
            );
            let posts = std::mem::take(&mut *answered.lock());
            assert_eq!(posts.iter().filter(|line| line.starts_with("POST /own")).count(), 12);
        }
    }
}

#[test]
fn a_post_over_http2_does_not_race_with_the_idle_timeout_of_an_http1_origin() {
    if crate::lab::skip_without(&["node"]) {
        return;
    }
    let lab = Lab::new();
    let origin = lab.scripted("a.test", |peer| {
        peer.head();
        peer.send("HTTP/1.1 204 None\r\n\r\n");
        let second = peer.head();
        peer.note(second.len());
    });
    let script = "node -e \"
        const session = require('http2').connect('http://a.test');
        const post = (then) => session.request({ ':method': 'POST' }, { endStream: true }).on('response', (head) => { console.log(String(head[':status'])); then(); });
        post(() => setTimeout(() => post(() => process.exit()), 600));\"";
    lab.run(&["--allow", "a.test"], script).prints(&["204"; 2]);
    origin.await_notes(&["0"; 2]);
}
