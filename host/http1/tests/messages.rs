#![allow(clippy::unwrap_used, reason = "a test should panic on an unexpected error")]

use std::future::poll_fn;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use outbound_http1::{AfterResponse, Error, HeadLimits, Parser, ServerConnection, Timeouts};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

const LIMITS: HeadLimits = HeadLimits { bytes: 1024, lines: 8 };
const CHUNKED: &str = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Parses `sent` in pieces of `piece` bytes. Returns each request's target, body and number of
/// trailers.
fn read(sent: &[u8], piece: usize) -> Result<Vec<(String, Vec<u8>, usize)>, Error> {
    let (mut parser, mut input) = (Parser::new(LIMITS), BytesMut::new());
    let (mut all, mut body) = (Vec::new(), None);
    for bytes in sent.chunks(piece) {
        input.extend_from_slice(bytes);
        loop {
            let Some(decoder) = &mut body else {
                let Some(parsed) = parser.request(&mut input)? else { break };
                all.push((parsed.head.uri().to_string(), Vec::new(), 0));
                body = Some(parsed.body);
                continue;
            };
            let last = all.last_mut().unwrap();
            match decoder.next(&mut input)?.map(|frame| frame.into_data()) {
                Some(Ok(chunk)) => last.1.extend(chunk),
                Some(Err(trailers)) => last.2 = trailers.into_trailers().unwrap().len(),
                None if decoder.is_done() => body = None,
                None => break,
            }
        }
    }
    if body.is_some() || !input.is_empty() { Err(Error::Closed) } else { Ok(all) }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn requests_parse_the_same_however_they_are_split(
        chunks in prop::collection::vec("[a0\r\n;]{1,40}", 0..5),
        has_trailer: bool,
        piece in 1..200_usize,
    ) {
        let body = chunks.concat();
        let framed: String = chunks.iter().map(|chunk| format!("{:x};a=b\r\n{chunk}\r\n", chunk.len())).collect();
        let trailer = if has_trailer { "A: b\r\n" } else { "" };
        let sent = format!(
            "{CHUNKED}{framed}0\r\n{trailer}\r\n\r\nPUT /two HTTP/1.0\nContent-Length: {}\n\n{body}",
            body.len()
        );
        let expected = [("/".into(), body.clone().into(), has_trailer.into()), ("/two".into(), body.into(), 0)];
        prop_assert_eq!(read(sent.as_bytes(), piece).unwrap(), expected);
    }
}

#[test]
fn ambiguous_framing_is_rejected() {
    let heads = [
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 1, 2",
        "Content-Length: +1",
        "Content-Length: 0x1",
        "Content-Length:",
        "Content-Length: 18446744073709551616",
        "Content-Length : 1",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding:\r\n chunked",
        "A: b\rContent-Length: 1",
    ];
    let heads = heads.map(|lines| format!("POST / HTTP/1.1\r\n{lines}\r\n\r\n"));
    let chunks = [
        "\r\n\r\n",
        "1\nx\r\n0\r\n\r\n",
        "1;a\nb\r\nx\r\n0\r\n\r\n",
        "1\r\nxy\r\n0\r\n\r\n",
        "1\r\nx\n0\r\n\r\n",
        "-1\r\n",
        "10000000000000001\r\nx\r\n0\r\n\r\n",
        "0\r\n\nGET / HTTP/1.1\r\n\r\n",
        "0\r\nGET / HTTP/1.1\r\n\r\n",
    ];
    let chunks = chunks.map(|body| format!("{CHUNKED}{body}"));
    for sent in heads.into_iter().chain(chunks).chain([CHUNKED.replace("1.1", "1.0")]) {
        for piece in [1, usize::MAX] {
            let error = read(sent.as_bytes(), piece).unwrap_err();
            assert!(matches!(error, Error::Malformed(_) | Error::Syntax(_)), "{sent:?}: {error}");
        }
    }
}

#[test]
fn heads_and_trailers_are_bounded() {
    for (lines, fits) in [
        ("A: b\r\n".repeat(8), true),
        ("A: b\r\n".repeat(9), false),
        (format!("A: {:x<1024}\r\n", ""), false),
    ] {
        for sent in [format!("GET / HTTP/1.1\r\n{lines}\r\n"), format!("{CHUNKED}0\r\n{lines}\r\n")]
        {
            assert_eq!(!matches!(read(sent.as_bytes(), 7), Err(Error::TooLarge)), fits);
        }
    }
}

async fn server_with_input(sent: &str) -> (ServerConnection<DuplexStream>, DuplexStream) {
    let (mut client, stream) = duplex(4096);
    client.write_all(sent.as_bytes()).await.unwrap();
    let [idle, head] = [600, 60].map(Duration::from_secs);
    (ServerConnection::new(stream, LIMITS, Timeouts { idle, head }), client)
}

#[tokio::test(start_paused = true)]
async fn a_head_that_trickles_gets_no_more_time_than_one_that_stalls() {
    let (mut server, mut client) = server_with_input("GET / HTTP/1.1\r\nA: ").await;
    let start = tokio::time::Instant::now();
    tokio::spawn(async move {
        while client.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_secs(7)).await;
        }
    });
    assert!(matches!(poll_fn(|cx| server.poll_request(cx)).await, Err(Error::HeadTimeout)));
    assert_eq!(start.elapsed().as_secs(), 60);
}

#[tokio::test]
async fn a_connection_is_kept_only_if_the_next_request_is_sure_to_be_found() {
    let both = CHUNKED.replace("\r\n\r\n", "\r\nContent-Length: 5\r\n\r\n");
    for (head, is_read, after) in [
        (CHUNKED, true, AfterResponse::KeepAlive),
        (CHUNKED, false, AfterResponse::Close),
        (&both, true, AfterResponse::Close),
    ] {
        let (mut server, mut client) = server_with_input(&format!("{head}0\r\n\r\n")).await;
        let body = poll_fn(|cx| server.poll_request(cx)).await.unwrap().unwrap().into_body();
        if is_read {
            body.collect().await.unwrap();
        } else {
            drop(body);
        }
        let response = http::Response::new(Bytes::from("ok").into());
        assert_eq!(server.respond(response, true).await, after);
        server.close().await;
        let mut text = String::new();
        client.read_to_string(&mut text).await.unwrap();
        let close = if after == AfterResponse::KeepAlive { "" } else { "connection: close\r\n" };
        assert_eq!(text, format!("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n{close}\r\nok"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_half_closes_gets_its_slow_response_and_one_that_leaves_is_noticed() {
    for leaves in [false, true] {
        let (mut server, mut client) = server_with_input("GET / HTTP/1.1\r\n\r\n").await;
        client.shutdown().await.unwrap();
        let client = (!leaves).then_some(client);
        poll_fn(|cx| server.poll_request(cx)).await.unwrap().unwrap();
        let closed = poll_fn(|cx| server.poll_closed(cx));
        assert_eq!(tokio::time::timeout(Duration::from_secs(600), closed).await.is_ok(), leaves);
        let Some(mut client) = client else { continue };
        server.respond(http::Response::new(Bytes::from("ok").into()), true).await;
        server.close().await;
        let mut text = String::new();
        client.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok");
    }
}

#[tokio::test]
async fn every_printable_or_high_byte_of_a_target_is_written_as_it_was_read() {
    for byte in (b'!'..=0xff).filter(|byte| !b"#\x7f".contains(byte)) {
        for start in ["/a", "/a?q=", "http://a.test/a", "http://a.test/?"] {
            let sent = [b"GET ", start.as_bytes(), &[byte], b"z HTTP/1.1\r\nA: b\r\n\r\n"].concat();
            let (mut parser, mut input) =
                (Parser::new(LIMITS), BytesMut::from(&sent[..sent.len() - 1]));
            assert!(parser.request(&mut input).unwrap().is_none());
            input.extend_from_slice(b"\n");
            let (head, ()) = parser.request(&mut input).unwrap().unwrap().head.into_parts();
            let (mut writer, mut written) =
                (outbound_http1::request(&head, Default::default()), Vec::new());
            poll_fn(|cx| writer.poll_to(&mut written, cx)).await.unwrap();
            assert_eq!(written.escape_ascii().to_string(), sent.escape_ascii().to_string());
        }
    }
}
