//! Fuzzes the project's own parsers and checks their invariants. `FUZZ_TARGET` selects the target.

#![no_main]
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

// Included by path, because depending on the proxy crate would pull in wasmtime.
#[path = "../../host/proxy/src/dns/answer.rs"]
mod answer;

use std::future::ready;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use hickory_resolver::proto::op::Message;
use hickory_resolver::proto::rr::RData;
use hickory_resolver::proto::rr::rdata::A;
use outbound_http1::{HeadLimits, Parser};
use outbound_message::{Coding, SniffedProtocol};
use outbound_policy::config::{ProxyUrl, TomlFile};
use outbound_policy::{Applies, Destination, PathPattern, Pattern};
use outbound_scrub::{
    FilterOutput, GrpcMasker, Masker, Scrubber, SecretPatterns, StreamFilter, WebSocketMasker,
};

const VALUE: &str = "secret/value";

static SCRUBBER: LazyLock<Scrubber> =
    LazyLock::new(|| Scrubber::new([SecretPatterns::new(VALUE, 0).into()]));
static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match &*std::env::var("FUZZ_TARGET").unwrap() {
        "opening" => opening,
        "http1" => http1,
        "dns" => dns,
        "patterns" => patterns,
        "configuration" => configuration,
        "codings" => codings,
        "bytes" => |input| {
            drop(
                run_filter(|| Masker::new(&SCRUBBER), input)
                    .inspect(|out| assert!(!has_secret(out))),
            )
        },
        "websocket" => |input| {
            drop(
                run_filter(|| WebSocketMasker::new(&SCRUBBER), input)
                    .inspect(|out| assert_masked_prefix(out, input)),
            )
        },
        "grpc" => {
            |input| drop(run_filter(|| GrpcMasker::new(&SCRUBBER, Some(Coding::Gzip)), input))
        }
        other => panic!("there is no target {other}"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// More bytes never change the detected protocol.
fn opening(input: &[u8]) {
    let early = SniffedProtocol::detect(&input[..input.len() / 2]);
    assert!(
        early.is_none_or(|early| early == SniffedProtocol::Other
            || Some(early) == SniffedProtocol::detect(input))
    );
}

/// Parsed heads and bodies do not depend on how the input is split.
fn http1(input: &[u8]) {
    let read = |piece: usize, is_request: bool| {
        let mut parser = Parser::new(HeadLimits { bytes: 4096, lines: 100 });
        let (mut buffer, mut body, mut found) = (BytesMut::new(), None, Vec::new());
        for bytes in input.chunks(piece) {
            buffer.extend_from_slice(bytes);
            loop {
                let Some((_, decoder)) = &mut body else {
                    body = match is_request {
                        true => parser
                            .request(&mut buffer)
                            .ok()?
                            .map(|all| (format!("{:?}", all.head), all.body)),
                        false => parser
                            .response(&mut buffer, &http::Method::GET)
                            .ok()?
                            .map(|all| (format!("{:?}", all.head), all.body)),
                    };
                    let Some((head, _)) = &body else { break };
                    found.extend(head.bytes());
                    continue;
                };
                match decoder.next(&mut buffer).ok()? {
                    Some(frame) => found.extend(frame.into_data().unwrap_or_default()),
                    None if decoder.is_done() => body = None,
                    None => break,
                }
            }
        }
        buffer.is_empty().then_some(found)
    };
    for is_request in [true, false] {
        assert_eq!(read(usize::MAX, is_request), read(input.len() % 7 + 1, is_request));
    }
}

fn dns(input: &[u8]) {
    let records_for = |_| ready(Ok(vec![RData::A(A::new(198, 19, 0, 1))]));
    let answered =
        pin!(answer::answer(input, 512, records_for)).poll(&mut Context::from_waker(Waker::noop()));
    if let Poll::Ready(Some(reply)) = answered {
        assert_eq!(reply[..2], input[..2]);
        Message::from_vec(&reply).unwrap();
    }
}

/// A canonical form parses to the same value, and a path with a `..` segment never definitely
/// matches.
fn patterns(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(pattern) = text.parse::<Pattern>() {
        assert_eq!(pattern.to_string().parse::<Pattern>().unwrap(), pattern);
    }
    if let Ok(destination) = Destination::parse(&text, 443) {
        assert_eq!(Destination::parse(&destination.to_string(), 1).unwrap(), destination);
    }
    if "/pub/*".parse::<PathPattern>().unwrap().covers(&text) == Applies::Yes {
        assert!(!text.split('/').any(|segment| segment == ".."));
    }
    let _ = (text.parse::<ProxyUrl>(), text.parse::<PathPattern>(), SecretPatterns::new(&text, 0));
}

fn configuration(input: &[u8]) {
    let _ = TomlFile::new("fuzz", input).and_then(|source| source.parse());
}

/// Decoding terminates, and its output does not depend on how the input is split.
fn codings(input: &[u8]) {
    let Some((&first, input)) = input.split_first() else { return };
    let coding =
        [Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd][usize::from(first % 4)];
    let decode = |piece: usize| {
        let (mut decoder, mut plain) = (coding.decoder(), Vec::new());
        for chunk in input.chunks(piece) {
            decoder.push(Bytes::copy_from_slice(chunk));
            while let Some(chunk) = decoder.pull().ok().filter(|_| plain.len() < 1 << 18)? {
                plain.extend(chunk);
            }
        }
        decoder.finish().ok().map(|()| plain)
    };
    if let Some((whole, cut)) = decode(usize::MAX).zip(decode(usize::from(first / 4) + 1)) {
        assert_eq!(whole, cut);
    }
}

/// Returns the filter's output, or `None` if it rejects the input. Checks that the output does not
/// depend on how the input is split.
fn run_filter<S: StreamFilter>(filter: impl Fn() -> S, input: &[u8]) -> Option<Bytes> {
    let [whole, cut] = [usize::MAX, input.len() % 7 + 1].map(|piece| {
        let (mut filter, mut output) = (filter(), FilterOutput::default());
        input
            .chunks(piece)
            .try_for_each(|chunk| filter.feed(Bytes::copy_from_slice(chunk), &mut output))
            .ok()?;
        filter.finish(&mut output).ok().map(|()| output.take().unwrap_or_default())
    });
    whole.zip(cut).map(|(whole, cut)| {
        assert_eq!(whole, cut);
        whole
    })
}

fn has_secret(output: &[u8]) -> bool {
    output.windows(VALUE.len()).any(|window| window == VALUE.as_bytes())
}

/// The output is a prefix of the input, except for masked bytes.
fn assert_masked_prefix(output: &[u8], input: &[u8]) {
    assert!(output.len() <= input.len());
    assert!(output.iter().zip(input).all(|(out, sent)| out == sent || *out == b'*'));
}
